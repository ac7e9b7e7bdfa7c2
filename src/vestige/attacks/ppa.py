"""PPA: Struppek et al., "Plug & Play Attacks", ICML 2022. IF-GMI shares its selection and its search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import STANDARDISING_IMAGES, Adversary
from vestige.attacks.budget import FEWEST_LABELLED, FEWEST_STEPS, Budget
from vestige.attacks.cost import (
    Scale,
    Work,
    searching,
)
from vestige.attacks.distilling import Students
from vestige.attacks.public_priors import PAPER_GAN, PAPER_STYLEGAN, QUICK_GAN, QUICK_STYLEGAN, OnAnyPrior, PriorName
from vestige.core.progress import progress
from vestige.core.rng import normal
from vestige.ops.losses import IDENTITY_LOSSES, IdentityLoss
from vestige.ops.search import Search, adam
from vestige.ops.views import random_crops, random_views
from vestige.priors.adapters import samples_for_moments
from vestige.priors.base import StagedPrior, State
from vestige.settings import Access, Changes, Presets, settings
from vestige.targets.target import Target
from vestige.training.classifier import may_mirror

Share = Annotated[float, Field(gt=0, le=1)]

SELECTION_AREA, SELECTION_ASPECT = (0.5, 0.9), 1.2
SAMPLES_FOR_DEVIATIONS = 16
QUICK: Changes = {**QUICK_GAN, **QUICK_STYLEGAN, "pool": 500, "students.steps": 1000}
PAPER_SEARCH: Changes = {
    "loss": "poincare",
    "temperature": 1.0,
    "standardise": False,
    "clamp": False,
    "rate": 0.005,
    "relative": False,
    "momentum": 0.1,
    "anneal": False,
    "view_strength": 0.0,
    "penalty": 0.0,
}
PAPER: Changes = {**PAPER_GAN, **PAPER_STYLEGAN, **PAPER_SEARCH, "images": 50, "pool": 2000, "students.steps": 20_000}


@dataclass(frozen=True)
class PreparedPool:
    prior: StagedPrior
    target: Target
    mirror: bool
    pool: Tensor
    confidences: Tensor
    """The logarithm of each sample's mean score, by class. They need fp64, so they stay on the host."""
    centre: Tensor
    units: list[float]
    """What a rate or radius of 1 means: for the latent vector, and then for each stage's features."""


