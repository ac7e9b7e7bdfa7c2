"""StyleGAN2 with adaptive discriminator augmentation (Karras et al., 2020), sized for a CPU."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import Seed, normal, uniform
from vestige.core.store import Artefact
from vestige.data.images import ImageSet
from vestige.nets.operations import operations_of
from vestige.ops.views import conform, covering_side, reframe
from vestige.priors.base import GeneratorKind
from vestige.priors.fitting import FITTED, Examples, fit_generator
from vestige.priors.stylegan2.discriminator import StyleDiscriminator
from vestige.priors.stylegan2.frozen import StyleGanPrior
from vestige.priors.stylegan2.network import Shape, StyleGan2
from vestige.settings import settings
from vestige.training.classifier import may_mirror
from vestige.training.loop import Stateful, follow, minimise, train

STEPS_BETWEEN_PENALTIES = 16
OVERFIT_TARGET = 0.6
IMAGES_TO_FULL_AUGMENTATION = 20_000
MOST_AUGMENTATION = 0.85
MAPPED_FOR_AVERAGE = 10_000
FITTING_RATE = 0.02
FITTING_SCALES = {"affine.weight": 0.05, "torgb.weight": 0.1}
"""These weights start smaller for the fitting, which would otherwise spend its steps undoing random styles."""


@settings
class StyleGanSettings(GeneratorKind):
    key: ClassVar[str] = "stylegan2"
    has_unit_latents: ClassVar[bool] = False
    most_side: ClassVar[int] = 1024
    frozen: ClassVar = StyleGanPrior

    steps: PositiveInt = 500
    batch: Annotated[int, Field(ge=2)] = 16
    rate: PositiveFloat = 0.0025
    width: PositiveInt = 16
    """Of the last block. Each earlier one has twice as many channels, up to `most_width`."""
    most_width: PositiveInt = 128
    latent: PositiveInt = 256
    mapping_layers: NonNegativeInt = 0
    """The principal codes that a generator is fitted to are disentangled already."""
    fitting: NonNegativeFloat = 4.0
    fitting_weight: NonNegativeFloat = 20.0
    penalty: NonNegativeFloat = 0.1
    """R1's γ at 64 pixels. It grows with the pixel count."""
    augment: bool = True
    largest_side: Literal[8, 16, 32, 64, 128, 256, 512, 1024] = 64

    def shape_for(self, size: tuple[int, int], channels: int) -> Shape:
        blocks = covering_side(size, self.largest_side).bit_length() - 2
        widths = tuple(min(self.width << i, self.most_width) for i in reversed(range(blocks)))
        return Shape(self.latent, self.latent, self.mapping_layers, widths, channels)

    def train(self, public: ImageSet, artefact: Artefact, seed: Seed, compute: Compute) -> StyleGan2:
        return train_stylegan2(self, public, artefact, seed, compute)

    @staticmethod
    def untrained(shape: Mapping[str, Any]) -> StyleGan2:
        return StyleGan2(Shape(**shape))

    def operations(self, size: tuple[int, int], channels: int) -> float:
        return operations_of(lambda: StyleGan2(self.shape_for(size, channels)), self.latent)


def train_stylegan2(
    gan: StyleGanSettings, public: ImageSet, artefact: Artefact, seed: Seed, compute: Compute
) -> StyleGan2:
    """Gives the running average of the generator's weights."""
    shape = gan.shape_for(public.size, public.channels)
    with seed.child("weights").as_global():
        generator = StyleGan2(shape).to(compute.device)
        discriminator = StyleDiscriminator(shape.widths, shape.channels).to(compute.device)

    def build() -> dict[str, Tensor]:
        examples = None
        if gan.fitting_steps:
            examples = Examples.of(public, shape.side, gan.latent, gan.batch, seed.child("codes"), compute.device)
            _fit(generator, examples, gan.fitting_steps, artefact.beside(FITTED), seed, compute)
        game = _Game(generator, discriminator, gan, public, examples, compute)
        train("Training a StyleGAN2", game.step, gan.steps, game.parts, artefact.checkpoint, seed, compute.device)
        with torch.no_grad():
            z = normal(seed.child("average").generator(compute.device), MAPPED_FOR_AVERAGE, gan.latent)
            game.average.mapping.w_avg.copy_(game.average.mapping(z).mean(0))
        return game.average.state_dict()

    generator.load_state_dict(artefact.get(build))
    # The fitting changes the layout of the weights, and a stored generator must give the very same images.
    return generator.to(memory_format=torch.contiguous_format).eval()


