"""How fast this machine runs a network, timed on a few batches."""

import time
from collections.abc import Callable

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

BATCH, TRIES = 64, 4


def seconds_for(work: Callable[[], Tensor], compute: Compute, tries: int = TRIES) -> float:
    """The fastest try, since the first sets up its kernels."""
    times = []
    with Seed(0).as_global(compute.device):
        for _ in range(tries):
            start = time.perf_counter()
            work().flatten()[0].item()  # It waits for a GPU.
            times.append(time.perf_counter() - start)
    return min(times)


def seconds_per_image(
    model: Callable[[Tensor], Tensor], sample: Tensor, rows: int, compute: Compute, searched: bool = False
) -> float:
    """With `searched`, also its random view and its gradient."""
    images, rng = sample[torch.arange(rows) % len(sample)], Seed(0).generator(compute.device)

    def work() -> Tensor:
        if not searched:
            with torch.no_grad():
                return model(images)
        logits = model(random_views(x := images.clone().requires_grad_(), rng, 0.1, False))
        return torch.autograd.grad(logits.sum(), x)[0]

    return seconds_for(work, compute, tries=2) / rows


def seconds_per_step(build: Callable[[], nn.Module], channels: int, size: tuple[int, int], compute: Compute) -> float:
    with Seed(0).as_global():
        network = build().to(compute.device, memory_format=compute.layout)  # type: ignore[call-overload]
        images = torch.rand(BATCH, channels, *size).to(compute.device)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)

    def step() -> Tensor:
        inputs = augment(images, Seed(0), False).contiguous(memory_format=compute.layout)
        with compute.autocast():
            loss = network(inputs).float().square().mean()
        minimise(loss, optimiser)
        return loss

    return seconds_for(step, compute)


def operations_per_second(compute: Compute) -> float:
    step = seconds_per_step(lambda: ARCHITECTURES["resnet-small"].build(10, 3, (32, 32)), 3, (32, 32), compute)
    return TRAINING * BATCH * classifier_operations("resnet-small", 3, (32, 32)) / step