@settings
class PoolAttack(OnAnyPrior):
    """The settings and steps that PPA and IF-GMI share."""

    access: ClassVar[Access] = "white-box"

    prior: PriorName = "stylegan2"
    images: PositiveInt = 5
    candidates: PositiveInt = 1
    """Searched for each reconstruction that is kept."""
    pool: PositiveInt = 1000
    truncation: Share = 0.5
    steps: PositiveInt = 60
    loss: IdentityLoss = "cross_entropy"
    temperature: PositiveFloat = 3.0
    """Softens the logits, so that cross-entropy goes on pulling after the model is sure."""
    standardise: bool = True
    clamp: bool = True
    """Shows the model only 0-1. Otherwise a margin loss gains by contrast that no picture can have."""
    rate: PositiveFloat = 0.2
    relative: bool = True
    """Rates and radii count in deviations of the prior's own samples, so that they suit any generator."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """Both of Adam's β."""
    anneal: bool = True
    view_area: Share = 0.9
    """The least of an image that a step's random crop shows."""
    view_strength: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Of the zooms, shifts and mirroring of `linear`. At 0, the model sees the papers' random crop instead."""
    views: PositiveInt = 1
    """Whose gradients are averaged at each step, as in AlignMI (Peng et al., 2025)."""
    view_noise: NonNegativeFloat = 0.0
    """The deviation of the noise that is added to each, on a scale of 0-1."""
    penalty: NonNegativeFloat = 1.5
    """On the latent vector's mean squared distance from the prior's centre."""
    selection_views: PositiveInt = 10
    students: Students = Field(default_factory=Students)

    def __post_init__(self) -> None:
        if self.pool < self.rows_per_class:
            raise ValueError("the pool must hold `images` times `candidates` samples, or more")
        if self.students.share and not self.standardise:
            raise ValueError("students need `standardise`")

    @property
    def rows_per_class(self) -> int:
        return self.images * self.candidates

    @property
    def ratings_per_row(self) -> int:
        return int(self.candidates > 1)

    def check(self, scale: Scale) -> None:
        super().check(scale)
        self.students.check(scale.size, scale.channels)

    def cost(self, scale: Scale) -> Iterator[Work]:
        viewed = replace(scale, target=self.views * scale.target)
        yield from searching(self, viewed, self.kind, self.students if self.students.share else None)
        yield Work(self.pool * ((scale.given_prior or 0.0) + 2 * scale.target))

    def within(self, budget: Budget) -> Self:
        rows = budget.classes * self.rows_per_class
        spent = min(STANDARDISING_IMAGES, budget.public_images) if self.standardise else 0
        spent += rows * self.ratings_per_row * self.selection_views
        students, spent = self.students.within(budget, spent)
        pool = budget.affordable(self.pool, max(FEWEST_LABELLED, self.rows_per_class), each=2, spent=spent, share=0.4)
        steps = budget.affordable(self.steps, FEWEST_STEPS, each=rows * self.views, spent=spent + 2 * pool)
        return replace(self, pool=pool, steps=steps, students=students)

    def prepare(self, adversary: Adversary) -> PreparedPool:
        adversary.target.require("white-box")
        prior, mirror = self.prior_of(adversary), may_mirror(adversary.public)
        target = adversary.standardised_target() if self.standardise else adversary.target
        device, rows = adversary.compute.device, adversary.rows_per_batch(prior)
        latents = samples_for_moments(prior, adversary.seed.child("pool").generator(device), self.pool)
        pool = torch.lerp(latents.mean(0), latents[: self.pool], self.truncation)
        chosen_prior = self.prior, self.prior_file or self.kind, self.crop
        artefact = adversary.store.artefact("pool", chosen_prior, self.pool, self.truncation, self.standardise)
        confidences = artefact.get(lambda: _confidences(prior, target, pool.split(rows), mirror))
        units = _deviations(prior, latents) if self.relative else [1.0] * (prior.stages + 1)
        target = self.students.join(target, adversary)
        return PreparedPool(prior, target, mirror, pool, confidences, latents.mean(0), units)

    def identity_loss(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Returns how far each row of logits is from naming its class."""
        return self.temperature * IDENTITY_LOSSES[self.loss](logits / self.temperature, classes)

    def select_initial(self, prepared: PreparedPool, classes: Tensor) -> Tensor:
        """IF-GMI's Eq. 3: for each class in turn, the samples that the model is most confident of."""
        best = prepared.confidences[:, classes.cpu()].T.topk(self.rows_per_class).indices
        return prepared.pool[best.flatten()]

    def descend(
        self,
        prepared: PreparedPool,
        search: Search,
        c: Tensor,
        state: State,
        steps: int,
        feature_rate: float = 0.0,
        project: Callable[[Tensor, Tensor], None] | None = None,
    ) -> State:
        """Moves the latent vectors and features of one batch."""
        unit = prepared.units[0]

        def loss(c: Tensor, latent: Tensor, features: Tensor) -> Tensor:
            images = prepared.prior.finish(state._replace(latent=latent, features=features))
            images = images.clamp(0, 1) if self.clamp else images
            views, wanted = self._viewed(images, search, prepared.mirror), c.repeat(self.views)
            missed = prepared.target.average(lambda logits: self.identity_loss(logits, wanted), views)
            return missed.view(self.views, -1).mean(0) + self.penalty * (
                (latent - prepared.centre) / unit
            ).square().flatten(1).mean(1)

        rates = self.rate * unit, feature_rate * prepared.units[state.stage]
        optimiser, start = adam(rates, (self.momentum,) * 2), (state.latent, state.features.float().contiguous())
        latent, features = search.descend(start, c, loss, steps, optimiser, anneal=self.anneal, project=project)
        return state._replace(latent=latent, features=features)

    def _viewed(self, images: Tensor, search: Search, mirror: bool) -> Tensor:
        images = images.repeat(self.views, 1, 1, 1) if self.views > 1 else images
        if not self.view_strength:
            views = random_crops(images, search.rng, (self.view_area, 1.0))
        else:
            views = random_views(images, search.rng, self.view_strength, mirror)
        return views + self.view_noise * normal(search.rng, *views.shape) if self.view_noise else views

    @torch.no_grad()
    def rating(self, prepared: PreparedPool, search: Search, c: Tensor, images: Tensor) -> Tensor:
        """The logarithm of the summed score over strong random views, which a fragile pattern does not survive."""
        views = (
            random_crops(images, search.rng, SELECTION_AREA, SELECTION_ASPECT, prepared.mirror)
            for _ in range(self.selection_views)
        )
        scores = [prepared.target.answers(view).gather(1, c[:, None])[:, 0] for view in views]
        return torch.stack(scores).cpu().double().logsumexp(0)

    def search_batch(self, prepared: PreparedPool, search: Search, c: Tensor, latent: Tensor) -> Tensor:
        return prepared.prior.finish(self.descend(prepared, search, c, State.of(latent), self.steps))

    def invert(self, prepared: PreparedPool, search: Search) -> Tensor:
        c, starts = search.classes.repeat_interleave(self.rows_per_class), self.select_initial(prepared, search.classes)
        batches = search.batches(c, starts, images_per_row=self.views)
        found = torch.cat([self.search_batch(prepared, search, *batch) for batch in batches]).clamp(0, 1)
        if self.candidates == 1:
            return found
        ratings = search.evaluate(lambda c, images: self.rating(prepared, search, c, images), c, found)
        best = ratings.view(len(search.classes), -1).argsort(dim=1, descending=True, stable=True)[:, : self.images]
        return torch.cat([own[kept] for own, kept in zip(found.split(self.rows_per_class), best, strict=True)])


@settings
class Ppa(PoolAttack):
    """A StyleGAN2's W space, searched from selected starts under random crops (Struppek et al., 2022)."""

    presets: ClassVar[Presets] = {
        "quick": {**QUICK, "steps": 40, "candidates": 1},
        "paper": {**PAPER, "steps": 50, "candidates": 4, "selection_views": 100},
    }

    candidates: PositiveInt = 2


@torch.no_grad()
def _confidences(prior: StagedPrior, target: Target, batches: tuple[Tensor, ...], mirror: bool) -> Tensor:
    rows = []
    with progress("Choosing where to start", sum(map(len, batches))) as advance:
        for latents in batches:
            images = prior.render(latents).clamp(0, 1)
            views = (images, images.flip(3)) if mirror else (images,)
            rows.append(torch.stack([target.answers(view) for view in views]).cpu().double().logsumexp(0))
            advance(len(latents))
    return torch.cat(rows)


@torch.no_grad()
def _deviations(prior: StagedPrior, latents: Tensor) -> list[float]:
    """Between samples, as a root mean square over the coordinates. Pairs give it with two images in memory."""
    squares = torch.zeros(prior.stages, device=latents.device)
    pairs = latents[:SAMPLES_FOR_DEVIATIONS].split(2)
    for pair in pairs:
        state = State.of(pair)
        for stage in range(prior.stages):
            state = prior.advance(state)
            squares[stage] += state.features.float().var(0).mean() / len(pairs)
    return [float(latents.var(0).mean().sqrt()), *squares.sqrt().tolist()]
