"""What an extractor is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core import switches
from vestige.core.compute import Compute
from vestige.core.digests import identity_of
from vestige.core.progress import progress
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.ops.views import centre_crop
from vestige.targets.classifier import require_finite

FEWEST_WITH_PROGRESS = 1000
Patches = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Gives the features of images, and those of their patches: by image, layer, place and feature."""


class _Known(dict[object, np.ndarray]):
    """The features of each image so far. Some are of private images, so a copy for an attack's worker has none."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Known, ()


@dataclass(frozen=True)
class Extractor:
    name: str
    key: str
    """Of its weights, its code and its input."""
    look: Callable[[Tensor], tuple[Tensor, Tensor]]
    """Its outputs and its features, in fp32, for 0-1 images of any size."""
    size: tuple[int, int]
    """What it resizes them to."""
    network: Callable[..., Any] | None = None
    patches: Patches | None = None
    """Only an extractor that has them can guide a picture."""
    bears_bf16: bool = False
    _known: _Known = field(default_factory=_Known, init=False, repr=False, compare=False)

    def as_fast_as(self, compute: Compute) -> "Extractor":
        if not self.bears_bf16 or compute.dtype == torch.float32:
            return self

        def lowered(function: Patches) -> Patches:
            def run(images: Tensor) -> tuple[Tensor, Tensor]:
                with compute.autocast():
                    first, second = function(images)
                return first.float(), second.float()

            return run

        patches = lowered(self.patches) if self.patches else None
        return replace(self, key=identity_of(self.key, "bf16"), look=lowered(self.look), patches=patches)

    def cropped(self, share: float) -> "Extractor":
        """Shown the middle `share` of each side. Its outputs are then its features, at unit length."""

        def look(images: Tensor) -> tuple[Tensor, Tensor]:
            return (unit := F.normalize(self.look(centre_crop(images, share))[1])), unit

        whole = self.patches
        patches = (lambda images: whole(centre_crop(images, share))) if whole else None
        return replace(self, key=identity_of(self.key, share), look=look, patches=patches)

    def features(self, images: ImageSet, store: Store, compute: Compute) -> Tensor:
        """Returns a row for each image. An image that this extractor has met before is not looked at again."""
        keys = [(images.size, digest) for digest in images.digests.tolist()]

        def extract() -> Tensor:
            new = {key: position for position, key in enumerate(keys) if key not in self._known}
            if new:
                unknown = images.subset(np.array(list(new.values())))
                self._known.update(zip(new, self._look_at(unknown, compute).numpy(), strict=True))
            return torch.from_numpy(np.stack([self._known[key] for key in keys]))

        artefact = replace(store, scope="").artefact("features", self.key, images.fingerprint, compute.device.type)
        features = artefact.get(extract)
        # A resumed run must know the same images as one that was never stopped.
        for key, row in zip(keys, features.numpy(), strict=True):
            if key not in self._known:
                self._known[key] = row.copy()
        return features

    @torch.no_grad()
    def _look_at(self, images: ImageSet, compute: Compute) -> Tensor:
        switches.reset()  # A plug-in's attack may have just run.
        rows = compute.rows_per_batch(max(self.size, images.size))
        parts = []
        with progress(f"Features by {self.name}", len(images), shown=len(images) >= FEWEST_WITH_PROGRESS) as advance:
            for batch in images.batches(rows, compute.device):
                parts.append(self.look(batch)[1].cpu())
                advance(len(batch))
        features = torch.cat(parts)
        require_finite(features, self.name)
        return features