def _render(generator: StyleGan2, compute: Compute, z: Tensor) -> Tensor:
    return (generator(generator.mapping(z), compute.dtype) + 1) / 2


def _fit(
    generator: StyleGan2, examples: Examples, steps: int, artefact: Artefact, seed: Seed, compute: Compute
) -> None:
    for name, weight in generator.named_parameters():
        weight.detach().mul_(FITTING_SCALES.get(".".join(name.split(".")[-2:]), 1.0))
    render = partial(_render, generator, compute)
    fit_generator(generator, render, examples, steps, FITTING_RATE, artefact, seed, compute)


def adaptive_views(images: Tensor, rng: torch.Generator, probability: Tensor) -> Tensor:
    """Each change is skipped at random, so the generator gains nothing by drawing it (Karras et al., section 2.2)."""

    def change(deviation: float, columns: int = 1) -> Tensor:
        return deviation * normal(rng, len(images), columns) * (uniform(rng, len(images), 1) < probability)

    images = reframe(images, (change(0.1) + change(0.05, 2)).exp(), change(0.06, 2))
    brightness, contrast, saturation = (change(deviation)[:, :, None, None] for deviation in (0.2, 0.3, 0.5))
    return torch.lerp(images.mean(1, keepdim=True), images, saturation.exp()) * contrast.exp() + brightness


@dataclass
class _Game:
    generator: StyleGan2
    discriminator: StyleDiscriminator
    gan: StyleGanSettings
    public: ImageSet
    examples: Examples | None
    compute: Compute

    def __post_init__(self) -> None:
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.augmentation = nn.Parameter(torch.zeros((), device=self.compute.device), requires_grad=False)
        self.mirror, self.size = may_mirror(self.public), (self.generator.shape.side,) * 2
        self.generating, self.discriminating = (
            torch.optim.Adam(network.parameters(), self.gan.rate, (0.0, 0.99), fused=True)
            for network in (self.generator, self.discriminator)
        )
        self.parts: dict[str, Stateful] = {
            "networks": nn.ModuleList([self.generator, self.discriminator, self.average]),
            "augmentation": nn.ParameterList([self.augmentation]),
            "generating": self.generating,
            "discriminating": self.discriminating,
        }

    def step(self, index: int, seed: Seed) -> None:
        rng = seed.generator(self.compute.device)
        z = normal(rng, self.gan.batch, self.gan.latent)
        fake = self.generator(self.generator.mapping(z), self.compute.dtype)
        self._play(index, self._real(seed, rng), fake, seed, rng)
        follow(self.average, self.generator, index)

    def _real(self, seed: Seed, rng: torch.Generator) -> Tensor:
        positions = seed.numpy().integers(len(self.public), size=self.gan.batch)
        real = 2 * conform(self.public.read(positions, self.compute.device), self.size, self.public.channels) - 1
        return torch.where(uniform(rng, len(real), 1, 1, 1) < 0.5, real.flip(3), real) if self.mirror else real

    def _play(self, index: int, real: Tensor, fake: Tensor, seed: Seed, rng: torch.Generator) -> None:
        dtype = self.compute.dtype
        if self.gan.augment:
            real, fake = (adaptive_views(images, rng, self.augmentation) for images in (real, fake))
        on_real, on_fake = self.discriminator(torch.cat([real, fake.detach()]), dtype, groups=2).chunk(2)
        minimise(F.softplus(-on_real).mean() + F.softplus(on_fake).mean(), self.discriminating)
        if index % STEPS_BETWEEN_PENALTIES == 0:
            real.requires_grad_()
            (slope,) = torch.autograd.grad(self.discriminator(real, dtype).sum(), real, create_graph=True)
            gamma = self.gan.penalty * (self.size[0] / 64) ** 2 * STEPS_BETWEEN_PENALTIES
            minimise(gamma / 2 * slope.square().sum((1, 2, 3)).mean(), self.discriminating)
        loss = F.softplus(-self.discriminator(fake, dtype)).mean()
        if self.examples is not None and self.gan.fitting_weight:
            render = partial(_render, self.generator, self.compute)
            loss = loss + self.gan.fitting_weight * self.examples.loss(render, seed.child("fitting"))
        minimise(loss, self.generating)
        overfit = on_real.detach().sign().mean() - OVERFIT_TARGET
        self.augmentation.add_(overfit * len(real) / IMAGES_TO_FULL_AUGMENTATION).clamp_(0, MOST_AUGMENTATION)
