"""The blind control: how well members can be told from non-members without the model."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.rng import Seed
from vestige.membership.audit_set import AuditSet

FOLDS = 5
RIDGE = 0.1


def blind_scores(audit_set: AuditSet, difficulty: Tensor, seed: Seed) -> np.ndarray:
    """Returns a cross-validated regression on each image's look, and on how hard the references find it."""
    looks = torch.cat([_look(batch) for batch in audit_set.images.batches(64)])
    features = torch.cat([looks, difficulty[:, None], difficulty.sigmoid()[:, None]], 1).double().numpy()
    features = (features - features.mean(0)) / (features.std(0) + 1e-9)
    truth = audit_set.truth
    scores = np.zeros(len(features))
    folds = (seed.numpy().permutation(truth.groups.max() + 1) % FOLDS)[truth.groups]
    sides = np.where(truth.is_member, 1.0, -1.0)
    for fold in range(FOLDS):
        weights = truth.weights * (folds != fold)
        for side in (truth.is_member, ~truth.is_member):
            weights[side] /= 2 * max(weights[side].sum(), 1e-30)
        weighted = features.T * weights
        fitted = np.linalg.solve(weighted @ features + RIDGE * np.eye(features.shape[1]), weighted @ sides)
        scores[folds == fold] = features[folds == fold] @ fitted
    return scores


def _look(images: Tensor) -> Tensor:
    """Returns layout, colour, contrast, and the fine detail that tells cameras and compression apart."""
    detail = [images.diff(order, dim=axis).abs().mean((2, 3)) for order in (1, 2) for axis in (2, 3)]
    spread = [
        images.std((2, 3)),
        images.amin((2, 3)),
        images.amax((2, 3)),
        images.var(1, correction=0).mean((1, 2))[:, None],
    ]
    return torch.cat(
        [F.adaptive_avg_pool2d(images, 3).flatten(1), *((each + 1e-3).log() for each in detail), *spread], 1
    )
