"""RelaxLoss: Chen et al., "Defending Membership Inference Attacks without Losing Utility", ICLR 2022."""

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from vestige.defences.base import Defence, Learner
from vestige.settings import settings

PHASES = 30
"""The paper alternates its two steps by epoch. A loss knows only its progress, so that is cut into equal phases."""


def flattened(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Keeps each image's probability of its own class, and spreads the rest evenly over the other classes."""
    own = probabilities.gather(1, labels[:, None])
    others = (1 - own) / (probabilities.shape[1] - 1)
    return others.expand_as(probabilities).scatter(1, labels[:, None], own)


@settings
class RelaxLoss(Defence):
    """Holds the training loss at a level that new images reach too, against membership (Chen et al., 2022)."""

    alpha: PositiveFloat = 0.5
    """The mean loss that training does not go below."""

    def loss(self, job: Learner, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        logits = job.logits(images)
        loss = F.cross_entropy(logits, labels)
        if int(progress * PHASES) % 2 == 0:
            below_alpha = -loss
        else:
            classes = labels if labels.ndim == 1 else labels.argmax(1)
            below_alpha = F.cross_entropy(logits, flattened(logits.detach().softmax(1), classes))
        return torch.where(loss >= self.alpha, loss, below_alpha)
