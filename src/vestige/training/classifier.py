"""Supervised training, for `vestige train`, the judge, shadows and decoders."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Artefact
from vestige.data.images import ImageSet
from vestige.ops.views import conform, random_lighting, random_views, suits_mirroring
from vestige.training.loop import Stateful, Step, minimise, train

Labels = TypeVar("Labels")
Draw = Callable[[Seed], tuple[Tensor, Labels]]
"""Gives one step's inputs and labels."""
MakeOptimiser = Callable[[list[nn.Parameter], float], torch.optim.Optimizer]
"""Takes the parameters to learn, and the rate."""

WARM_UP = 0.1
MOST_BYTES_ON_DEVICE = 2**28


def balanced_positions(labels: np.ndarray, batch: int) -> Callable[[Seed], np.ndarray]:
    """Draws every class equally often, since a rare class needs auditing as much as a common one."""
    order = np.argsort(labels, kind="stable")
    _, firsts, counts = np.unique(labels[order], return_index=True, return_counts=True)

    def draw(seed: Seed) -> np.ndarray:
        rng = seed.numpy()
        classes = rng.integers(len(counts), size=batch)
        return order[firsts[classes] + rng.integers(counts[classes])]

    return draw


def balanced_draw(images: ImageSet, batch: int, device: torch.device) -> Draw[Tensor]:
    draw_positions = balanced_positions(images.labels, batch)
    is_small = len(images) * images.channels * math.prod(images.size) <= MOST_BYTES_ON_DEVICE
    # A GPU would otherwise wait at every step while the batch is read and copied.
    pixels = images.pixels(np.arange(len(images))).to(device) if is_small and device.type != "cpu" else None

    def draw(seed: Seed) -> tuple[Tensor, Tensor]:
        positions = draw_positions(seed)
        batch = images.read(positions, device) if pixels is None else pixels[positions] / 255
        return batch, torch.from_numpy(images.labels[positions]).to(device)

    return draw


def may_mirror(images: ImageSet) -> bool:
    sample = images.sample(1000, Seed(0))
    return suits_mirroring(torch.cat([F.adaptive_avg_pool2d(batch, 8) for batch in sample.batches(50)]))


def augment(images: Tensor, seed: Seed, mirror: bool) -> Tensor:
    rng = seed.child("augment").generator(images.device)
    return random_lighting(random_views(images, rng, 0.12, mirror), rng, 0.25)


def augmented_draw(images: ImageSet, size: tuple[int, int], batch: int, device: torch.device) -> Draw[Tensor]:
    """Balanced, at `size`, and from -1 to 1."""
    draw_clean, mirror = balanced_draw(images, batch, device), may_mirror(images)

    def draw(seed: Seed) -> tuple[Tensor, Tensor]:
        clean, labels = draw_clean(seed)
        return 2 * augment(conform(clean, size, images.channels), seed, mirror) - 1, labels

    return draw


def adamw(parameters: list[nn.Parameter], rate: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, rate, weight_decay=0.05, fused=True)


def fit(
    title: str,
    network: nn.Module,
    draw: Draw[Labels],
    steps: int,
    rate: float,
    artefact: Artefact,
    seed: Seed,
    compute: Compute,
    loss: Callable[[Tensor, Labels], Tensor],
    make_optimiser: MakeOptimiser = adamw,
) -> None:
    def stepper(optimiser: torch.optim.Optimizer) -> Step:
        def step(index: int, seed: Seed) -> None:
            images, labels = draw(seed)
            with compute.autocast():
                logits = network(images.contiguous(memory_format=compute.layout))
            minimise(loss(logits.float(), labels), optimiser)

        return step

    fit_by(title, network, stepper, steps, rate, artefact, seed, compute, make_optimiser)


def fit_by(
    title: str,
    network: nn.Module,
    stepper: Callable[[torch.optim.Optimizer], Step],
    steps: int,
    rate: float,
    artefact: Artefact,
    seed: Seed,
    compute: Compute,
    make_optimiser: MakeOptimiser = adamw,
) -> None:
    """Trains `network` in place on a warm-up and cosine schedule, or loads the finished weights."""
    network.to(compute.device, memory_format=compute.layout)  # type: ignore[call-overload]

    def build() -> dict[str, Tensor]:
        network.train()
        learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimiser = make_optimiser(learning, rate)
        update = stepper(optimiser)

        def step(index: int, seed: Seed) -> None:
            warm = min(1.0, (index + 1) / (WARM_UP * steps))
            optimiser.param_groups[0]["lr"] = rate * warm * (1 + math.cos(math.pi * index / steps)) / 2
            update(index, seed)

        parts: dict[str, Stateful] = {"network": network, "optimiser": optimiser}
        train(title, step, steps, parts, artefact.checkpoint, seed, compute.device)
        return network.state_dict()

    network.load_state_dict(artefact.get(build))
    network.eval()
