"""Principal components of the public images: a prior that needs no training."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from vestige.core.rng import normal
from vestige.ops.views import conform, shrunk
from vestige.priors.base import PriorKind, PublicWork, State
from vestige.settings import settings

MOST_IMAGES = 5000
VARIED_COMPONENTS = 20
"""These first ones hold what differs between one subject's photos: the lighting, the pose and the background."""


@dataclass(frozen=True, eq=False)
class PcaPrior:
    """Its one intermediate feature is the image itself."""

    stages: ClassVar[int] = 1

    mean: Tensor
    basis: Tensor
    """A row per component, scaled by its deviation, so that real images have coefficients of variance 1."""

    @property
    def activations(self) -> int:
        return self.mean.numel()

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        return normal(rng, count, len(self.basis))

    def render(self, latent: Tensor) -> Tensor:
        return self.finish(State.of(latent))

    def resized(self, size: tuple[int, int]) -> "PcaPrior":
        """The same coefficients give the same images, at another size."""
        mean, basis = (conform(x.view(-1, *self.mean.shape), size, len(self.mean)) for x in (self.mean, self.basis))
        return PcaPrior(mean[0], basis.flatten(1))

    def advance(self, state: State) -> State:
        return state._replace(stage=1, features=self.mean + (state.latent @ self.basis).view(-1, *self.mean.shape))

    def finish(self, state: State) -> Tensor:
        return (state if state.stage else self.advance(state)).features.clamp(0, 1)


@settings
class Pca(PriorKind):
    components: PositiveInt = 200

    def fitted(self, work: PublicWork) -> PcaPrior:
        return pca_prior(work, self.components)


def pca_prior(adversary: PublicWork, components: int, largest_side: int = 64) -> PcaPrior:
    public, device, seed = adversary.public, adversary.compute.device, adversary.seed.child("pca")
    size = shrunk(public.size, largest_side)

    def fit() -> dict[str, Tensor]:
        sample = public.sample(MOST_IMAGES, seed)
        images = torch.empty(len(sample), public.channels, *size, device=device)
        for rows, batch in zip(images.split(50), sample.batches(50, device), strict=True):
            rows.copy_(conform(batch, size, public.channels))
        with seed.as_global(device):
            return principal_components(images, components)

    fields = adversary.of_public("pca", size, components).get(fit)
    return PcaPrior(fields["mean"].to(device), fields["basis"].to(device))


def principal_components(images: Tensor, count: int) -> dict[str, Tensor]:
    """Centres `images` in place, and draws from the global generator."""
    mean = images.mean(0)
    centred = images.sub_(mean).flatten(1)
    # It runs once, and on the CPU, because Apple's GPUs lack the factorisation.
    _, values, vectors = torch.svd_lowrank(centred.cpu(), min(count, *centred.shape), niter=1)
    basis = (vectors * values).T.contiguous() / max(len(images) - 1, 1) ** 0.5
    return {"mean": mean, "basis": basis.to(images.device)}
