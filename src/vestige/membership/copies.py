"""Finds the test images that are copies of training images, exactly or after a slight change."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.data.images import ImageSet
from vestige.ops.views import conform, shrunk
from vestige.thresholds import NEAR_COPY_RATIO

THUMBNAIL_SIDE = 8
NEIGHBOURS = 10
BATCH = 64


def exact_copies(every: ImageSet) -> tuple[np.ndarray, dict[int, int]]:
    """Returns the row of each distinct image in the order of their content, and each test copy's training row."""
    order = np.lexsort((every.is_test, every.digests))
    _, first, which = np.unique(every.digests[order], return_index=True, return_inverse=True)
    originals = order[first][which]
    is_copy = every.is_test[order] & ~every.is_test[originals]
    return order[first], dict(zip(order[is_copy].tolist(), originals[is_copy].tolist(), strict=True))


def near_copies(test: ImageSet, training: ImageSet) -> dict[int, int]:
    """Returns the training row of each test row that is far nearer to it than to any but a few others.

    The measure is relative, because X-rays or digits are all more alike than two photos are.
    """
    if not len(test) or len(training) < NEIGHBOURS:
        return {}
    straight = torch.cat([_thumbnails(batch) for batch in test.batches(BATCH)])
    mirrored = torch.cat([_thumbnails(batch.flip(3)) for batch in test.batches(BATCH)])
    nearest = torch.full((len(test), NEIGHBOURS), torch.inf)
    closest = torch.zeros(len(test), dtype=torch.long)
    for number, batch in enumerate(training.batches(BATCH)):
        thumbnails = _thumbnails(batch)
        distances = torch.minimum(torch.cdist(straight, thumbnails), torch.cdist(mirrored, thumbnails))
        least, place = distances.min(1)
        closest = torch.where(least < nearest[:, 0], number * BATCH + place, closest)
        nearest = torch.cat([nearest, distances], 1).topk(NEIGHBOURS, largest=False).values
    is_copy = (nearest[:, 0] < NEAR_COPY_RATIO * nearest[:, -1]).numpy()
    return dict(zip(test.rows[is_copy].tolist(), training.rows[closest.numpy()[is_copy]].tolist(), strict=True))


def _thumbnails(images: Tensor) -> Tensor:
    """Returns a vector for each image that compression, noise, lighting and a small shift hardly change."""
    small = conform(images, shrunk((images.shape[2], images.shape[3]), THUMBNAIL_SIDE), images.shape[1]).flatten(1)
    return F.normalize(small - small.mean(1, keepdim=True))
