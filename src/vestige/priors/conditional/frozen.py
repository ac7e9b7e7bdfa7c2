"""A class-conditional generator, frozen for the search."""

import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import normal
from vestige.ops.freezing import frozen_copy
from vestige.priors.conditional.network import LATENT, ConditionalGenerator


class ConditionalPrior:
    """As a control, it draws random classes. Samples of the right class are already part of the attack."""

    def __init__(self, generator: ConditionalGenerator, compute: Compute) -> None:
        self._generator, self._dtype = frozen_copy(generator, compute.device).to(compute.dtype), compute.dtype
        self._classes, self.activations = generator.classes, 8 * generator.width * generator.side**2

    def draw(self, z: Tensor, c: Tensor) -> Tensor:
        return self._generator(z.to(self._dtype), c)

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        c = torch.randint(self._classes, (count, 1), generator=rng, device=rng.device)
        return torch.cat([normal(rng, count, LATENT), c], dim=1)

    def render(self, latent: Tensor) -> Tensor:
        return self.draw(latent[:, :-1], latent[:, -1].long())
