"""MIRROR's genetic search, from scores alone: An et al., NDSS 2022."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.attacks.budget import FEWEST_LABELLED, FEWEST_STEPS, Budget
from vestige.attacks.public_priors import PAPER_GAN, QUICK_GAN, LatentSearch
from vestige.core.rng import uniform
from vestige.ops.losses import soft_margin
from vestige.ops.search import Search
from vestige.priors.base import Prior
from vestige.settings import Access, Presets, settings
from vestige.targets.target import Target, standardising_gain

SMALLEST_POPULATION = 10


@dataclass(frozen=True)
class PreparedMirror:
    prior: Prior
    target: Target
    pool: Tensor
    answers: Tensor
    gain: float


@settings
class Mirror(LatentSearch):
    """A genetic search of a prior for the class's highest score (An et al., 2022)."""

    access: ClassVar[Access] = "scores"
    presets: ClassVar[Presets] = {
        "quick": {**QUICK_GAN, "steps": 30, "population": 16, "pool": 2000},
        "paper": {
            **PAPER_GAN,
            "prior": "dcgan",
            "pool": 100_000,
            "steps": 100,
            "population": 100,
            "fitness": "log_probability",
            "mutation": 0.1,
            "bound": 1.0,
            "stop_at": 0.95,
        },
    }

    steps: PositiveInt = 80
    """Generations."""
    population: Annotated[int, Field(ge=2)] = 24
    fitness: Literal["log_probability", "soft_margin"] = "soft_margin"
    """The margin is of standardised logits, so that their scale does not matter."""
    mutation_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    mutation: PositiveFloat = 1.5
    bound: PositiveFloat = 1.5
    """Both in standard deviations of the prior."""
    stop_at: Annotated[float, Field(gt=0, le=1)] | None = None
    """The probability at which a class stops."""

    def __post_init__(self) -> None:
        if not self.images <= self.population <= self.pool:
            raise ValueError("the population must be at least `images`, and at most `pool`")

    @property
    def rows_per_class(self) -> int:
        return self.population - 1

    def within(self, budget: Budget) -> Self:
        pool = budget.affordable(self.pool, max(FEWEST_LABELLED, self.population), share=0.2)
        # A small budget is best shared about equally between the population and the generations.
        even = math.isqrt((budget.queries - pool) // budget.classes)
        population = min(self.population, max(even, SMALLEST_POPULATION, self.images))
        steps = budget.affordable(self.steps, FEWEST_STEPS, each=budget.classes * (population - 1), spent=pool)
        return replace(self, pool=pool, population=population, steps=steps)

    def prepare(self, adversary: Adversary) -> PreparedMirror:
        adversary.target.require("scores")
        prior = self.unit_prior_of(adversary)
        pool, answers = self.answered_pool(prior, adversary)
        return PreparedMirror(prior, adversary.target, pool, answers, standardising_gain(answers))

    def invert(self, prepared: PreparedMirror, search: Search) -> Tensor:
        """The classes evolve side by side, so that their children share a batch."""

        def fittest(c: int, z: Tensor, answers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            margin = -soft_margin(prepared.gain * answers, torch.full((len(z),), c, device=z.device))
            best = (margin if self.fitness == "soft_margin" else answers[:, c]).topk(self.population)
            return z[best.indices], answers[best.indices], best.values

        found = {c: fittest(c, prepared.pool, prepared.answers) for c in search.classes.tolist()}
        for _ in range(self.steps):
            if not (left := [c for c in found if self.stop_at is None or found[c][1][0, c].exp() < self.stop_at]):
                break
            children = torch.cat([self._breed(found[c][0], found[c][2], search.rng) for c in left])
            judged = search.evaluate(lambda z: prepared.target.answers(prepared.prior.render(z)), children)
            for c, z, answers in zip(left, children.chunk(len(left)), judged.chunk(len(left)), strict=True):
                found[c] = fittest(c, torch.cat([found[c][0][:1], z]), torch.cat([found[c][1][:1], answers]))
            search.advance(len(children))
        return search.evaluate(prepared.prior.render, torch.cat([z[: self.images] for z, _, _ in found.values()]))

    def _breed(self, z: Tensor, fitness: Tensor, rng: torch.Generator) -> Tensor:
        """All of the next generation but its elite. The fitter parent gives more of the coordinates."""
        shape = len(z) - 1, z.shape[1]
        first, second = torch.multinomial(fitness.softmax(0), 2 * shape[0], True, generator=rng).view(2, -1)
        from_first = uniform(rng, *shape) < (fitness[first] - fitness[second]).sigmoid()[:, None]
        mutated = uniform(rng, *shape) < self.mutation_rate
        noise = uniform(rng, *shape, low=-self.mutation, high=self.mutation)
        return (torch.where(from_first, z[first], z[second]) + mutated * noise).clamp(-self.bound, self.bound)
