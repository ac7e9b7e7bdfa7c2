"""A StyleGAN2, frozen for the search. Its latent vectors are in W, and each block is a stage."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import normal
from vestige.ops.freezing import frozen_copy
from vestige.priors.base import State
from vestige.priors.stylegan2.network import StyledConv, StyleGan2


class StyleGanPrior:
    def __init__(self, generator: StyleGan2, compute: Compute) -> None:
        self._shape, self._dtype = generator.shape, compute.dtype
        self._mapping = frozen_copy(generator.mapping, compute.device)
        self._blocks = [frozen_copy(block, compute.device) for block in generator.synthesis.values()]
        self._is_plain = compute.plain
        self._set_frozen(True)
        self.stages = len(self._blocks) - 1
        self.activations = sum(2 * width * (4 << i) ** 2 for i, width in enumerate(self._shape.widths))

    def _set_frozen(self, is_frozen: bool) -> None:
        for block in self._blocks:
            for part in block.requires_grad_(not is_frozen).modules():
                if isinstance(part, StyledConv):
                    part.frozen = part.derived(self._dtype) if is_frozen and not self._is_plain else None

    @contextmanager
    def thawed(self) -> Iterator[list[Tensor]]:
        """Yields the weights that draw an image, to be trained."""
        self._set_frozen(False)
        yield [parameter for block in self._blocks for parameter in block.parameters()]
        self._set_frozen(True)

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        return self._mapping(normal(rng, count, self._shape.z_dim))

    def render(self, latent: Tensor) -> Tensor:
        return self.finish(State.of(latent))

    def advance(self, state: State) -> State:
        so_far = (state.features, state.rgb) if state.stage else (None, None)
        return State(state.stage + 1, state.latent, *self._blocks[state.stage](state.latent, *so_far, self._dtype))

    def finish(self, state: State) -> Tensor:
        while state.stage < len(self._blocks):
            state = self.advance(state)
        return (state.rgb + 1) / 2
