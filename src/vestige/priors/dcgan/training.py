"""GMI's Wasserstein GAN and KEDMI's inversion-specific GAN."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.optim.swa_utils import update_bn

from vestige.core.compute import Compute
from vestige.core.rng import Seed, normal, uniform
from vestige.core.store import Artefact
from vestige.data.images import ImageSet
from vestige.nets.operations import operations_of
from vestige.ops.views import conform, covering_side
from vestige.priors.base import GeneratorKind
from vestige.priors.dcgan import losses
from vestige.priors.dcgan.frozen import DcganPrior
from vestige.priors.dcgan.network import Dcgan, DcganShape, Discriminator, Generator
from vestige.priors.fitting import FITTED, Examples, fit_generator
from vestige.settings import settings
from vestige.training.loop import Stateful, follow, minimise, train

GRADIENT_PENALTY = 10.0
UNSUPERVISED_WEIGHT = 0.5
BATCHES_FOR_NORMS = 20
FITTING_RATE = 0.015


@settings
class GanSettings(GeneratorKind):
    key: ClassVar[str] = "gan"
    most_side: ClassVar[int] = 256
    frozen: ClassVar = DcganPrior

    steps: PositiveInt = 400
    """Discriminator updates."""
    critic_steps: PositiveInt = 1
    """Discriminator updates for each of the generator's."""
    batch: Annotated[int, Field(ge=2)] = 32
    rate: PositiveFloat = 3e-4
    discriminator_gain: PositiveFloat = 3.0
    """Its rate, as a multiple of the generator's. It has to catch up with a generator that was fitted."""
    fitting: NonNegativeFloat = 4.0
    fitting_weight: NonNegativeFloat = 5.0
    width: PositiveInt = 16
    latent: PositiveInt = 300
    kernel: Literal[4, 5] = 4
    largest_side: Literal[8, 16, 32, 64, 128, 256] = 64

    def train(self, public: ImageSet, artefact: Artefact, seed: Seed, compute: Compute) -> Dcgan:
        return train_gan(self, public, None, artefact, artefact.beside(FITTED), seed, compute)

    @staticmethod
    def untrained(shape: Mapping[str, Any]) -> Dcgan:
        return Dcgan(DcganShape(**shape))

    def operations(self, size: tuple[int, int], channels: int) -> float:
        side = covering_side(size, self.largest_side)
        return operations_of(lambda: Generator(side, channels, self.width, self.kernel, self.latent), self.latent)


@dataclass(frozen=True)
class SoftLabels:
    """What makes a GAN inversion-specific."""

    images: ImageSet
    scores: Tensor
    entropy_weight: float
    squared_matching: bool


def train_gan(
    gan: GanSettings,
    public: ImageSet,
    soft: SoftLabels | None,
    artefact: Artefact,
    fitted: Artefact,
    seed: Seed,
    compute: Compute,
) -> Dcgan:
    """KEDMI's GAN when given soft labels, else GMI's. Its generator is the running average of the weights."""
    side = covering_side(public.size, gan.largest_side)
    outputs = soft.scores.shape[1] if soft else 1
    with seed.child("weights").as_global():
        networks = Dcgan(DcganShape(side, public.channels, gan.width, gan.kernel, outputs, gan.latent))
    networks.to(compute.device, memory_format=compute.layout)  # type: ignore[call-overload]

    def build() -> dict[str, Tensor]:
        generator = networks.generator
        examples = None
        if gan.fitting_steps:
            examples = Examples.of(public, side, gan.latent, gan.batch, seed.child("codes"), compute.device)
            render = partial(_render, generator, compute)
            fit_generator(generator, render, examples, gan.fitting_steps, FITTING_RATE, fitted, seed, compute)
        game = _Game(generator, networks.discriminator, gan, soft.images if soft else public, soft, examples, compute)
        title = "Training KEDMI's GAN" if soft else "Training GMI's GAN"
        parts: dict[str, Stateful] = {"networks": networks, "average": game.average, **game.optimisers}
        train(title, game.step, gan.steps, parts, artefact.checkpoint, seed, compute.device)
        rng = seed.child("norms").generator(compute.device)
        update_bn((normal(rng, gan.batch, gan.latent) for _ in range(BATCHES_FOR_NORMS)), game.average)
        networks.generator.load_state_dict(game.average.state_dict())
        return networks.state_dict()

    networks.load_state_dict(artefact.get(build))
    return networks


def _render(generator: Generator, compute: Compute, latent: Tensor) -> Tensor:
    with compute.autocast():
        return generator(latent).float()


@dataclass
class _Game:
    generator: Generator
    discriminator: Discriminator
    gan: GanSettings
    public: ImageSet
    soft: SoftLabels | None
    examples: Examples | None
    compute: Compute

    def __post_init__(self) -> None:
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.render = partial(_render, self.generator, self.compute)
        adam = partial(torch.optim.Adam, betas=(0.5, 0.999), fused=True)
        self.optimisers = {
            "generator": adam(self.generator.parameters(), self.gan.rate),
            "discriminator": adam(self.discriminator.parameters(), self.gan.discriminator_gain * self.gan.rate),
        }

    def step(self, index: int, seed: Seed) -> None:
        rng = seed.generator(self.compute.device)
        positions = seed.numpy().integers(len(self.public), size=self.gan.batch)
        side = self.generator.side
        real = conform(self.public.read(positions, self.compute.device), (side, side), self.public.channels)
        real = real.contiguous(memory_format=self.compute.layout)
        generators_turn = (index + 1) % self.gan.critic_steps == 0
        # One batch of fakes serves both players, which saves a pass through the generator.
        with torch.set_grad_enabled(generators_turn):
            fake = self.render(normal(rng, self.gan.batch, self.gan.latent))
        minimise(self._discriminator_loss(real, fake.detach(), positions, rng), self.optimisers["discriminator"])
        if generators_turn:
            loss = self._generator_loss(real, fake)
            if self.examples is not None and self.gan.fitting_weight:
                loss = loss + self.gan.fitting_weight * self.examples.loss(self.render, seed.child("fitting"))
            minimise(loss, self.optimisers["generator"])
            follow(self.average, self.generator, index // self.gan.critic_steps)

    def _discriminate(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with self.compute.autocast():
            features = self.discriminator.features(images)
        features = features.float()
        return features, self.discriminator.head(features)

    def _discriminator_loss(self, real: Tensor, fake: Tensor, positions: np.ndarray, rng: torch.Generator) -> Tensor:
        on_real, on_fake = self._discriminate(torch.cat([real, fake]))[1].chunk(2)
        if self.soft is None:
            mix = uniform(rng, len(real), 1, 1, 1)
            penalty = losses.gradient_penalty(lambda x: self._discriminate(x)[1], real, fake, mix)
            return on_fake.mean() - on_real.mean() + GRADIENT_PENALTY * penalty
        soft_labels = self.soft.scores[positions].to(real.device, torch.float32)
        unsupervised = losses.not_real(on_real).mean() + losses.not_fake(on_fake).mean()
        return losses.soft_label_loss(on_real, soft_labels) + UNSUPERVISED_WEIGHT * unsupervised  # Eq. 1

    def _generator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        features, on_fake = self._discriminate(fake)
        if self.soft is None:
            return -on_fake.mean()
        with torch.no_grad():
            real_features, _ = self._discriminate(real)
        matching = losses.feature_matching(real_features, features, self.soft.squared_matching)
        return matching + self.soft.entropy_weight * losses.entropy(on_fake).sum()  # Eq. 5
