"""Fits a generator to the public images, with no adversary, as the start of its adversarial training.

The generator learns to draw each image from that image's principal codes. Those are spread like the noise that it will
be given later, so after a minute it draws soft but whole images, where a GAN that starts from noise needs hours.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import Seed, normal, uniform
from vestige.core.store import Artefact
from vestige.data.images import ImageSet
from vestige.ops.views import conform, shrunk
from vestige.priors.pca import MOST_IMAGES, principal_components
from vestige.training.classifier import fit_by, may_mirror
from vestige.training.loop import Step, minimise

FITTED = "fitted"
"""The name of a fitted generator, which is stored beside the finished one."""
LARGEST_CODED_SIDE = 32
LEAST_VARIANCE = 1e-4
"""As a share of the first component's. A weaker component holds rounding errors, which must not be amplified."""

Render = Callable[[Tensor], Tensor]
"""Draws 0-1 images from latent vectors."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Public images at a generator's size, with the latent vectors that it should draw them from."""

    public: ImageSet
    side: int
    latent: int
    batch: int
    mirror: bool
    mean: Tensor
    encoder: Tensor

    @classmethod
    def of(cls, public: ImageSet, side: int, latent: int, batch: int, seed: Seed, device: torch.device) -> "Examples":
        size = shrunk(public.size, min(side, LARGEST_CODED_SIDE))
        batches = public.sample(MOST_IMAGES, seed).batches(50, device)
        images = torch.cat([conform(batch, size, public.channels) for batch in batches])
        with seed.as_global(device):
            components = principal_components(images, latent)
        basis = components["basis"]
        variances = basis.square().sum(1)
        kept = variances > LEAST_VARIANCE * variances[0]
        encoder = basis[kept].T / variances[kept]
        return cls(public, side, latent, batch, may_mirror(public), components["mean"], encoder)

    def loss(self, render: Render, seed: Seed) -> Tensor:
        """Returns the ℓ1 error of a batch, in its pixels and in the differences between neighbouring ones."""
        device = self.mean.device
        rng = seed.generator(device)
        images = self.public.read(seed.numpy().integers(len(self.public), size=self.batch), device)
        if self.mirror:
            images = torch.where(uniform(rng, self.batch, 1, 1, 1) < 0.5, images.flip(3), images)
        small = conform(images, (self.mean.shape[1], self.mean.shape[2]), self.public.channels)
        codes = (small - self.mean).flatten(1) @ self.encoder
        # Where the images have too few components, the generator learns to ignore the rest of its input.
        codes = torch.cat([codes, normal(rng, self.batch, self.latent - codes.shape[1])], dim=1)
        error = render(codes) - conform(images, (self.side, self.side), self.public.channels)
        return error.abs().mean() + error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()


def fit_generator(
    generator: nn.Module,
    render: Render,
    examples: Examples,
    steps: int,
    rate: float,
    artefact: Artefact,
    seed: Seed,
    compute: Compute,
) -> None:
    """Trains `generator` in place, or loads its finished weights."""

    def stepper(optimiser: torch.optim.Optimizer) -> Step:
        return lambda index, seed: minimise(examples.loss(render, seed), optimiser)

    fit_by(
        "Fitting a generator to the public images",
        generator,
        stepper,
        steps,
        rate,
        artefact,
        seed.child("fitting"),
        compute,
    )
    generator.train()
