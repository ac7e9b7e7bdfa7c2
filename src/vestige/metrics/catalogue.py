"""Metrics that plug-ins add."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from vestige.core.registry import Registry


@dataclass(frozen=True)
class Sample:
    """Images of one class."""

    images: Tensor
    """0-1, NCHW."""
    features: Tensor
    """The judge's, a row each."""


Metric = Callable[[Sample, Sample], float | Tensor]
"""Of what an attack or a control made, and of the private images."""

METRICS: Registry[Metric] = Registry("metric", {})
