"""The one loader of extractors: ours by name, and any MODEL."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from torch import Tensor

from vestige.core.digests import identity_of
from vestige.core.registry import Registry
from vestige.extractors.base import Extractor
from vestige.extractors.dinov2 import load_dinov2
from vestige.extractors.inception import load_inception
from vestige.targets.classifier import Classifier, build_helper
from vestige.targets.loading import NOTHING_GIVEN, load_model
from vestige.targets.model import Metadata
from vestige.targets.penultimate import with_features

Layer = Literal["output", "penultimate"]

EXTRACTORS: Registry[Callable[[Tensor], Extractor]] = Registry(
    "extractor", {"dinov2": load_dinov2, "inception-v3": load_inception}
)
"""Each is given a few real images, on the audit's device."""


def load_extractor(
    model: Any,
    sample: Tensor,
    layer: Layer | None = None,
    weights: Any = None,
    given: Metadata = NOTHING_GIVEN,
    trust: bool = False,
) -> Extractor:
    """Without a `layer`, a model that names its outputs is a classifier, and gives what enters its last layer."""
    if isinstance(model, str) and model in EXTRACTORS:
        return EXTRACTORS[model](sample)
    built = build_helper(load_model(model, weights, replace(given, may_lack_head=True), trust), sample)
    return extractor_of(built, layer or ("penultimate" if built.metadata.labels else "output"))


def extractor_of(model: Classifier, layer: Layer) -> Extractor:
    look = partial(with_features, model) if layer == "penultimate" else lambda images: (own := model(images), own)
    return Extractor(model.name, identity_of(model.fingerprint, layer), look, model.geometry.size, model.network)
