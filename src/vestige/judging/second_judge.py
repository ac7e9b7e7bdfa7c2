"""A second opinion, from a network of another design, loss, input size and seed than the judge."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.nets.small_cnns import pooled_cnn
from vestige.ops.views import conform, shrunk
from vestige.training.classifier import augmented_draw, fit

BATCH, RATE, LARGEST_SIDE = 64, 3e-3, 32
STAGES = [[24], [48], [96]]

Opinion = Callable[[ImageSet], np.ndarray]
"""Whether each image is named as its label."""


def train_second_judge(steps: int, private: ImageSet, store: Store, seed: Seed, compute: Compute) -> Opinion:
    """It sees fewer pixels than the judge, so a fine pattern that fools one is lost on the other."""
    size = shrunk(private.size, LARGEST_SIDE)
    with seed.child("weights").as_global():
        network = pooled_cnn(int(private.labels.max()) + 1, private.channels, size, STAGES, 256)

    draw = augmented_draw(private, size, BATCH, compute.device)
    artefact = store.artefact("second-judge", steps, private.fingerprint)
    fit("Training a second judge", network, draw, steps, RATE, artefact, seed, compute, F.cross_entropy)

    @torch.no_grad()
    def opinion(images: ImageSet) -> np.ndarray:
        inputs = (2 * conform(batch, size, private.channels) - 1 for batch in compute.batches(images))
        return torch.cat([network(batch).argmax(1) for batch in inputs]).cpu().numpy() == images.labels

    return opinion
