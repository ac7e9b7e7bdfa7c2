"""What the clauses share."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

import numpy as np
import torch

from vestige.core import files
from vestige.data.digits import read_digits
from vestige.data.images import ImageSet


class Breach(AssertionError):
    """A clause of the contract is not kept."""


def require(kept: bool, breach: str) -> None:
    if not kept:
        raise Breach(breach)


@cache
def few_digits() -> tuple[np.ndarray, np.ndarray]:
    """Twenty of each, with their labels."""
    images, labels = read_digits()
    return images[::25], labels[::25]


def digits(folder: Path, which: Collection[int]) -> ImageSet:
    images, labels = few_digits()
    pixels = torch.from_numpy(images[np.isin(labels, list(which)), None])
    return ImageSet.write(
        files.scratch_folder(folder) / "digits.pixels", [(pixels, torch.zeros(len(pixels)).long())]
    ).in_canonical_order()
