"""PLG-MI's GAN: it learns each class's pseudo-labelled public images, and to please the target."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import Seed, normal
from vestige.core.store import Artefact
from vestige.data.images import ImageSet
from vestige.nets.operations import operations_of
from vestige.ops.views import conform, covering_side
from vestige.priors.conditional.network import LATENT, ConditionalGenerator, ProjectionDiscriminator
from vestige.settings import settings
from vestige.training.loop import Stateful, minimise, train


@settings
class ConditionalGanSettings:
    steps: PositiveInt = 1000
    """Generator updates."""
    critic_steps: PositiveInt = 1
    batch: Annotated[int, Field(ge=2)] = 32
    rate: PositiveFloat = 1e-3
    width: PositiveInt = 8
    largest_side: Literal[8, 16, 32, 64, 128, 256] = 64

    def operations(self, size: tuple[int, int], channels: int) -> float:
        side = covering_side(size, self.largest_side)
        return operations_of(lambda: ConditionalGenerator(side, channels, self.width, 2), LATENT, labelled=True)


def train_conditional_gan(
    gan: ConditionalGanSettings,
    public: ImageSet,
    examples: np.ndarray,
    inversion_loss: Callable[[Tensor, Tensor, torch.Generator], Tensor],
    artefact: Artefact,
    seed: Seed,
    compute: Compute,
) -> ConditionalGenerator:
    """`examples` are positions in `public`, a row per class."""
    side, classes, device = covering_side(public.size, gan.largest_side), len(examples), compute.device
    with seed.child("weights").as_global():
        generator = ConditionalGenerator(side, public.channels, gan.width, classes)
        discriminator = ProjectionDiscriminator(side, public.channels, gan.width, classes)
    networks = nn.ModuleList([generator, discriminator])
    networks.to(device, memory_format=compute.layout)  # type: ignore[call-overload]
    generating, discriminating = (torch.optim.Adam(n.parameters(), gan.rate, (0.0, 0.9)) for n in networks)

    def step(index: int, seed: Seed) -> None:
        rng, picker = seed.generator(device), seed.numpy()
        for turn in range(gan.critic_steps):
            labels = picker.integers(classes, size=gan.batch)
            real = public.read(examples[labels, picker.integers(examples.shape[1], size=gan.batch)], device)
            real, c = conform(real, (side, side), public.channels), torch.from_numpy(labels).to(device)
            # The last batch of fakes serves both players.
            with compute.autocast(), torch.set_grad_enabled(turn == gan.critic_steps - 1):
                fake = generator(normal(rng, gan.batch, LATENT), c)
            with compute.autocast():
                both = torch.cat([real, fake.detach()]).contiguous(memory_format=compute.layout)
                on_real, on_fake = discriminator(both, c.repeat(2)).chunk(2)
            minimise((1 - on_real).relu().mean() + (1 + on_fake).relu().mean(), discriminating)
        with compute.autocast():
            on_fake = discriminator(fake, c)
        minimise((inversion_loss(c, fake, rng) - on_fake).mean(), generating)

    def build() -> dict[str, Tensor]:
        parts: dict[str, Stateful] = {"networks": networks, "generating": generating, "discriminating": discriminating}
        train("Training PLG-MI's GAN", step, gan.steps, parts, artefact.checkpoint, seed, device)
        return generator.state_dict()

    generator.load_state_dict(artefact.get(build))
    return generator
