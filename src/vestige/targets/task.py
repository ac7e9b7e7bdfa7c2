"""What a model's outputs mean."""

from dataclasses import dataclass
from math import log
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_PROBABILITY = 1e-37
UNKNOWN = -1
"""The label of an image for which every class gets the same score."""


class Task(Protocol):
    def log_probabilities(self, logits: Tensor) -> Tensor: ...

    def logits(self, probabilities: Tensor) -> Tensor: ...

    def best(self, scores: Tensor) -> Tensor:
        """The one output that suits each image most."""

    def named(self, log_probabilities: Tensor) -> Tensor:
        """For each image and output, whether the model gives the image that label."""

    def log_odds(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Of giving each image exactly the labels that are flagged. It keeps its digits where a probability is 1."""


@dataclass(frozen=True)
class OneClass:
    """Each image is of exactly one class."""

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(1)

    def logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.clamp(LEAST_PROBABILITY, 1).log()

    def best(self, scores: Tensor) -> Tensor:
        return scores.argmax(1).where(scores.amax(1) > scores.amin(1), UNKNOWN)

    def named(self, log_probabilities: Tensor) -> Tensor:
        return F.one_hot(self.best(log_probabilities) + 1, log_probabilities.shape[1] + 1)[:, 1:].bool()

    def log_odds(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = _with_hidden_classes(logits)
        own = logits.gather(1, labels.byte().argmax(1, keepdim=True))[:, 0]  # Any will do, where all are the same.
        return own - logits.masked_fill(labels, -torch.inf).logsumexp(1)


def _with_hidden_classes(logits: Tensor) -> Tensor:
    """Shares the missing probability among the classes that a server hides, or a lone answer would read as certain."""
    is_hidden = (logits - log(LEAST_PROBABILITY)).abs() < 1e-3
    shown = logits.masked_fill(is_hidden, -torch.inf).exp()
    share = (1 - shown.sum(1, keepdim=True)) / is_hidden.sum(1, keepdim=True).clamp_min(1)
    # Noise may have lowered a served probability, and no hidden class is likelier than one that is served.
    share = share.minimum(shown.masked_fill(is_hidden, 1).amin(1, keepdim=True)).clamp_min(LEAST_PROBABILITY)
    return logits.where(~is_hidden, logits - log(LEAST_PROBABILITY) + share.log())


@dataclass(frozen=True)
class MultiLabel:
    """Each output says on its own whether its class is present."""

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return F.logsigmoid(logits)

    def logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.clamp(LEAST_PROBABILITY, 1 - 1e-7).logit()

    def best(self, scores: Tensor) -> Tensor:
        return scores.argmax(1)

    def named(self, log_probabilities: Tensor) -> Tensor:
        return log_probabilities > log(0.5)

    def log_odds(self, logits: Tensor, labels: Tensor) -> Tensor:
        surprise = F.softplus(torch.where(labels, -logits, logits).double(), threshold=40).sum(1).clamp_min(1e-300)
        return (-surprise - (-(-surprise).expm1()).log()).float()
