"""What an extractor is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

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

    @torch.no_grad()
    def features(self, images: ImageSet, store: Store, compute: Compute) -> Tensor:
        def extract() -> Tensor:
            switches.reset()  # A plug-in's attack may have just run.
            rows, parts = compute.rows_per_batch(max(self.size, images.size)), []
            with progress(
                f"Features by {self.name}", len(images), shown=len(images) >= FEWEST_WITH_PROGRESS
            ) as advance:
                for batch in images.batches(rows, compute.device):
                    parts.append(self.look(batch)[1].cpu())
                    advance(len(batch))
            require_finite(features := torch.cat(parts), self.name)
            return features

        return (
            replace(store, scope="")
            .artefact("features", self.key, images.fingerprint, compute.device.type)
            .get(extract)
        )
