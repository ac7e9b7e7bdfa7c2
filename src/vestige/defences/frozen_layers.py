"""TL-DMI: Ho et al., "Model Inversion Robustness: Can Transfer Learning Help?", CVPR 2024."""

from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor, nn

from vestige.defences.base import Defence, Learner
from vestige.errors import InputError
from vestige.nets.alterations import last_linear
from vestige.settings import settings

FEWEST_CONVOLUTIONS = 2
"""With fewer, as in a transformer, the linear layers count too."""


@settings
class FrozenLayers(Defence):
    """Transfer learning: the front of a --pretrained model never learns the private data (Ho et al., 2024)."""

    starts_afresh: ClassVar[bool] = True
    takes_multi_label: ClassVar[bool] = True

    frozen: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The share of the convolutions, from the front. The paper freezes 9 of VGG-16's 13."""
    public_start: bool = False
    """Accept starting weights that know the classes, because they learnt them from other images."""

    def prepare(self, job: Learner) -> None:
        if not job.is_pretrained:
            raise InputError("--defence transfer needs --pretrained: a model that learnt from public data alone.")
        if job.knows_the_classes and not self.public_start:
            raise InputError(
                "The starting weights already know the private classes, and transfer needs a model that learnt from "
                "public data alone. If these learnt the classes from other images, set transfer's public_start to true."
            )
        learning = {each for part in self._halves(job.network)[1] for each in part.parameters()}
        for each in set(job.network.parameters()) - learning:
            each.requires_grad_(False)

    def loss(self, job: Learner, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        # In training mode, frozen batch norms would still record the private images' statistics.
        for part in self._halves(job.network)[0]:
            part.eval()
        return super().loss(job, images, labels, progress)

    def _halves(self, network: nn.Module) -> tuple[list[nn.Module], list[nn.Module]]:
        """The frozen layers with what follows each of them, and the rest."""
        leaves = [part for part in network.modules() if next(part.children(), None) is None]
        layers = [i for i, part in enumerate(leaves) if isinstance(part, nn.Conv2d)]
        linears, last = [i for i, part in enumerate(leaves) if isinstance(part, nn.Linear)], last_linear(network)[1]
        if len(layers) < FEWEST_CONVOLUTIONS:
            layers = sorted({*layers, *linears} - {leaves.index(last)})
        if not (heads := [i for i in linears if layers and i > layers[-1]]):
            raise InputError("transfer freezes the layers before a last linear one, and this network has none.")
        cut = [*layers, heads[0]][max(1, round(self.frozen * len(layers)))]
        return leaves[:cut], leaves[cut:]
