"""Measures a candidate cheaply, before an audit is paid for."""

import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor

from vestige.core.rng import Seed
from vestige.data.images import ImageSet
from vestige.hardening.original import Original
from vestige.serving.module import Served, ServedLogits
from vestige.targets.classifier import require_finite


def accuracy_of(served: Served, original: Original) -> float:
    """Returns the share of the test images that are given their class. "Unknown" counts as wrong."""
    images = original.test_images
    task = served.undefended.task
    named = task.named(task.log_probabilities(_served_logits(served, images, original)))
    return float(named[torch.arange(len(images)), _expected(served, images, original)].double().mean())


def confidences_of(served: Served, original: Original) -> list[float]:
    """Returns the highest probability of each test image that is given its class, lowest first."""
    images = original.test_images
    task = served.undefended.task
    log_probabilities = task.log_probabilities(_served_logits(served, images, original))
    is_right = task.named(log_probabilities)[torch.arange(len(images)), _expected(served, images, original)]
    return sorted(log_probabilities[is_right].amax(1).exp().tolist())


def loss_auc_of(served: Served, original: Original) -> float:
    """Returns how well the loss alone tells training images from test ones. An audit's attacks do at least as well."""
    images = original.inputs.targets[0].predictions.images
    logits = _served_logits(served, images, original)
    flags = F.one_hot(_expected(served, images, original), logits.shape[1]).bool()
    ranks = stats.rankdata(served.undefended.task.log_odds(logits, flags).numpy()) / len(images)
    return float(0.5 + ranks[~images.is_test].mean() - ranks[images.is_test].mean())


def _served_logits(served: Served, images: ImageSet, original: Original) -> Tensor:
    with Seed(0).as_global(original.compute.device):
        logits = torch.cat([ServedLogits(served)(batch).cpu() for batch in original.compute.batches(images)])
    require_finite(logits, served.undefended.name)
    return logits


def _expected(served: Served, images: ImageSet, original: Original) -> Tensor:
    return original.outputs_in(served.undefended)[images.labels]
