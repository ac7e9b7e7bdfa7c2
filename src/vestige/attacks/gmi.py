"""GMI without auxiliary knowledge: Zhang et al., "The Secret Revealer", CVPR 2020."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Self, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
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
from vestige.ops.views import random_views
from vestige.priors.dcgan.frozen import DcganPrior
from vestige.priors.dcgan.published import load_published_gan
from vestige.priors.dcgan.training import GanSettings
from vestige.priors.files import arch_of, load_prior
from vestige.settings import Access, InputFile, Presets, settings
from vestige.targets.target import Target
from vestige.training.classifier import may_mirror

# The authors' rate of 0.02 is for a loss averaged over 60 classes.
PAPER_POINT_RATE = 0.02 / 60
PAPER_SEARCH = {"point_rate": PAPER_POINT_RATE, "standardise": False, "temperature": 1.0, "view_strength": 0.0}
PAPER_SEARCH |= {"penalty": 0.0, "anneal": False}


@dataclass(frozen=True)
class GanObjective:
    """L_prior + λ·L_id, which GMI and KEDMI both minimise (KEDMI, Eq. 6)."""

    prior: DcganPrior
    target: Target
    attack: "GanAttack"
    mirror: bool

    def __call__(self, c: Tensor, z: Tensor, rng: torch.Generator) -> Tensor:
        images = self.prior.render(z)
        strength = self.attack.view_strength
        views = random_views(images, rng, strength, self.mirror) if strength else images
        return self.prior.prior_loss(images) + self.attack.identity_weight * self.identity_loss(c, views)

    def identity_loss(self, c: Tensor, images: Tensor) -> Tensor:
        return self.target.average(lambda logits: self.attack.identity_loss(logits, c), images)

    def penalty(self, z: Tensor) -> Tensor:
        return self.attack.identity_weight * self.attack.penalty * z.square().mean(1)


@settings
class GanAttack:
    """The settings that GMI and KEDMI share."""

    access: ClassVar[Access] = "white-box"

    images: PositiveInt = 5
    steps: PositiveInt = 150
    loss: IdentityLoss = "cross_entropy"
    identity_weight: PositiveFloat = 100.0
    point_rate: PositiveFloat = 0.01
    anneal: bool = True
    standardise: bool = True
    """Makes the attack indifferent to the scale and offset of the logits."""
    temperature: PositiveFloat = 3.0
    """Softens the logits, so that cross-entropy goes on pulling after the model is sure."""
    view_strength: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The model sees a random view of each picture, so that a faint pattern cannot satisfy it."""
    penalty: NonNegativeFloat = 1.5
    """On the mean square of the latent vector, beside the identity loss."""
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
        elif self.generator is None:
            shared_folder()

    def cost(self, scale: Scale) -> Iterator[Work]:
        return searching(self, scale, self.gan)

    def public_gan(self, adversary: Adversary) -> DcganPrior:
        if self.prior_file is None:
            return cast(DcganPrior, self.gan.fitted(adversary))
        return cast(DcganPrior, load_prior(Path(self.prior_file.path), adversary.compute))

    def identity_loss(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Returns how far each row of logits is from naming its class."""
        return self.temperature * IDENTITY_LOSSES[self.loss](logits / self.temperature, classes)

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

        def loss(c: Tensor, z: Tensor) -> Tensor:
            return objective(c, z, search.rng) + objective.penalty(z)

        (z,) = search.descend(
            [start], classes, loss, self.steps, optimiser, anneal=self.anneal, project=lambda z: z.clamp_(-1, 1)
        )
        return search.evaluate(objective.prior.render, z)


@settings
class Gmi(GanAttack):
    """A Wasserstein GAN of the public images, searched from random starts (Zhang et al., 2020)."""

    presets: ClassVar[Presets] = {
        "quick": {**QUICK_GAN, "steps": 80},
        "paper": {**PAPER_GAN, **PAPER_SEARCH, "steps": 2400},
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
        return GanObjective(prior, target, self, may_mirror(adversary.public))

    def invert(self, prepared: GanObjective, search: Search) -> Tensor:
        return self.recover_points(prepared, search)
