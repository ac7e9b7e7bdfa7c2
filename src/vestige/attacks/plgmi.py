"""PLG-MI: Yuan et al., "Pseudo Label-Guided Model Inversion Attack via Conditional GAN", AAAI 2023."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import STANDARDISING_IMAGES, Adversary
from vestige.attacks.budget import FEWEST_STEPS, Budget
from vestige.attacks.cost import (
    SEARCHING,
    Scale,
    Work,
    searching,
)
from vestige.core.rng import normal, uniform
from vestige.ops.losses import IDENTITY_LOSSES, IdentityLoss
from vestige.ops.search import Search, adam
from vestige.ops.views import random_crops, random_lighting, random_tilts
from vestige.priors.conditional.frozen import ConditionalPrior
from vestige.priors.conditional.network import LATENT
from vestige.priors.conditional.training import ConditionalGanSettings, train_conditional_gan
from vestige.settings import Access, Presets, settings
from vestige.targets.target import Target
from vestige.training.classifier import may_mirror

VIEWS = 2
AREA, LIGHTING = (0.8, 1.0), 0.2


@dataclass(frozen=True)
class ViewedLoss:
    target: Target
    identity: IdentityLoss
    mirror: bool

    def __call__(self, c: Tensor, images: Tensor, rng: torch.Generator, relit_share: float = 1.0) -> Tensor:
        views = random_crops(images, rng, AREA, mirror=self.mirror)
        relit = uniform(rng, len(views), 1, 1, 1) < relit_share
        views = random_tilts(torch.where(relit, random_lighting(views, rng, LIGHTING), views), rng)
        return self.target.average(lambda o: IDENTITY_LOSSES[self.identity](o, c), views)


@dataclass(frozen=True)
class PreparedPlgmi:
    prior: ConditionalPrior
    loss: ViewedLoss


@settings
class Plgmi:
    """A conditional GAN of pseudo-labelled public images, searched by max-margin (Yuan et al., 2023)."""

    access: ClassVar[Access] = "white-box"
    presets: ClassVar[Presets] = {
        "quick": {"steps": 20, "gan.steps": 400, "gan.largest_side": 32},
        "paper": {
            "steps": 600,
            "gan.steps": 30_000,
            "gan.critic_steps": 5,
            "gan.batch": 64,
            "gan.rate": 2e-4,
            "gan.width": 64,
            "gan.largest_side": 256,
        },
    }

    images: PositiveInt = 5
    steps: PositiveInt = 40
    rate: PositiveFloat = 0.1
    loss: IdentityLoss = "max_margin"
    standardise: bool = False
    top: PositiveInt = 30
    """The public images that each class learns from."""
    public_images: PositiveInt | None = None
    """The most that are labelled, to choose those from."""
    inversion_weight: NonNegativeFloat = 0.2
    gan: ConditionalGanSettings = Field(default_factory=ConditionalGanSettings)

    @property
    def rows_per_class(self) -> int:
        return self.images

    def cost(self, scale: Scale) -> Iterator[Work]:
        yield from searching(self, scale, self.gan)
        yield Work(self.gan.steps * self.gan.batch * SEARCHING * scale.target, self.gan)

    def within(self, budget: Budget) -> Self:
        spent = min(STANDARDISING_IMAGES, budget.public_images) if self.standardise else 0
        spent += (labelled := budget.labelled(self.public_images, spent=spent, share=0.3))
        trained = budget.affordable(self.gan.steps, FEWEST_STEPS, each=self.gan.batch, spent=spent, share=0.7)
        spent += trained * self.gan.batch
        steps = budget.affordable(self.steps, FEWEST_STEPS, each=VIEWS * budget.classes * self.images, spent=spent)
        return replace(self, public_images=labelled, gan=replace(self.gan, steps=trained), steps=steps)

    def prepare(self, adversary: Adversary) -> PreparedPlgmi:
        adversary.target.require("white-box")
        if self.standardise:
            adversary = replace(adversary, target=adversary.standardised_target(), store=adversary.store.within(True))
        public, compute = adversary.public_sample(self.public_images), adversary.compute
        examples = adversary.ask(public).T.topk(min(self.top, len(public))).indices.numpy()
        loss = ViewedLoss(adversary.target, self.loss, may_mirror(public))

        def inversion_loss(c: Tensor, images: Tensor, rng: torch.Generator) -> Tensor:
            return self.inversion_weight * loss(c, images, rng, relit_share=0.5)

        artefact = adversary.store.artefact("plgmi", self.gan, len(public), self.top, self.loss, self.inversion_weight)
        seed = adversary.seed.child("gan")
        generator = train_conditional_gan(self.gan, public, examples, inversion_loss, artefact, seed, compute)
        return PreparedPlgmi(ConditionalPrior(generator, compute), loss)

    def invert(self, prepared: PreparedPlgmi, search: Search) -> Tensor:
        def loss(c: Tensor, z: Tensor) -> Tensor:
            images = prepared.prior.draw(z, c)
            return torch.stack([prepared.loss(c, images, search.rng) for _ in range(VIEWS)]).sum(0)

        classes = search.classes.repeat_interleave(self.images)
        (z,) = search.descend([normal(search.rng, len(classes), LATENT)], classes, loss, self.steps, adam(self.rate))
        return search.evaluate(prepared.prior.draw, z, classes)
