"""MID: Wang et al., "Improving Robustness to Model Inversion Attacks via Mutual Information Regularization", 2021."""

from typing import ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from vestige.defences.base import Defence, Learner
from vestige.defences.labels import classification_loss
from vestige.nets.alterations import Bottleneck
from vestige.settings import settings


def divergence(mu: Tensor, sigma: Tensor) -> Tensor:
    """KL(N(μ, σ²) ‖ N(0, I)) per row."""
    return (mu.square() + sigma.square() - 1 - 2 * (sigma + 1e-7).log()).sum(1) / 2


@settings
class Mid(Defence):
    """A noisy bottleneck before the last layer (Wang et al., 2021)."""

    strengths: ClassVar = ({}, {"beta": 0.05})
    takes_multi_label: ClassVar[bool] = True

    beta: NonNegativeFloat = 0.01

    @property
    def alteration(self) -> str:
        return "bottleneck"

    def loss(self, job: Learner, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        (bottleneck,) = (part for part in job.network.modules() if isinstance(part, Bottleneck))
        seen: list[Tensor] = []
        with bottleneck.statistics.register_forward_hook(lambda part, inputs, output: seen.append(output)):
            logits = job.logits(images)
        information = divergence(*Bottleneck.mean_and_deviation(seen[0])).mean()
        return classification_loss(logits, labels) + self.beta * information
