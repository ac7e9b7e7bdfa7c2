"""The fastest copy of a classifier that still gives its answers."""

import itertools
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vestige.core.compute import Compute, is_out_of_memory
from vestige.core.rng import Seed
from vestige.ops.freezing import fold_batch_norm, frozen_copy
from vestige.targets.classifier import Classifier

LOGIT_TOLERANCE = 0.05
LEAST_GRADIENT_COSINE = 0.8


def tune(classifier: Classifier, sample: Tensor, compute: Compute) -> Classifier:
    """Tries the model in bf16, in channels-last and with its batch norm folded. It may break under any of them."""
    if compute.plain or not isinstance(classifier.network, nn.Module):
        return classifier
    if classifier.guard is not None:
        return replace(tune(replace(classifier, guard=None), sample, compute), guard=classifier.guard)
    # A model that draws noise must draw the same in each trial.
    same_noise = partial(Seed(0).as_global, compute.device)
    with same_noise():
        with torch.no_grad():
            logits = classifier(sample)
        gradient = classifier.gradient(sample)
    dtypes = dict.fromkeys((compute.dtype, torch.float32))
    layouts = torch.channels_last, torch.contiguous_format
    for dtype, layout, fold in itertools.product(dtypes, layouts, (True, False)):
        try:
            network = frozen_copy(classifier.network, compute.device)
            network = fold_batch_norm(network) if fold else network
            network = network.to(dtype=dtype, memory_format=layout)  # type: ignore[call-overload]
            candidate = replace(classifier, network=network, dtype=dtype, layout=layout)
            with same_noise():
                if _agrees(candidate, sample, logits, gradient):
                    return candidate
        except Exception as error:  # This copy does not work, and the next is plainer.
            if is_out_of_memory(error):
                raise
    return classifier


def _agrees(candidate: Classifier, sample: Tensor, logits: Tensor, gradient: Tensor | None) -> bool:
    with torch.no_grad():
        error = candidate(sample) - logits
    # Against the spread over both classes and images: an offset must not hide lost digits.
    centred = logits - logits.mean(1, keepdim=True)
    spread = (centred - centred.mean(0)).norm()
    if not (error - error.mean(1, keepdim=True)).norm() <= LOGIT_TOLERANCE * spread:
        return False
    if gradient is None:
        return True
    own = candidate.gradient(sample)
    if own is None:
        return False
    return bool(F.cosine_similarity(own.flatten(), gradient.flatten(), 0, 1e-30) >= LEAST_GRADIENT_COSINE)
