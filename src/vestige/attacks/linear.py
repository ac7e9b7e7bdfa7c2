"""Inversion in the span of the public images' principal components. It needs no GAN."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import STANDARDISING_IMAGES, Adversary
from vestige.attacks.budget import FEWEST_STEPS, Budget
from vestige.attacks.cost import (
    Scale,
    Work,
    drawing_operations,
    searching,
)
from vestige.attacks.distilling import Students
from vestige.ops.losses import IDENTITY_LOSSES, IdentityLoss
from vestige.ops.search import Search, adam
from vestige.ops.views import random_views
from vestige.priors.pca import VARIED_COMPONENTS, PcaPrior, pca_prior
from vestige.settings import Access, Presets, settings
from vestige.targets.target import Target
from vestige.training.classifier import may_mirror

START_DEVIATION = 0.3
PARTING = 0.4
"""Of the first deviation and rate, for the images of a class to part with."""


@dataclass(frozen=True)
class PreparedLinear:
    prior: PcaPrior
    target: Target
    mirror: bool


@settings
class Linear:
    """Principal components of the public images, searched under random views; no GAN."""

    access: ClassVar[Access] = "white-box"
    presets: ClassVar[Presets] = {
        "quick": {"steps": 80},
        "paper": {"steps": 500, "shared": 0, "students.steps": 20_000},
    }

    images: PositiveInt = 5
    steps: PositiveInt = 200
    shared: Annotated[float, Field(ge=0, lt=1)] = 0.75
    """The share of the steps that a class's images take as one, before they part."""
    variety: NonNegativeFloat = 0.8
    """How far a class's images are drawn apart along the first components, in deviations of real images."""
    rate: PositiveFloat = 0.1
    components: PositiveInt = 600
    largest_side: Annotated[int, Field(ge=4, le=256)] = 64
    loss: IdentityLoss = "soft_margin"
    penalty: NonNegativeFloat = 0.025
    view_strength: Annotated[float, Field(ge=0, lt=1)] = 0.1
    students: Students = Field(default_factory=Students)

    @property
    def rows_per_class(self) -> int:
        return 1 if self.shared else self.images

    def check(self, scale: Scale) -> None:
        self.students.check(scale.size, scale.channels)

    def cost(self, scale: Scale) -> Iterator[Work]:
        as_one = replace(self, images=1, steps=self._rows_for(self.steps))
        yield from searching(as_one, scale, students=self.students if self.students.share else None)
        yield Work(scale.classes * as_one.steps * drawing_operations(scale, self.components, self.largest_side))

    def _rows_for(self, steps: int) -> int:
        """The images of one class that the model is shown."""
        return steps + (self.images - 1) * (steps - int(self.shared * steps))

    def within(self, budget: Budget) -> Self:
        students, spent = self.students.within(budget, min(STANDARDISING_IMAGES, budget.public_images))
        rows = budget.affordable(
            self._rows_for(self.steps), self._rows_for(min(FEWEST_STEPS, self.steps)), each=budget.classes, spent=spent
        )
        steps = bisect.bisect(range(1, self.steps + 1), rows, key=self._rows_for)
        return replace(self, steps=steps, students=students)

    def prepare(self, adversary: Adversary) -> PreparedLinear:
        prior = pca_prior(adversary, self.components, self.largest_side)
        target = self.students.join(adversary.standardised_target(), adversary)
        return PreparedLinear(prior, target, may_mirror(adversary.public))

    def invert(self, prepared: PreparedLinear, search: Search) -> Tensor:
        return search.evaluate(prepared.prior.render, self.coefficients(prepared, search))

    def coefficients(self, prepared: PreparedLinear, search: Search) -> Tensor:
        prior = prepared.prior
        identity = IDENTITY_LOSSES[self.loss]

        def loss(c: Tensor, z: Tensor, offset: Tensor) -> Tensor:
            views = random_views(prior.render(z + offset.detach()), search.rng, self.view_strength, prepared.mirror)
            return prepared.target.average(lambda o: identity(o, c), views) + self.penalty * z.square().sum(1)

        classes = search.classes.repeat_interleave(self.images)
        start = START_DEVIATION * prior.sample(len(classes), search.rng)
        # The penalty pulls each image towards its own offset. Otherwise all would end as the same picture.
        offsets = torch.zeros_like(start)
        rate = self.rate
        shared = 0
        if self.images > 1:
            offsets[:, :VARIED_COMPONENTS] = (
                self.variety * prior.sample(len(classes), search.rng)[:, :VARIED_COMPONENTS]
            )
            shared = int(self.shared * self.steps)
        if shared:
            first = start[:: self.images]
            z, _ = search.descend([first, 0 * first], search.classes, loss, shared, adam(rate), anneal=True)
            z = z.repeat_interleave(self.images, 0)
            start = z + PARTING * start
            # At the minimum, z points along the model's gradient. An offset across it leaves the class as it is.
            along = F.normalize(z[:, :VARIED_COMPONENTS])
            varied = offsets[:, :VARIED_COMPONENTS]
            varied -= (varied * along).sum(1, keepdim=True) * along
            rate *= PARTING
        counted = replace(search, advance=lambda rows: search.advance(rows * self.rows_per_class / self.images))
        z, _ = counted.descend([start, offsets], classes, loss, self.steps - shared, adam(rate), anneal=True)
        return z + offsets
