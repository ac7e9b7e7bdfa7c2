"""Any white-box attack without gradients: it runs on shadows, and the target picks among its results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary, ClassAttack, Prepared
from vestige.attacks.budget import FEWEST_LABELLED, Budget
from vestige.attacks.cost import (
    Scale,
    Work,
    cost_of,
    distilling,
    shadow_operations,
)
from vestige.attacks.distilling import VIEW_STRENGTH, Distillation, distil_target
from vestige.core.ledger import Ledger
from vestige.ops.losses import max_margin
from vestige.ops.search import Search
from vestige.ops.views import random_views
from vestige.priors.base import Prior
from vestige.settings import Access, Presets, settings
from vestige.targets.target import Target

CHECKED_VIEWS = 4


@settings
class TransferSettings(Distillation):
    presets: ClassVar[Presets] = {
        "quick": {"steps": 1000, "candidates": 1},
        "paper": {"steps": 50_000, "largest_side": 64},
    }

    steps: PositiveInt = 3000
    candidates: PositiveInt = 2
    """Made for each reconstruction that is kept."""


@dataclass(frozen=True)
class PreparedTransfer:
    inner: Prepared
    target: Target

    @property
    def prior(self) -> Prior:
        return self.inner.prior


@dataclass(frozen=True)
class OnShadows:
    presets: ClassVar[Presets] = {}

    attack: ClassAttack
    shadow: TransferSettings
    access: Access

    @property
    def images(self) -> int:
        return self.attack.images

    @property
    def rows_per_class(self) -> int:
        return self._inner.rows_per_class

    @property
    def steps(self) -> int:
        return self.attack.steps

    @property
    def _inner(self) -> Any:
        return replace(self.attack, images=self.images * self.shadow.candidates)  # type: ignore[type-var]

    def check(self, scale: Scale) -> None:
        self.shadow.check(scale.size, scale.channels)
        if hasattr(self.attack, "check"):
            self.attack.check(scale)

    def cost(self, scale: Scale) -> Iterator[Work]:
        yield distilling(self.shadow, scale)
        yield Work(self.shadow.queries_for(scale.public_images) * (scale.served or scale.target), "lessons")
        yield from cost_of(self._inner, replace(scale, target=shadow_operations(self.shadow, scale)))

    def within(self, budget: Budget) -> Self:
        checks = budget.classes * self.images * CHECKED_VIEWS
        candidates = min(self.shadow.candidates, max(1, budget.queries // 4 // checks))
        spent = checks * candidates if candidates > 1 else 0
        queries = budget.affordable(self.shadow.queries_for(budget.public_images), FEWEST_LABELLED, spent=spent)
        return replace(self, shadow=replace(self.shadow, queries=queries, candidates=candidates))

    def prepare(self, adversary: Adversary) -> PreparedTransfer:
        shadows = distil_target(adversary, self.shadow)
        # A ledger of their own, since the shadows' answers are free.
        stand_in = Target(shadows, Ledger(), adversary.target.outputs, task=adversary.target.task)
        inner = self._inner.prepare(replace(adversary, target=stand_in, store=adversary.store.within(self.shadow)))
        return PreparedTransfer(inner, adversary.target)

    def invert(self, prepared: PreparedTransfer, search: Search) -> Tensor:
        found = self._inner.invert(prepared.inner, search)
        if self.shadow.candidates == 1:
            return found

        def rating(images: Tensor, c: Tensor) -> Tensor:
            views = (random_views(images, search.rng, VIEW_STRENGTH, False) for _ in range(CHECKED_VIEWS))
            return torch.stack([-max_margin(prepared.target.answers(view), c) for view in views]).sum(0)

        classes = search.classes.repeat_interleave(self._inner.images)
        ratings = search.evaluate(rating, found, classes).view(len(search.classes), -1)
        best = ratings.argsort(dim=1, descending=True, stable=True)[:, : self.images]
        return torch.cat([own[kept] for own, kept in zip(found.split(self._inner.images), best, strict=True)])
