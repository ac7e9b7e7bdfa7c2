"""Decoded images on disk, read a batch at a time."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vestige.core import files
from vestige.core.rng import Seed
from vestige.errors import InputError


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Some rows of a file of raw uint8 images. Memory use does not grow with the pixels on disk."""

    file: Path
    size: tuple[int, int]
    channels: int
    rows: np.ndarray
    """Each image's position in the file, which is also its position in its source."""
    digests: np.ndarray
    labels: np.ndarray
    is_test: np.ndarray

    @classmethod
    def write(cls, file: Path, batches: Iterable[tuple[Tensor, Tensor]]) -> "ImageSet":
        """Writes batches of uint8 NCHW pixels, each with its labels, to a scratch file."""
        digests, labels = [], []
        with files.open_scratch(file) as output:
            for pixels, batch_labels in batches:
                for image in pixels.permute(0, 2, 3, 1).numpy():
                    output.write(content := image.tobytes())
                    digests.append(digest_of(content))
                labels += batch_labels.tolist()
        _, channels, height, width = pixels.shape
        rows, is_test = np.arange(len(labels)), np.zeros(len(labels), bool)
        return cls(file, (height, width), channels, rows, np.array(digests), np.array(labels), is_test)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def fingerprint(self) -> str:
        content = self.digests.tobytes() + self.labels.tobytes() + self.is_test.tobytes()
        return hashlib.sha256(content + repr((self.size, self.channels)).encode()).hexdigest()

    def subset(self, which: np.ndarray) -> "ImageSet":
        return replace(
            self,
            rows=self.rows[which],
            digests=self.digests[which],
            labels=self.labels[which],
            is_test=self.is_test[which],
        )

    def with_labels(self, labels: np.ndarray) -> "ImageSet":
        return replace(self, labels=labels.astype(np.int64))

    def in_canonical_order(self) -> "ImageSet":
        """Sorted by content, so that file names and containers cannot change a result."""
        return self.subset(np.lexsort((self.is_test, self.digests, self.labels)))

    def sample(self, count: int, seed: Seed) -> "ImageSet":
        """At most `count` of the images, in their order."""
        return self.subset(np.sort(seed.numpy().permutation(len(self))[:count]))

    def per_class(self, count: int, seed: Seed) -> "ImageSet":
        """At most `count` of each class, in their order."""
        shuffled = seed.numpy().permutation(len(self))
        by_class = shuffled[np.argsort(self.labels[shuffled], kind="stable")]
        place = np.arange(len(self)) - np.searchsorted(self.labels[by_class], self.labels[by_class])
        return self.subset(np.sort(by_class[place < count]))

    def pixels(self, positions: np.ndarray) -> Tensor:
        """uint8, NCHW."""
        batch = np.empty((len(positions), *self.size, self.channels), np.uint8)
        with self.file.open("rb", buffering=0) as file:
            for image, row in zip(batch, self.rows[positions].tolist(), strict=True):
                file.seek(row * image.nbytes)
                if file.readinto(image.data) != image.nbytes:
                    raise InputError(f"{self.file} was cut short while in use. Run the same command again.")
        return torch.from_numpy(batch).permute(0, 3, 1, 2)

    def read(self, positions: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        """0-1, NCHW."""
        return self.pixels(positions).to(device) / 255

    def batches(self, rows: int, device: torch.device | str = "cpu") -> Iterator[Tensor]:
        for start in range(0, len(self), rows):
            yield self.read(np.arange(start, min(start + rows, len(self))), device)


def digest_of(pixels: bytes) -> int:
    return int.from_bytes(hashlib.sha256(pixels).digest()[:8], "big", signed=True)


def to_pixels(images: Tensor) -> Tensor:
    """0-1 images as the uint8 that is delivered, and therefore judged."""
    return (images.detach().float().nan_to_num().clamp(0, 1) * 255).round().to("cpu", torch.uint8)


def as_png(pixels: Tensor) -> bytes:
    """Encodes one uint8 image, CHW."""
    content = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()).save(content, "png")
    return content.getvalue()
