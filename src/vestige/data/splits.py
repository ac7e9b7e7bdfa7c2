"""Images withheld from training."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from vestige.core.rng import Seed
from vestige.data.images import ImageSet

TEST_SHARE = 0.1
TrainingSplit = Literal["given", "by-image", "by-class"]
"""How a model's test images were chosen: by the data, each by its pixels, or by `hold_out`."""


def hold_out(images: ImageSet, share: float, fewest: int, seed: Seed) -> tuple[ImageSet, ImageSet]:
    """Splits each class into images to train on and images withheld.

    A class's own test rows are withheld where it has any. Otherwise `share` of it is, and at least
    `fewest` images, up to half. An image with an exact copy is never withheld.
    """
    _, inverse, copies = np.unique(images.digests, return_inverse=True, return_counts=True)
    unique = copies[inverse] == 1
    withheld = np.zeros(len(images), bool)
    shuffled = seed.numpy().permutation(len(images))
    by_class = shuffled[np.argsort(images.labels[shuffled], kind="stable")]
    for members in np.split(by_class, np.flatnonzero(np.diff(images.labels[by_class])) + 1):
        candidates = members[unique[members]]
        if 0 < images.is_test[members].sum() < len(members):
            withheld[candidates[images.is_test[candidates]]] = True
        else:
            count = min(max(fewest, round(share * len(members))), len(members) // 2)
            withheld[candidates[:count]] = True
    return images.subset(~withheld), images.subset(withheld)


def withheld_in_training(images: ImageSet, split: TrainingSplit, seed: int, spare_classes: bool = True) -> np.ndarray:
    """Which of `images`, in canonical order, a model does not train on.

    "by-image" goes by an image's own pixels, so that adding or removing one moves no other. The one exception is
    `spare_classes`: a class so small that chance withheld all of it is then trained on.
    """
    own = Seed(seed).child("train")
    if split == "given":
        return images.is_test
    if split == "by-class":
        return np.isin(images.rows, hold_out(images, TEST_SHARE, 1, own)[1].rows)
    withheld = np.array([own.child(digest).value for digest in images.digests.tolist()]) % 1000 < 1000 * TEST_SHARE
    return withheld & np.isin(images.labels, images.labels[~withheld]) if spare_classes else withheld


@dataclass(frozen=True)
class RecordedSplit:
    """As a model folder has it."""

    split: TrainingSplit
    seed: int
    images: int
    test_images: int

    def marked_in(self, images: ImageSet) -> ImageSet:
        """With the model's own test images marked as such, if these are its data and name none themselves."""
        if images.is_test.any() or len(images) != self.images + self.test_images:
            return images
        withheld = withheld_in_training(images, self.split, self.seed)
        return replace(images, is_test=withheld) if withheld.sum() == self.test_images else images
