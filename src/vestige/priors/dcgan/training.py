"""GMI's Wasserstein GAN and KEDMI's inversion-specific GAN."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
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
from vestige.priors.dcgan.network import LATENT, Dcgan, DcganShape, Discriminator, Generator
from vestige.settings import settings
from vestige.training.loop import Stateful, follow, minimise, train

GRADIENT_PENALTY = 10.0
UNSUPERVISED_WEIGHT = 0.5
BATCHES_FOR_NORMS = 10


@settings
class GanSettings(GeneratorKind):
    key: ClassVar[str] = "gan"
    most_side: ClassVar[int] = 256
    frozen: ClassVar = DcganPrior

    steps: PositiveInt = 1000
    """Discriminator updates."""
    critic_steps: PositiveInt = 1
    """Discriminator updates for each of the generator's."""
    batch: Annotated[int, Field(ge=2)] = 64
    rate: PositiveFloat = 3e-4
    width: PositiveInt = 16
    kernel: Literal[4, 5] = 4
    largest_side: Literal[8, 16, 32, 64, 128, 256] = 64

    def train(self, public: ImageSet, artefact: Artefact, seed: Seed, compute: Compute) -> Dcgan:
        return train_gan("Training GMI's GAN", self, public, None, artefact, seed, compute)

    @staticmethod
    def untrained(shape: Mapping[str, Any]) -> Dcgan:
        return Dcgan(DcganShape(**shape))

    def operations(self, size: tuple[int, int], channels: int) -> float:
        side = covering_side(size, self.largest_side)
        return operations_of(lambda: Generator(side, channels, self.width, self.kernel), LATENT)


@dataclass(frozen=True)
class SoftLabels:
    """What makes a GAN inversion-specific."""

    outputs: int
    of_public_images: Tensor
    entropy_weight: float
    squared_matching: bool


def train_gan(
    title: str,
    gan: GanSettings,
    public: ImageSet,
    soft: SoftLabels | None,
    artefact: Artefact,
    seed: Seed,
    compute: Compute,
) -> Dcgan:
    """KEDMI's GAN when given soft labels, else GMI's. Its generator is the running average of the weights."""
    side = covering_side(public.size, gan.largest_side)
    with seed.child("weights").as_global():
        networks = Dcgan(DcganShape(side, public.channels, gan.width, gan.kernel, soft.outputs if soft else 1))
    networks.to(compute.device, memory_format=compute.layout)  # type: ignore[call-overload]

    def build() -> dict[str, Tensor]:
        game = _Game(networks.generator, networks.discriminator, gan, public, soft, compute)
        parts: dict[str, Stateful] = {"networks": networks, "average": game.average, **game.optimisers}
        train(title, game.step, gan.steps, parts, artefact.checkpoint, seed, compute.device)
        rng = seed.child("norms").generator(compute.device)
        update_bn((normal(rng, gan.batch, LATENT) for _ in range(BATCHES_FOR_NORMS)), game.average)
        networks.generator.load_state_dict(game.average.state_dict())
        return networks.state_dict()

    networks.load_state_dict(artefact.get(build))
    return networks


@dataclass
class _Game:
    generator: Generator
    discriminator: Discriminator
    gan: GanSettings
    public: ImageSet
    soft: SoftLabels | None
    compute: Compute

    def __post_init__(self) -> None:
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.optimisers = {
            name: torch.optim.Adam(network.parameters(), self.gan.rate, (0.5, 0.999), fused=True)
            for name, network in (("generator", self.generator), ("discriminator", self.discriminator))
        }

    def step(self, index: int, seed: Seed) -> None:
        rng = seed.generator(self.compute.device)
        positions = seed.numpy().integers(len(self.public), size=self.gan.batch)
        side = self.generator.side
        real = conform(self.public.read(positions, self.compute.device), (side, side), self.public.channels)
        real = real.contiguous(memory_format=self.compute.layout)
        generators_turn = (index + 1) % self.gan.critic_steps == 0
        # One batch of fakes serves both players, which saves a pass through the generator.
        with self.compute.autocast(), torch.set_grad_enabled(generators_turn):
            fake = self.generator(normal(rng, self.gan.batch, LATENT)).float()
        minimise(self._discriminator_loss(real, fake.detach(), positions, rng), self.optimisers["discriminator"])
        if generators_turn:
            minimise(self._generator_loss(real, fake), self.optimisers["generator"])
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
        soft_labels = self.soft.of_public_images[positions].to(real.device, torch.float32)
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
