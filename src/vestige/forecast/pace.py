"""Measures how fast this machine runs a network, on a few batches."""

import time
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from vestige.attacks.cost import TRAINING
from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.nets.architectures import ARCHITECTURES
from vestige.nets.operations import classifier_operations
from vestige.ops.views import random_views
from vestige.training.classifier import augment
from vestige.training.loop import minimise

BATCH = 64


class Pace:
    """Times networks on one device. All its figures are in seconds."""

    def __init__(self, compute: Compute) -> None:
        self.compute = compute
        self._steps: dict[object, float] = {}

    @cached_property
    def operations_per_second(self) -> float:
        step = self.training_step(ARCHITECTURES["resnet-small"].build, 10, 3, (32, 32))
        return TRAINING * BATCH * classifier_operations("resnet-small", 3, (32, 32)) / step

    def answer(self, model: Callable[[Tensor], Tensor], sample: Tensor, rows: int) -> float:
        """Returns the time for one image, in batches of `rows`."""
        images = sample[torch.arange(rows) % len(sample)]
        with torch.no_grad():
            return self._fastest(lambda: model(images), tries=2) / rows

    def search_step(self, model: Callable[[Tensor], Tensor], sample: Tensor, rows: int) -> float:
        """Returns the time for one image's random view, answer and gradient."""
        images = sample[torch.arange(rows) % len(sample)].requires_grad_()
        rng = Seed(0).generator(self.compute.device)

        def step() -> Tensor:
            logits = model(random_views(images, rng, 0.1, False))
            return torch.autograd.grad(logits.sum(), images)[0]

        return self._fastest(step, tries=2) / rows

    def training_step(
        self, build: Callable[..., nn.Module], classes: int, channels: int, size: tuple[int, int], *more: object
    ) -> float:
        """Returns the time to train the network that `build` makes from the other arguments, on one batch."""
        key = build, classes, channels, size, more
        if key in self._steps:
            return self._steps[key]
        compute = self.compute
        with Seed(0).as_global():
            network = build(classes, channels, size, *more)
            images = torch.rand(BATCH, channels, *size).to(compute.device)
        network.to(compute.device, memory_format=compute.layout)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(network.parameters(), fused=True)

        def step() -> Tensor:
            inputs = augment(images, Seed(0), False).contiguous(memory_format=compute.layout)
            with compute.autocast():
                loss = network(inputs).float().square().mean()
            minimise(loss, optimiser)
            return loss

        self._steps[key] = self._fastest(step, tries=4)
        return self._steps[key]

    def _fastest(self, work: Callable[[], Tensor], tries: int) -> float:
        """Returns the time of the fastest try, since the first sets up its kernels."""
        times = []
        with Seed(0).as_global(self.compute.device):
            for _ in range(tries):
                start = time.perf_counter()
                # Reading a value waits for a GPU to finish.
                work().flatten()[0].item()
                times.append(time.perf_counter() - start)
        return min(times)
