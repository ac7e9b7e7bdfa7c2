"""Seeds by unit of work, so that no result depends on what ran before it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Seed:
    value: int

    def child(self, *names: str | int) -> "Seed":
        digest = hashlib.sha256(repr((self.value, *names)).encode()).digest()
        return Seed(int.from_bytes(digest[:7], "big"))

    def generator(self, device: torch.device | str = "cpu") -> torch.Generator:
        return torch.Generator(device).manual_seed(self.value)

    def numpy(self) -> np.random.Generator:
        return np.random.default_rng(self.value)

    @contextmanager
    def as_global(self, device: torch.device | None = None) -> Iterator[None]:
        """Seeds code that takes no generator (initialisers, dropout), and restores the caller's state."""
        gpus, kind = ([device.index], device.type) if device is not None and device.type != "cpu" else ([], "cuda")
        with torch.random.fork_rng(gpus, device_type=kind):
            torch.default_generator.manual_seed(self.value)
            if kind == "mps":
                torch.mps.manual_seed(self.value)
            elif gpus:
                torch.cuda.default_generators[gpus[0]].manual_seed(self.value)
            yield


def normal(rng: torch.Generator, *shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=rng, device=rng.device)


def uniform(rng: torch.Generator, *shape: int, low: float = 0.0, high: float = 1.0) -> torch.Tensor:
    return low + (high - low) * torch.rand(shape, generator=rng, device=rng.device)
