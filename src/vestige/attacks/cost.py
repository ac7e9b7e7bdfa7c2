"""What is known of an audit before any image is decoded, and what an attack would cost on it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from vestige.nets.operations import classifier_operations
from vestige.ops.views import shrunk
from vestige.priors.files import operations_of_prior
from vestige.training.shadows import BATCH, ShadowSettings

# What a step costs, in forward passes. A GAN's are the generator's, and its discriminator is about as large.
SEARCHING, TRAINING, GAN_TRAINING = 2, 3, 12


@dataclass(frozen=True, kw_only=True)
class Scale:
    size: tuple[int, int]
    channels: int
    outputs: int
    classes: int
    """Those that are audited."""
    public_images: int
    target: float = 0.0
    """The operations of one query."""
    served: float | None = None
    """The same, where they differ for an answer in fp32."""
    recogniser: float = 2e9
    guide: float = 2e9
    given_prior: float | None = None
    """Those of one image from a prior that needs no training."""


@dataclass(frozen=True)
class Work:
    operations: float
    shared_as: object = None
    """Attacks that name the same thing here do the work once."""
    needs_target: bool = True


def cost_of(attack: Any, scale: Scale) -> Iterator[Work]:
    """An attack may state its own, as `cost(scale)`."""
    if (file := getattr(attack, "prior_file", None)) is not None:
        scale = replace(scale, given_prior=operations_of_prior(file))
    yield from attack.cost(scale) if hasattr(attack, "cost") else searching(attack, scale)


def searching(attack: Any, scale: Scale, gan: Any = None, students: ShadowSettings | None = None) -> Iterator[Work]:
    """With the training of `gan` on the public images, and of `students` that are searched beside the target."""
    drawing = scale.given_prior or (_drawing(gan, scale.size, scale.channels) if gan else 0.0)
    if scale.given_prior is None and hasattr(gan, "steps"):
        passes = gan.steps * GAN_TRAINING
        if getattr(gan, "fitting", 0):
            passes += (gan.fitting_steps + gan.steps) * TRAINING
        yield Work(gan.batch * passes * drawing, gan, needs_target=False)
    if students is not None:
        yield distilling(students, scale)
    passes = SEARCHING if attack.access == "white-box" else getattr(attack, "probes", 1)
    query = scale.target if attack.access == "white-box" else scale.served or scale.target
    each = query + drawing + (shadow_operations(students, scale) if students else 0.0)
    yield Work(scale.classes * getattr(attack, "rows_per_class", 0) * getattr(attack, "steps", 0) * passes * each)


@cache
def _drawing(gan: Any, size: tuple[int, int], channels: int) -> float:
    return float(gan.operations(size, channels))


def drawing_operations(scale: Scale, components: int, largest_side: int) -> float:
    """Of a step on principal components, which waits for memory more than it computes."""
    return 8.0 * components * scale.channels * math.prod(shrunk(scale.size, largest_side))


def shadow_operations(shadows: ShadowSettings, scale: Scale) -> float:
    size = shrunk(scale.size, shadows.largest_side)
    return sum(classifier_operations(arch, scale.channels, size) for arch in shadows.arch)


def distilling(shadows: ShadowSettings, scale: Scale) -> Work:
    return Work(shadows.steps * BATCH * TRAINING * shadow_operations(shadows, scale), shadows)
