"""The audited model's architecture without its weights, for reference models that are built like it."""

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.user_code import source_hash
from vestige.errors import InputError, some_of
from vestige.inputs.loading import CheckedModel
from vestige.ops.freezing import frozen_copy
from vestige.targets.fingerprint import digest_of, weights_digest

MOST_CONSTANTS = 4
"""A buffer this small holds a normalisation. A larger one may hold what the model learnt."""
INSTEAD = "Leave that setting out, or give models that you trained in membership.references."


class Untrained(nn.Module):
    """A network with new weights, fed as the target is. It takes images from -1 to 1, and gives each class's logit."""

    def __init__(self, network: nn.Module, target: CheckedModel) -> None:
        super().__init__()
        self.network = network
        self._classifier = replace(target.classifier, network=network, ledger=Ledger())
        self._outputs = list(target.outputs)

    def forward(self, images: Tensor) -> Tensor:
        return self._classifier((images + 1) / 2)[:, self._outputs]

    def identity(self) -> object:
        """Returns all that its training depends on, other than the data."""
        fed = self._classifier
        inputs = fed.geometry, fed.metadata.is_bgr, digest_of([fed.mean, fed.std]), self._outputs
        # The version of torch, which every key holds, stands for the code of its own layers.
        kinds = {type(layer) for layer in self.network.modules() if not layer.__module__.startswith("torch.")}
        code = sorted(map(source_hash, kinds))
        return repr(self.network), code, weights_digest(self.network), inputs


@dataclass(frozen=True)
class OwnArchitecture:
    """Builds networks like the target. It raises `InputError` if any of the target's weights would remain."""

    target: CheckedModel

    def __post_init__(self) -> None:
        network = self.target.classifier.network
        if not isinstance(network, nn.Module) or not list(network.parameters()):
            raise InputError(f"membership.architecture=own needs a torch module with weights to train. {INSTEAD}")
        self.untrained(Seed(0))

    @torch.no_grad()
    def untrained(self, seed: Seed) -> Untrained:
        network = frozen_copy(cast(nn.Module, self.target.classifier.network), torch.device("cpu"))
        buffers = {name: each for name, each in network.named_buffers() if each.numel() > MOST_CONSTANTS}
        # Whatever its layer does not draw anew stays NaN, and is found.
        for tensor in (*network.parameters(), *buffers.values()):
            if tensor.is_floating_point():
                tensor.fill_(torch.nan)
        with seed.as_global():
            for layer in network.modules():
                if callable(reset := getattr(layer, "reset_parameters", None)):
                    reset()
        kept = [name for name, each in (*network.named_parameters(), *buffers.items()) if each.isnan().any()]
        if kept:
            raise InputError(f"membership.architecture=own: no reset_parameters draws {some_of(kept)} anew. {INSTEAD}")
        return Untrained(network.requires_grad_(True), self.target)
