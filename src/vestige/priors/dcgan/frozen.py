"""A trained DCGAN, frozen for the search."""

import torch
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import normal
from vestige.ops.freezing import fold_batch_norm, frozen_copy
from vestige.priors.base import State
from vestige.priors.dcgan.losses import not_real
from vestige.priors.dcgan.network import Dcgan


class DcganPrior:
    def __init__(self, networks: Dcgan, compute: Compute) -> None:
        generator, discriminator = networks.generator, networks.discriminator
        self._dtype = compute.dtype
        self._layout = compute.layout
        self._stem = self._cast(frozen_copy(generator.stem, compute.device))
        *hidden, last = (frozen_copy(block, compute.device) for block in generator.blocks)
        self._blocks = [self._cast(block if compute.plain else fold_batch_norm(block)) for block in hidden]
        self._blocks.append(self._cast(last))
        self._discriminator = self._cast(frozen_copy(discriminator, compute.device))
        self.latent = generator.latent
        self.stages = len(self._blocks)
        self.activations = generator.width * generator.side**2

    def _cast(self, network: nn.Module) -> nn.Module:
        return network.to(dtype=self._dtype, memory_format=self._layout)  # type: ignore[call-overload]

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        return normal(rng, count, self.latent)

    def render(self, latent: Tensor) -> Tensor:
        return self.finish(State.of(latent))

    def advance(self, state: State) -> State:
        if state.stage:
            features = self._blocks[state.stage - 1](state.features.to(self._dtype, memory_format=self._layout))
        else:
            features = self._stem(state.latent.to(self._dtype)).unflatten(1, (-1, 4, 4))
        return state._replace(stage=state.stage + 1, features=features)

    def finish(self, state: State) -> Tensor:
        while state.stage <= len(self._blocks):
            state = self.advance(state)
        return state.features.sigmoid().float()

    def prior_loss(self, images: Tensor) -> Tensor:
        """How unrealistic each rendered image is: -D(x) for GMI's critic, else KEDMI's Eq. 10."""
        d = self._discriminator(images.to(self._dtype)).float()
        return -d[:, 0] if d.shape[1] == 1 else not_real(d)
