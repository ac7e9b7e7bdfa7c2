"""Shadows: models that learn to give the target's answers, and whose gradients are the adversary's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.nets.architectures import ARCHITECTURES, require_fit
from vestige.ops.freezing import fold_batch_norm, frozen_copy
from vestige.ops.views import conform, shrunk
from vestige.settings import listed, settings
from vestige.targets.task import OneClass
from vestige.training.classifier import balanced_positions, fit

BATCH = 64

Teaching = Literal["logits", "probabilities", "each label"]
LOSSES: dict[Teaching, Callable[[Tensor, Tensor], Tensor]] = {
    "logits": F.mse_loss,
    "probabilities": F.cross_entropy,
    "each label": F.binary_cross_entropy_with_logits,
}


def _known(names: tuple[str, ...]) -> tuple[str, ...]:
    if unknown := [name for name in names if name not in ARCHITECTURES]:
        raise ValueError(f"There is no architecture {unknown[0]!r}. Input should be names from `vestige list`")
    return names


@settings
class ShadowSettings:
    arch: Annotated[tuple[str, ...], BeforeValidator(listed), Field(min_length=1), AfterValidator(_known)] = (
        "resnet-small",
    )
    """One shadow each."""
    steps: PositiveInt = 1500
    rate: PositiveFloat = 4e-3
    largest_side: Annotated[int, Field(ge=4, le=1024)] = 32

    def check(self, size: tuple[int, int], channels: int) -> None:
        for arch in self.arch:
            require_fit(arch, channels, shrunk(size, self.largest_side), "shadow.largest_side")


@dataclass(frozen=True)
class Shadow:
    network: nn.Module
    size: tuple[int, int]
    dtype: torch.dtype

    def __call__(self, images: Tensor) -> Tensor:
        inputs = 2 * conform(images, self.size, images.shape[1]) - 1
        return self.network(inputs.to(self.dtype, memory_format=torch.channels_last, copy=True)).float()

    def in_precision(self, dtype: torch.dtype) -> "Shadow":
        return Shadow(frozen_copy(self.network, next(self.network.parameters()).device).to(dtype), self.size, dtype)


def distil(
    chosen: ShadowSettings,
    images: ImageSet,
    lessons: Tensor,
    teaching: Teaching,
    store: Store,
    seed: Seed,
    compute: Compute,
) -> list[Shadow]:
    """`lessons` are the logits or probabilities to give `images`, and `store`'s keys must cover them. In fp32."""
    size = shrunk(images.size, chosen.largest_side)
    draw_positions = balanced_positions(OneClass().best(lessons).numpy(), BATCH)
    loss = LOSSES[teaching]

    def draw(seed: Seed) -> tuple[Tensor, Tensor]:
        positions = draw_positions(seed)
        batch = conform(images.read(positions, compute.device), size, images.channels)
        return 2 * batch - 1, lessons[positions].to(compute.device)

    shadows = []
    for number, arch in enumerate(chosen.arch):
        own = seed.child("shadow", number)
        with own.as_global():
            network = ARCHITECTURES[arch].build(lessons.shape[1], images.channels, size)
        artefact = store.artefact("shadow", number, chosen, teaching, images.fingerprint)
        fit(f"Training a shadow {arch}", network, draw, chosen.steps, chosen.rate, artefact, own, compute, loss)
        shadows.append(Shadow(fold_batch_norm(frozen_copy(network, compute.device)), size, torch.float32))
    return shadows
