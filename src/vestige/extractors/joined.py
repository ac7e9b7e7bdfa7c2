"""Two extractors as one, with their features side by side."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.digests import identity_of
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.extractors.base import Extractor


@dataclass(frozen=True)
class Joined(Extractor):
    parts: tuple[Extractor, ...] = ()

    @classmethod
    def of(cls, *parts: Extractor) -> "Joined":
        def look(images: Tensor) -> tuple[Tensor, Tensor]:
            return (features := torch.cat([part.look(images)[1] for part in parts], 1)), features

        name, key = " with ".join(part.name for part in parts), identity_of(*(part.key for part in parts))
        return cls(name, key, look, max(part.size for part in parts), parts=parts)

    def features(self, images: ImageSet, store: Store, compute: Compute) -> Tensor:
        """From each part's own, which other work has often stored."""
        return torch.cat([part.features(images, store, compute) for part in self.parts], 1)
