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
        """Evolves all the classes as one tensor, which is indexed by class and then by member."""
        classes = search.classes
        starts = [self._first_generation(prepared, output) for output in classes.split(1)]
        latents, fitness, log_probabilities = (torch.cat(parts) for parts in zip(*starts, strict=True))
        left = torch.arange(len(classes), device=classes.device)
        for _ in range(self.steps):
            if self.stop_at is not None:
                left = left[log_probabilities[left, 0].exp() < self.stop_at]
            if not len(left):
                break
            children = self._breed(latents[left], fitness[left], search.rng)
            answers = search.evaluate(
                lambda z: prepared.target.answers(prepared.prior.render(z)), children.flatten(0, 1)
            )
            scores = self._scores(prepared, answers.unflatten(0, children.shape[:2]), classes[left])
            # The best member of each class lives on beside the children.
            members = zip((latents, fitness, log_probabilities), (children, *scores), strict=True)
            generation = [torch.cat([old[left, :1], new], 1) for old, new in members]
            latents[left], fitness[left], log_probabilities[left] = self._fittest(*generation)
            search.advance(len(answers))
        return search.evaluate(prepared.prior.render, latents[:, : self.images].flatten(0, 1))

    def _first_generation(self, prepared: PreparedMirror, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Takes one class's fittest from the pool. All classes at once would hold a copy of the pool for each."""
        return self._fittest(prepared.pool[None], *self._scores(prepared, prepared.answers[None], output))

    def _scores(self, prepared: PreparedMirror, answers: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each member's fitness, and its log-probability of its class."""
        shape = answers.shape[:2]
        rows = answers.flatten(0, 1)
        outputs = classes.repeat_interleave(shape[1])
        log_probabilities = rows.gather(1, outputs[:, None]).view(shape)
        if self.fitness == "log_probability":
            return log_probabilities, log_probabilities
        return -soft_margin(prepared.gain * rows, outputs).view(shape), log_probabilities

    def _fittest(self, latents: Tensor, fitness: Tensor, log_probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Keeps a population of each class, with the fittest member first."""
        best = fitness.topk(self.population).indices
        return latents.take_along_dim(best[..., None], 1), fitness.gather(1, best), log_probabilities.gather(1, best)

    def _breed(self, z: Tensor, fitness: Tensor, rng: torch.Generator) -> Tensor:
        """Returns the next generation but for its elite. The fitter parent gives more of the coordinates."""
        shape = *z.shape[:-2], z.shape[-2] - 1, z.shape[-1]
        first, second = torch.multinomial(fitness.softmax(-1), 2 * shape[-2], True, generator=rng).chunk(2, -1)
        share_of_first = (fitness.gather(-1, first) - fitness.gather(-1, second)).sigmoid()
        from_first = uniform(rng, *shape) < share_of_first[..., None]
        parents = [z.take_along_dim(each[..., None], -2) for each in (first, second)]
        crossed = torch.where(from_first, parents[0], parents[1])
        mutated = uniform(rng, *shape) < self.mutation_rate
        noise = uniform(rng, *shape, low=-self.mutation, high=self.mutation)
        return (crossed + mutated * noise).clamp(-self.bound, self.bound)
