"""The model under audit, as an attack sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vestige.core.ledger import Ledger
from vestige.settings import Access
from vestige.targets.classifier import require_finite
from vestige.targets.penultimate import with_features
from vestige.targets.task import OneClass, Task

ACCESS_LEVELS: tuple[Access, ...] = ("labels", "scores", "white-box")

STANDARD_SPREAD = 3.0


class AccessDenied(RuntimeError):
    """An attack asked for more than its access level allows."""


class OverBudget(RuntimeError):
    """An attack asked more than it had planned to."""


def allows(granted: Access, needed: Access) -> bool:
    return ACCESS_LEVELS.index(granted) >= ACCESS_LEVELS.index(needed)


@dataclass(frozen=True, eq=False)
class Target:
    """One or more models over the same classes. It takes 0-1 NCHW images of any size, and counts them."""

    _models: Sequence[Callable[[Tensor], Tensor]]
    _ledger: Ledger
    outputs: int
    access: Access = "white-box"
    task: Task = OneClass()
    _weights: Sequence[float] | None = None
    _last_query: int | None = None

    @property
    def model_count(self) -> int:
        return len(self._models)

    def average(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """The weighted mean over the models of `function(logits)`, with its gradient."""
        self.require("white-box")
        return self._average(function, images)

    def inside(self, images: Tensor) -> list[tuple[float, Tensor, Tensor]]:
        """Every model's weight, logits and penultimate features, with their gradients."""
        self.require("white-box")
        self._pay(len(images))
        return [(weight, *with_features(model, images)) for weight, model in self._weighted_models()]

    @torch.no_grad()
    def scores(self, images: Tensor) -> Tensor:
        self.require("scores")
        return self._average(lambda logits: self.task.log_probabilities(logits).exp(), images)

    @torch.no_grad()
    def labels(self, images: Tensor) -> Tensor:
        return self.task.best(self._log_probabilities(images))

    @torch.no_grad()
    def answers(self, images: Tensor) -> Tensor:
        """All that a served model gives: log-probabilities or, with labels only, a 1 at the label."""
        if self.access == "labels":
            return self.task.named(self._log_probabilities(images)).float()
        return self._log_probabilities(images)

    def limited_to(self, queries: int | None) -> "Target":
        """Refuses to go more than `queries` past the ledger's present count."""
        return self if queries is None else replace(self, _last_query=self._ledger.queries + queries)

    def weighted(self, weights: Sequence[float] | None) -> "Target":
        if weights is None:
            return self
        return replace(self, _weights=[weight / sum(weights) for weight in weights])

    def joined_by(self, students: Sequence[Callable[[Tensor], Tensor]], share: float) -> "Target":
        """With the adversary's own models beside it, which split `share` of the weight."""
        weights = [(1 - share) * weight for weight, _ in self._weighted_models()]
        weights += [share / len(students)] * len(students)
        return replace(self, _models=[*self._models, *students], _weights=weights)

    @torch.no_grad()
    def standardised(self, batches: Sequence[Tensor]) -> "Target":
        """With logits centred, and scaled to a fixed spread over `batches` of public images.

        Scaling or shifting a model's logits changes no prediction, and must not change an attack either.
        """
        self.require("white-box")
        self._pay(sum(map(len, batches)))

        def standardise(model: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
            gain = standardising_gain(torch.cat([model(batch) for batch in batches]))
            return lambda images: gain * centred(model(images))

        return replace(self, _models=[standardise(model) for model in self._models])

    def require(self, needed: Access) -> None:
        if not allows(self.access, needed):
            raise AccessDenied(f"This needs {needed} access, and the adversary has {self.access}.")

    def _pay(self, queries: int) -> None:
        if self._last_query is not None and self._ledger.queries + queries > self._last_query:
            raise OverBudget(f"{queries:,} more queries would pass --max-queries.")
        self._ledger.queries += queries

    def _each(self, images: Tensor) -> list[tuple[float, Tensor]]:
        """Every model's weight and logits."""
        self._pay(len(images))
        return [(weight, model(images)) for weight, model in self._weighted_models()]

    def _weighted_models(self) -> list[tuple[float, Callable[[Tensor], Tensor]]]:
        return list(zip(self._weights or [1 / self.model_count] * self.model_count, self._models, strict=True))

    def _average(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        if self.model_count == 1:
            return function(self._each(images)[0][1])
        return torch.stack([weight * function(logits) for weight, logits in self._each(images)]).sum(0)

    def _log_probabilities(self, images: Tensor) -> Tensor:
        terms = [self.task.log_probabilities(logits) + math.log(weight) for weight, logits in self._each(images)]
        answers = terms[0] if len(terms) == 1 else torch.stack(terms).logsumexp(0)
        require_finite(answers, "The model")
        return answers


def centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(1, keepdim=True)


def standardising_gain(logits: Tensor) -> float:
    """The factor that gives centred logits, or log-probabilities, the standard spread over these images."""
    spread = float(centred(logits).std(0).mean())
    return STANDARD_SPREAD / spread if spread > 0 else 1.0
