"""GMI without auxiliary knowledge: Zhang et al., "The Secret Revealer", CVPR 2020."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self, cast

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import STANDARDISING_IMAGES, Adversary
from vestige.attacks.budget import FEWEST_STEPS, Budget
from vestige.attacks.cost import (
    Scale,
    Work,
    searching,
)
from vestige.attacks.public_priors import PAPER_GAN, QUICK_GAN
from vestige.core.compute import Compute
from vestige.core.store import shared_folder
from vestige.errors import InputError
from vestige.ops.losses import IDENTITY_LOSSES, IdentityLoss
from vestige.ops.search import Search, nesterov
from vestige.priors.dcgan.frozen import DcganPrior
from vestige.priors.dcgan.published import load_published_gan
from vestige.priors.dcgan.training import GanSettings
from vestige.priors.files import arch_of, load_prior
from vestige.settings import Access, InputFile, Presets, settings
from vestige.targets.target import Target

# The authors' rate of 0.02 is for a loss averaged over 60 classes.
PAPER_POINT_RATE = 0.02 / 60


@dataclass(frozen=True)
class GanObjective:
    """L_prior + λ·L_id, which GMI and KEDMI both minimise (KEDMI, Eq. 6)."""

    prior: DcganPrior
    target: Target
    identity: IdentityLoss
    identity_weight: float

    def __call__(self, c: Tensor, z: Tensor) -> Tensor:
        images = self.prior.render(z)
        return self.prior.prior_loss(images) + self.identity_weight * self.identity_loss(c, images)

    def identity_loss(self, c: Tensor, images: Tensor) -> Tensor:
        return self.target.average(lambda o: IDENTITY_LOSSES[self.identity](o, c), images)


@settings
class GanAttack:
    """The settings that GMI and KEDMI share."""

    access: ClassVar[Access] = "white-box"

    images: PositiveInt = 5
    steps: PositiveInt = 400
    loss: IdentityLoss = "cross_entropy"
    identity_weight: PositiveFloat = 100.0
    point_rate: PositiveFloat = 0.0005
    standardise: bool = False
    """Makes the attack indifferent to the scale and offset of the logits."""
    weights: tuple[PositiveFloat, ...] | None = None
    """One for each model of a multi-target audit; equal by default."""
    gan: GanSettings = Field(default_factory=GanSettings)
    generator: InputFile | None = None
    discriminator: InputFile | None = None
    """The authors' published checkpoints, used in place of training a GAN."""
    prior_file: InputFile | None = None
    """A DCGAN that `--prior` names, used in place of training GMI's."""

    def __post_init__(self) -> None:
        if (self.generator is None) != (self.discriminator is None):
            raise ValueError("give both a generator and a discriminator, or neither")
        self.published_gan(Compute(torch.device("cpu")))  # A bad file must fail before any training.

    def published_gan(self, compute: Compute) -> DcganPrior | None:
        if self.generator is None or self.discriminator is None:
            return None
        return DcganPrior(load_published_gan(Path(self.generator.path), Path(self.discriminator.path)), compute)

    @property
    def takes_any_dcgan(self) -> bool:
        return self.generator is None

    def check(self, scale: Scale) -> None:
        if self.prior_file is not None:
            if not (self.takes_any_dcgan and arch_of(Path(self.prior_file.path)) == "dcgan"):
                raise InputError("prior_file must be a DCGAN from `vestige prior`, and takes the place of GMI's alone.")
        elif self.takes_any_dcgan:
            shared_folder()

    def cost(self, scale: Scale) -> Iterator[Work]:
        return searching(self, scale, self.gan)

    def public_gan(self, adversary: Adversary) -> DcganPrior:
        if self.prior_file is None:
            return cast(DcganPrior, self.gan.fitted(adversary))
        return cast(DcganPrior, load_prior(Path(self.prior_file.path), adversary.compute))

    def target_of(self, adversary: Adversary) -> Target:
        target = adversary.standardised_target() if self.standardise else adversary.target
        return target.weighted(self.weights)

    def standardising_cost(self, budget: Budget) -> int:
        return min(STANDARDISING_IMAGES, budget.public_images) if self.standardise else 0

    def recover_points(self, objective: GanObjective, search: Search) -> Tensor:
        """Each reconstruction is a restart of its own, kept within [-1, 1]."""
        classes = search.classes.repeat_interleave(self.images)
        start = objective.prior.sample(len(classes), search.rng)
        optimiser = nesterov(self.point_rate)
        (z,) = search.descend([start], classes, objective, self.steps, optimiser, project=lambda z: z.clamp_(-1, 1))
        return search.evaluate(objective.prior.render, z)


@settings
class Gmi(GanAttack):
    """A Wasserstein GAN of the public images, searched from random starts (Zhang et al., 2020)."""

    presets: ClassVar[Presets] = {
        "quick": {**QUICK_GAN, "steps": 100, "point_rate": 0.002},
        "paper": {**PAPER_GAN, "steps": 2400, "point_rate": PAPER_POINT_RATE},
    }

    @property
    def rows_per_class(self) -> int:
        return self.images

    def within(self, budget: Budget) -> Self:
        each, spent = budget.classes * self.images, self.standardising_cost(budget)
        return replace(self, steps=budget.affordable(self.steps, FEWEST_STEPS, each=each, spent=spent))

    def prepare(self, adversary: Adversary) -> GanObjective:
        target = self.target_of(adversary)
        prior = self.published_gan(adversary.compute) or self.public_gan(adversary)
        return GanObjective(prior, target, self.loss, self.identity_weight)

    def invert(self, prepared: GanObjective, search: Search) -> Tensor:
        return self.recover_points(prepared, search)
