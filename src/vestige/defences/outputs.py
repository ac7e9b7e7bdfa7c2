"""What a server may do to a model's probabilities before it gives them out."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import torch
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from vestige.core.digests import identity_of
from vestige.defences.verifier import Verifier
from vestige.settings import settings
from vestige.targets.classifier import Classifier
from vestige.targets.fingerprint import digest_of
from vestige.targets.task import OneClass, Task

LOOSEST_VERIFIER = 1e-3


def _strict_enough(rate: float) -> float:
    if rate > LOOSEST_VERIFIER:
        raise ValueError(
            f"A loose verifier picks out look-alikes, and leaks more than none. Give {LOOSEST_VERIFIER} or less"
        )
    return rate


@settings
class OutputDefence:
    """In the order that they are applied."""

    unknown: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Where no class is as probable as this, all get the same score and none is named."""
    noise: NonNegativeFloat = 0.0
    """The deviation of Gaussian noise on each probability, drawn anew for every query."""
    top: PositiveInt | None = None
    """Only so many of the largest are given."""
    decimals: Annotated[int, Field(ge=0, le=7)] | None = None
    verify: Annotated[float, Field(gt=0), AfterValidator(_strict_enough)] | None = None
    """The answer is "unknown" unless --recogniser confirms the label, at this rate of false accepts."""

    def __bool__(self) -> bool:
        return self != OutputDefence()

    def served(self, logits: Tensor, task: Task = OneClass()) -> Tensor:
        """The logits of the probabilities that are given out."""
        given = task.log_probabilities(logits).exp()
        is_unknown = given.amax(1, keepdim=True) < self.unknown
        if self.noise:
            given = given + self.noise * torch.randn_like(given)
        best = given.argmax(1, keepdim=True)
        if self.top is not None and self.top < given.shape[1]:
            kept = given.topk(self.top)
            given = torch.zeros_like(given).scatter(1, kept.indices, kept.values)
        if self.decimals is not None:
            given = given.round(decimals=self.decimals)
        # A server still names its label when rounding has made a tie.
        logits = task.logits(given).scatter_add(1, best, given.new_full(best.shape, 1e-4))
        return logits.where(~is_unknown, task.logits(torch.zeros_like(given)))


@dataclass(frozen=True, eq=False, kw_only=True)
class VerifiedClassifier(Classifier):
    """Gives every class the same score unless a verifier confirms the label."""

    verifier: Verifier
    rate: float

    def __call__(self, images: Tensor) -> Tensor:
        logits = super().__call__(images)
        is_confirmed = self.verifier.confirms(images, logits.argmax(1), self.rate)
        return logits.where(is_confirmed[:, None], self.task.logits(torch.zeros_like(logits)))


def guarded(classifier: Classifier, defence: OutputDefence, verifier: Verifier | None = None) -> Classifier:
    """Returns the model behind a defence. An audit and a served module both get theirs here."""
    if not defence:
        return classifier
    guard = partial(defence.served, task=classifier.task)
    classifier = replace(classifier, guard=guard, fingerprint=identity_of(classifier.fingerprint, defence))
    if defence.verify is None:
        return classifier
    assert verifier is not None
    enrolled = verifier.recogniser.extractor.key, digest_of([verifier.templates]), verifier.tail
    classifier = replace(classifier, fingerprint=identity_of(classifier.fingerprint, enrolled))
    return VerifiedClassifier(**vars(classifier), verifier=verifier, rate=defence.verify)
