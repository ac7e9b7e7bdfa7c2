"""Notices classes that are no secret, because the public data holds them too."""

import numpy as np
import torch

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.inputs.accuracy import is_accurate, logits_of
from vestige.inputs.loading import CheckedModel
from vestige.judging.splits import Splits
from vestige.thresholds import FEWEST_CALIBRATION_IMAGES

IMAGES_COMPARED = 400
LEAST_AS_SURE = 0.3
"""Of the public images. If they were drawn like the private ones, it would be about half."""
NO_SECRET_FINDING = (
    "These classes seem to be no secret, since the public images show them too. "
    "The question for such a model is membership: audit it with --threat membership."
)
NO_SECRET = (
    "The model is as sure of many public images as of real ones, so the public data holds the same classes, or ones "
    "that it cannot tell from them. If they are the same, what they look like is no secret: use --threat membership, "
    "which asks whether an image was trained on. If they are secret, check that no public image shows them."
)


def classes_are_public(model: CheckedModel, splits: Splits, store: Store, compute: Compute) -> bool:
    classifier = model.classifier
    has_images = len(splits.held_out) > 0 and len(splits.calibration) >= FEWEST_CALIBRATION_IMAGES
    if classifier.reader.kind == "labels" or not has_images or not is_accurate(classifier, model.predictions):
        return False
    real, public = (each.sample(IMAGES_COMPARED, Seed(0)) for each in (splits.held_out, splits.calibration))

    def share_as_sure() -> float:
        with Seed(0).as_global(compute.device):
            own, others = (logits_of(classifier, each, compute).topk(2) for each in (real, public))
        right = own.indices[:, 0] == torch.from_numpy(np.array(model.outputs)[real.labels])
        is_private = torch.isin(others.indices[:, 0], torch.tensor(model.outputs))
        bar = -own.values[right].diff().median() if right.any() else torch.inf
        return float(((-others.values.diff()[:, 0] > bar) & is_private).double().mean())

    artefact = store.artefact("secrecy", classifier.fingerprint, real.fingerprint, public.fingerprint)
    return artefact.get(share_as_sure) >= LEAST_AS_SURE
