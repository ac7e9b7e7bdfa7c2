"""A small CNN that trains in seconds, for controls and reference models."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Artefact
from vestige.data.images import ImageSet
from vestige.nets.small_cnns import cnn
from vestige.ops.views import shrunk
from vestige.training.classifier import Draw, fit

SIDE = 32
BATCH = 64


def small_size(images: ImageSet) -> tuple[int, int]:
    """Returns the size at which the network takes these images."""
    return shrunk(images.size, SIDE)


def train_small_network(
    title: str,
    classes: int,
    images: ImageSet,
    draw: Draw[Tensor],
    steps: int,
    rate: float,
    artefact: Artefact,
    seed: Seed,
    compute: Compute,
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
) -> nn.Module:
    """Returns the network, trained or loaded. `draw` gives batches of `images` at their `small_size`, from -1 to 1."""
    with seed.as_global():
        network = cnn(classes, images.channels, small_size(images))
    fit(title, network, draw, steps, rate, artefact, seed, compute, loss)
    return network
