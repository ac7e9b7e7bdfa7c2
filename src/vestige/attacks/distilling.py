"""Asks the target about public images and blends of them, and teaches shadows its answers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.attacks.budget import FEWEST_LABELLED, Budget
from vestige.core.rng import uniform
from vestige.data.images import ImageSet, to_pixels
from vestige.ops.views import random_views
from vestige.settings import settings
from vestige.targets.target import Target, centred, standardising_gain
from vestige.targets.task import LEAST_PROBABILITY, MultiLabel
from vestige.training.classifier import may_mirror
from vestige.training.shadows import Shadow, ShadowSettings, Teaching, distil

USUAL_QUERIES = 10_000
VIEW_STRENGTH = 0.1
LABEL_SMOOTHING = 0.1
CENSORING_SLACK = 7.0
"""The logarithm of how far the best probability may lie below 1."""


@settings
class Distillation(ShadowSettings):
    queries: PositiveInt | None = None
    """Images that the target labels: the public ones, then blends of them. By default all, and at least 10,000."""

    def queries_for(self, public_images: int) -> int:
        return self.queries or max(public_images, USUAL_QUERIES)


@settings
class Students(Distillation):
    """Shadows that a white-box attack searches along with the target, so as not to chase the target's quirks."""

    share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Their part of the loss. At 0, none is trained."""

    def check(self, size: tuple[int, int], channels: int) -> None:
        if self.share:
            super().check(size, channels)

    def within(self, budget: Budget, spent: int) -> tuple[Self, int]:
        """Also gives what is spent once they have learned."""
        if not self.share:
            return self, spent
        queries = budget.affordable(self.queries_for(budget.public_images), FEWEST_LABELLED, spent=spent, share=0.5)
        return replace(self, queries=queries), spent + queries

    def join(self, target: Target, adversary: Adversary) -> Target:
        """Their logits are standardised, so `target`'s should be too."""
        if not self.share:
            return target
        lessons = Distillation(**{key: value for key, value in vars(self).items() if key != "share"})
        return target.joined_by(distil_target(adversary, lessons), self.share)


def distil_target(adversary: Adversary, chosen: Distillation) -> list[Shadow]:
    """In the precision of the search."""
    compute, store, access = adversary.compute, adversary.store, adversary.target.access
    images = ImageSet.write(store.pixels("queries"), questions(adversary, chosen.queries_for(len(adversary.public))))
    lessons = adversary.ask(images)
    teaching: Teaching = "probabilities"
    if access == "white-box" or (access == "scores" and not _is_censored(lessons)):
        teaching, lessons = "logits", centred(lessons).mul_(standardising_gain(lessons))
    elif adversary.target.task == MultiLabel():
        teaching = "each label"
        lessons = lessons.exp() if access == "scores" else lessons
        lessons.mul_(1 - LABEL_SMOOTHING).add_(LABEL_SMOOTHING / 2)
    else:
        lessons = lessons.softmax(1) if access == "scores" else lessons
        lessons.mul_(1 - LABEL_SMOOTHING).add_(LABEL_SMOOTHING / lessons.shape[1])
    shadows = distil(chosen, images, lessons, teaching, store, adversary.seed, compute)
    return [shadow.in_precision(compute.dtype) for shadow in shadows]


def _is_censored(answers: Tensor) -> bool:
    """Whether most answers hold a probability of 0, whose logarithm says nothing of its logit."""
    at_floor = (answers - answers.amax(1, keepdim=True) - math.log(LEAST_PROBABILITY)).abs() < CENSORING_SLACK
    return bool((at_floor & (answers == answers.amin(1, keepdim=True))).any(1).double().mean() > 0.5)


def questions(adversary: Adversary, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Public images, and then blends of them."""
    public, seed = adversary.public_sample(count), adversary.seed.child("questions")
    rows, mirror = adversary.compute.rows_per_batch(public.size), may_mirror(public)
    picker, rng = seed.numpy(), seed.generator()

    def blends(count: int) -> Tensor:
        first, second = (public.read(positions) for positions in picker.integers(len(public), size=(2, count)))
        return random_views(torch.lerp(first, second, uniform(rng, count, 1, 1, 1)), rng, VIEW_STRENGTH, mirror)

    for start in range(0, count, rows):
        positions = np.arange(start, min(start + rows, count))
        real = positions[positions < len(public)]
        if len(real):
            yield public.pixels(real), torch.zeros(len(real), dtype=torch.long)
        if made := len(positions) - len(real):
            yield to_pixels(blends(made)), torch.zeros(made, dtype=torch.long)
