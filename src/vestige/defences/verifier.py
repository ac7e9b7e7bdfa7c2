"""Confirms a model's label with a recogniser, so that a served model answers no stranger."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.digests import identity_of
from vestige.extractors.base import Extractor
from vestige.extractors.loading import Layer
from vestige.ops.views import reframe

SHRINKAGE = 1.0
"""The whitening adds this multiple of the mean variance, since few images leave small variances unsure."""
TAIL_SHARE = 0.05
"""The share of the strangers, those with the best matches, to which the tail is fitted."""


@dataclass(frozen=True)
class Window:
    """The part of each image that the recogniser is shown, in shares of a side."""

    scale: float
    down: float = 0.0
    right: float = 0.0

    def applied_to(self, extractor: Extractor) -> Extractor:
        def look(images: Tensor) -> tuple[Tensor, Tensor]:
            scale = images.new_tensor([[self.scale, self.scale]])
            offset = images.new_tensor([[self.down, self.right]])
            # Shrinking is left to the extractor, which smooths the image first.
            size = max(extractor.size, (images.shape[2], images.shape[3]))
            return extractor.look(reframe(images, scale, offset, size))

        return replace(extractor, name="the verifier", key=identity_of(extractor.key, self), look=look, patches=None)


@dataclass(frozen=True)
class RecogniserInput:
    """How a recogniser is fed and read."""

    size: tuple[int, int] | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    layer: Layer | None
    window: Window


@dataclass(frozen=True)
class Recogniser:
    """A recogniser, with what it takes to load it again."""

    extractor: Extractor
    model: Any
    weights: Any
    input: RecogniserInput


@dataclass(frozen=True)
class Tail:
    """An exponential fit to the strangers' best matches. It reaches rates that are too low to count."""

    start: float
    share: float
    """Of the strangers, who lie past the start."""
    scale: float

    @classmethod
    def fit(cls, matches: Tensor) -> "Tail":
        count = math.ceil(TAIL_SHARE * len(matches))
        best = matches.topk(count + 1).values
        return cls(float(best[-1]), count / len(matches), float((best[:-1] - best[-1]).mean()))

    def bar_for(self, rate: float) -> float:
        return self.start + self.scale * math.log(self.share / rate)


@dataclass(frozen=True, eq=False)
class Verifier:
    """Holds a template of each class. Those are as private as the images that they were made from."""

    recogniser: Recogniser
    centre: Tensor
    whitening: Tensor
    templates: Tensor
    """A unit row for each of the model's outputs."""
    tail: Tail
    withheld: np.ndarray
    """The digests of the public images that set the bar. No attack may see them."""

    @classmethod
    def enrol(
        cls, recogniser: Recogniser, private: Tensor, outputs: Tensor, public: Tensor, strangers: Tensor, withheld: Any
    ) -> "Verifier":
        """Takes the features of the training images, of public ones to whiten by, and of others to set the bar on."""
        public = F.normalize(public)
        centre = public.mean(0)
        variances, axes = torch.linalg.eigh(F.normalize(public - centre).T.cov())
        whitening = axes * (variances + SHRINKAGE * variances.mean() + 1e-20).rsqrt()
        sums = torch.zeros(int(outputs.max()) + 1, len(centre))
        templates = F.normalize(sums.index_add_(0, outputs, _whitened(private, centre, whitening)))
        # A stranger counts as accepted if any class would take them, so the bar holds whatever the model says.
        tail = Tail.fit((_whitened(strangers, centre, whitening) @ templates.T).amax(1))
        return cls(recogniser, centre, whitening, templates, tail, withheld)

    @torch.no_grad()
    def matches(self, images: Tensor) -> Tensor:
        """Returns the cosine between each image and each template."""
        features = self.recogniser.extractor.look(images)[1].cpu()
        return (_whitened(features, self.centre, self.whitening) @ self.templates.T).to(images.device)

    def confirms(self, images: Tensor, outputs: Tensor, rate: float) -> Tensor:
        return self.matches(images).gather(1, outputs[:, None])[:, 0] > self.tail.bar_for(rate)


def _whitened(features: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return F.normalize((F.normalize(features) - centre) @ whitening)
