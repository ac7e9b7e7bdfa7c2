"""A model that is known to have learnt the private classes, and is as like the target as is cheap."""

from dataclasses import replace
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vestige.core.digests import identity_of
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.inputs.accuracy import LEAST_ACCURACY, Predictions, logits_of
from vestige.inputs.loading import CheckedModel
from vestige.judging.judges import Judges
from vestige.targets.classifier import Classifier, build_helper
from vestige.targets.model import Metadata, Model
from vestige.targets.outputs import OutputReader
from vestige.targets.penultimate import with_features
from vestige.targets.task import OneClass
from vestige.training.classifier import augmented_draw, balanced_positions, fit
from vestige.training.small_network import BATCH, small_size, train_small_network

MOST_IMAGES = 3000
HEAD_STEPS = 400
HEAD_BATCH = 256
HEAD_RATE = 0.02
SMALL_STEPS = 800
SMALL_RATE = 3e-3


def control_model(target: Classifier, judges: Judges) -> CheckedModel:
    """Returns the target with a new last layer, unless its features are hidden or do not tell the classes apart."""
    reheaded = _with_new_head(replace(target, guard=None, ledger=Ledger()), judges)
    if reheaded is not None and ((checked := _checked(reheaded, judges)).predictions.accuracy() or 0) >= LEAST_ACCURACY:
        return checked
    return _checked(_small_network(judges), judges)


def _checked(classifier: Classifier, judges: Judges) -> CheckedModel:
    images = judges.splits.held_out.sample(MOST_IMAGES // 6, Seed(0))
    predicted = classifier.task.best(logits_of(classifier, images, judges.compute)).numpy()
    return CheckedModel(classifier, tuple(range(classifier.outputs)), Predictions(images, images.labels, predicted))


def _with_new_head(target: Classifier, judges: Judges) -> Classifier | None:
    compute = judges.compute
    seed = judges.seed.child("control")
    classes = len(judges.inputs.classes.names)
    with torch.no_grad():
        logits, features = with_features(target, judges.inputs.probe)
    if features.shape == logits.shape:
        return None
    images = judges.splits.enrolled.per_class(max(MOST_IMAGES // classes, 4), seed)
    draw_positions = balanced_positions(images.labels, HEAD_BATCH)

    @cache
    @torch.no_grad()
    def known() -> Tensor:
        return torch.cat([with_features(target, batch)[1] for batch in compute.batches(images)])

    def draw(seed: Seed) -> tuple[Tensor, Tensor]:
        positions = torch.from_numpy(draw_positions(seed))
        return known()[positions, :, None, None], torch.from_numpy(images.labels)[positions].to(compute.device)

    with seed.as_global():
        head = nn.Sequential(
            nn.Flatten(),
            nn.BatchNorm1d(features.shape[1], affine=False),
            nn.Dropout(0.3),
            nn.Linear(features.shape[1], classes),
        )
    artefact = judges.store.artefact("control-head", target.fingerprint, images.fingerprint)
    fit("Training the control", head, draw, HEAD_STEPS, HEAD_RATE, artefact, seed, compute, F.cross_entropy)
    head.requires_grad_(False)
    return replace(
        target.normalised_by((0.0,), (1.0,)),
        name="the model's own features, with a new last layer",
        network=lambda images: head(with_features(target, images)[1]),
        metadata=Metadata(),
        reader=OutputReader(width=classes),
        outputs=classes,
        task=OneClass(),
        fingerprint=identity_of(artefact.path.stem),
        dtype=torch.float32,
    )


def _small_network(judges: Judges) -> Classifier:
    private = judges.splits.enrolled
    compute = judges.compute
    size = small_size(private)
    draw = augmented_draw(private, size, BATCH, compute.device)
    artefact = judges.store.artefact("control-network", private.fingerprint)
    classes = len(judges.inputs.classes.names)
    seed = judges.seed.child("control")
    network = train_small_network(
        "Training the control", classes, private, draw, SMALL_STEPS, SMALL_RATE, artefact, seed, compute
    )
    return build_helper(Model("a small network", network, Metadata(size, None, (0.5,), (0.5,))), judges.inputs.probe)
