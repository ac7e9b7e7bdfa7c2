"""The randomness of DP-SGD. Whoever knows it can undo it, so it comes from the system's cryptographic generator.

torch's generator keeps 32 bits of a seed, which can all be tried.
"""

import os
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from vestige.core.rng import Seed

BLOCK = 2**20
"""The values that one thread draws at a time."""


def secret_seed() -> Seed:
    """Gives a seed for the dropout and augmentation of a few images."""
    return Seed(int.from_bytes(os.urandom(7), "big"))


def secret_uniform(count: int) -> Tensor:
    """Draws values within (0, 1)."""
    return _as_uniform(_secret_bits(count))


class SecretNoise:
    """Draws standard normal values for each step. Threads fetch the next step's bits while this step runs."""

    def __init__(self, count: int, device: torch.device) -> None:
        self._sizes = [min(BLOCK, count - start) for start in range(0, count, BLOCK)]
        # Apple's GPUs have no fp64, which the tails of the distribution need.
        self._device = device if device.type == "cuda" else torch.device("cpu")
        self._pool = ThreadPoolExecutor(torch.get_num_threads())
        self._next = self._fetch()

    def draw(self) -> Tensor:
        """Gives `count` new values, in fp32."""
        blocks = self._next
        self._next = self._fetch()
        return torch.cat([torch.special.ndtri(_as_uniform(each.result().to(self._device))).float() for each in blocks])

    def _fetch(self) -> list[Future[Tensor]]:
        return [self._pool.submit(_secret_bits, size) for size in self._sizes]


def _secret_bits(count: int) -> Tensor:
    return torch.frombuffer(bytearray(os.urandom(8 * count)), dtype=torch.int64)


def _as_uniform(bits: Tensor) -> Tensor:
    return (bits & (2**52 - 1)).to(torch.float64).add_(0.5).div_(2**52)
