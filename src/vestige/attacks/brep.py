"""BREP-MI, from labels alone: Kahla et al., "Boundary Repulsion", CVPR 2022."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.attacks.budget import FEWEST_LABELLED, FEWEST_STEPS, Budget
from vestige.attacks.public_priors import PAPER_GAN, QUICK_GAN, LatentSearch
from vestige.core.rng import normal
from vestige.ops.search import Search
from vestige.priors.base import Prior
from vestige.settings import Access, Presets, settings
from vestige.targets.target import Target

FEWEST_PROBES = 8
MOST_MISSES_TO_GROW = 1 / 8
"""Exclusive: 3 of the paper's 32 probes may miss."""


@dataclass(frozen=True)
class PreparedBrep:
    prior: Prior
    target: Target
    pool: Tensor
    hits: Tensor
    """A row per sample of the pool, with a 1 at its label."""


@settings
class Brep(LatentSearch):
    """Moves away from the class's boundary, probed on ever larger spheres (Kahla et al., 2022)."""

    access: ClassVar[Access] = "labels"
    presets: ClassVar[Presets] = {
        "quick": {**QUICK_GAN, "steps": 12, "probes": 8},
        "paper": {
            **PAPER_GAN,
            "prior": "dcgan",
            "pool": 100_000,
            "steps": 5000,
            "probes": 32,
            "radius": 2.0,
            "stride": 1 / 3,
            "longest_stride": 3.0,
            "patience": 1000,
        },
    }

    steps: PositiveInt = 40
    probes: PositiveInt = 16
    radius: PositiveFloat = 8.0
    growth: Annotated[float, Field(gt=1)] = 1.3
    stride: PositiveFloat = 1.0
    """A step, as a share of the radius."""
    longest_stride: PositiveFloat = 20.0
    bound: PositiveFloat = 1.5
    patience: PositiveInt | None = None
    """Stop after so many steps without growth, and give the point of the last growth, not the last point."""

    @property
    def rows_per_class(self) -> int:
        return self.images

    def within(self, budget: Budget) -> Self:
        pool, rows = budget.affordable(self.pool, FEWEST_LABELLED, share=0.2), budget.classes * self.images
        probes = min(self.probes, max(FEWEST_PROBES, (budget.queries - pool) // (rows * self.steps) - 1))
        steps = budget.affordable(self.steps, FEWEST_STEPS, each=rows * (probes + 1), spent=pool)
        return replace(self, pool=pool, probes=probes, steps=steps)

    def prepare(self, adversary: Adversary) -> PreparedBrep:
        prior = self.unit_prior_of(adversary)
        return PreparedBrep(prior, adversary.target, *self.answered_pool(prior, adversary))

    def invert(self, prepared: PreparedBrep, search: Search) -> Tensor:
        def labels(z: Tensor) -> Tensor:
            return search.evaluate(lambda z: prepared.target.labels(prepared.prior.render(z)), z)

        c = search.classes.repeat_interleave(self.images)
        z = torch.cat([self._starts(prepared, label) for label in search.classes.tolist()])
        radius, grown_at, waited = z.new_full((len(z), 1), self.radius), z.clone(), torch.zeros_like(c)
        for _ in range(self.steps):
            rows = (waited < (self.patience or self.steps)).nonzero()[:, 0]
            if not len(rows):
                break
            here, r = z[rows], radius[rows]
            u = F.normalize(normal(search.rng, len(rows), self.probes, z.shape[1]), dim=2)
            missed = labels((here[:, None] + r[:, None] * u).flatten(0, 1)).view(len(rows), -1) != c[rows, None]
            grows = missed.float().mean(1) < MOST_MISSES_TO_GROW
            away = -(missed[..., None] * u).mean(1)
            moved = (here + (self.stride * r).clamp_max(self.longest_stride) * away).clamp(-self.bound, self.bound)
            z[rows] = torch.where((labels(moved) == c[rows])[:, None], moved, here)
            radius[rows[grows]] *= self.growth
            grown_at[rows[grows]] = here[grows]
            waited[rows] = torch.where(grows, 0, waited[rows] + 1)
            search.advance(len(z))
        return search.evaluate(prepared.prior.render, z if self.patience is None else grown_at)

    def _starts(self, prepared: PreparedBrep, c: int) -> Tensor:
        """Samples that the model labels `c`. With none, the search fails, and `target_accepts` shows it."""
        hits = prepared.hits[:, c].nonzero()[:, 0]
        pool = prepared.pool[hits] if len(hits) else prepared.pool
        return pool[torch.arange(self.images) % len(pool)]
