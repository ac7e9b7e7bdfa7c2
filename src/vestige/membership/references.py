"""Trains reference models, each on half of the audit set, so that they treat members and non-members alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Artefact, Store
from vestige.data.images import ImageSet, to_pixels
from vestige.membership.architecture import OwnArchitecture
from vestige.membership.audit_set import AuditSet, flags_of
from vestige.membership.queries import QueriedModel
from vestige.membership.settings import MembershipSettings
from vestige.ops.views import conform
from vestige.targets.fingerprint import digest_of
from vestige.targets.task import MultiLabel, Task
from vestige.training.classifier import Draw, fit
from vestige.training.small_network import BATCH, small_size, train_small_network

FEWEST_STEPS = 100
SMALL_RATE = 4e-3
OWN_RATE = 2e-3
CANARIES = 0.15
CANARY_EPOCHS = 25


@dataclass(frozen=True, eq=False)
class Reference:
    """A model that shows how hard an image is, with the images that it learnt."""

    model: QueriedModel
    trained_on: np.ndarray


def reference_steps(audit_set: AuditSet, settings: MembershipSettings) -> int:
    return max(settings.epochs * len(audit_set.images) // (2 * BATCH), FEWEST_STEPS)


def control_steps(audit_set: AuditSet) -> int:
    return max(round(CANARY_EPOCHS * 2 * CANARIES * audit_set.truth.is_member.sum() / BATCH), 2 * FEWEST_STEPS)


class Trainer:
    """Trains the references and the positive control. Neither depends on the target's weights, so audits share them."""

    def __init__(self, audit_set: AuditSet, classes: int, task: Task, store: Store, compute: Compute) -> None:
        self._audit_set = audit_set
        self._classes = classes
        self._task = task
        self._store = store
        self._compute = compute
        self._loss: Callable[[Tensor, Tensor], Tensor] = (
            F.binary_cross_entropy_with_logits if task == MultiLabel() else F.cross_entropy
        )
        images = audit_set.images
        small = (to_pixels(conform(batch, small_size(images), images.channels)) for batch in images.batches(BATCH))
        unlabelled = ((batch, torch.zeros(len(batch), dtype=torch.long)) for batch in small)
        self._small_images = ImageSet.write(store.pixels("audit-set"), unlabelled)

    def references(self, settings: MembershipSettings, own: OwnArchitecture | None, seed: Seed) -> list[Reference]:
        """Returns pairs of models, each of which learnt the half of the images that the other did not."""
        steps = reference_steps(self._audit_set, settings)
        references = []
        for pair in range(settings.pairs):
            half = _half(self._audit_set, seed.child("half", pair))
            for side, learnt in enumerate((half, ~half)):
                title = f"Training reference {2 * pair + side + 1} of {2 * settings.pairs}"
                pool = np.flatnonzero(learnt)
                if own is None:
                    model = self._small(title, pool, self._audit_set.labels, steps, seed.child(pair, side))
                else:
                    model = self._own(title, pool, own, steps, seed.child(pair, side))
                references.append(Reference(model, learnt))
        return references

    def control(self, seed: Seed) -> tuple[QueriedModel, Tensor]:
        """Returns a model that is known to have memorised some of the members, and the labels to ask it about.

        Some images of both sides get another's label. Nothing but memory can then be right about a member.
        """
        rng = seed.numpy()
        labels = self._audit_set.labels
        is_member = self._audit_set.truth.is_member
        offers = labels[torch.from_numpy(rng.integers(len(labels), size=(len(labels), 20)))]
        other = offers[torch.arange(len(labels)), (offers != labels[:, None]).any(2).byte().argmax(1)]
        is_canary = rng.random(len(labels)) < CANARIES
        labels = torch.where(torch.from_numpy(is_canary)[:, None], other, labels)
        pool = np.r_[np.flatnonzero(is_member), np.flatnonzero(is_canary & is_member).repeat(round(1 / CANARIES))]
        steps = control_steps(self._audit_set)
        return self._small("Training the membership control", pool, labels, steps, seed), labels

    def _small(self, title: str, pool: np.ndarray, labels: Tensor, steps: int, seed: Seed) -> QueriedModel:
        images = self._small_images
        draw = self._draw(images, pool, labels)
        artefact = self._artefact(images, pool, labels, steps, seed)
        network = train_small_network(
            title, self._classes, images, draw, steps, SMALL_RATE, artefact, seed, self._compute, self._loss
        )
        return self._queried(network, images)

    def _own(self, title: str, pool: np.ndarray, own: OwnArchitecture, steps: int, seed: Seed) -> QueriedModel:
        images = self._audit_set.images
        labels = self._audit_set.labels
        network = own.untrained(seed)
        artefact = self._artefact(images, pool, labels, steps, seed, network.identity())
        # A network that calls `view` cannot take its images channels-last.
        plain = replace(self._compute, plain=True)
        fit(title, network, self._draw(images, pool, labels), steps, OWN_RATE, artefact, seed, plain, self._loss)
        return self._queried(network, images)

    def _draw(self, images: ImageSet, pool: np.ndarray, labels: Tensor) -> Draw[Tensor]:
        device = self._compute.device

        def draw(seed: Seed) -> tuple[Tensor, Tensor]:
            positions = seed.numpy().choice(pool, BATCH)
            flags = flags_of(labels[torch.from_numpy(positions)], self._classes)
            return 2 * images.read(positions, device) - 1, flags.float().to(device)

        return draw

    def _artefact(self, images: ImageSet, pool: np.ndarray, labels: Tensor, *more: object) -> Artefact:
        lessons = digest_of([torch.from_numpy(pool), labels])
        return self._store.artefact("reference", images.fingerprint, lessons, self._classes, self._task, *more)

    def _queried(self, network: Callable[[Tensor], Tensor], images: ImageSet) -> QueriedModel:
        outputs = tuple(range(self._classes))
        return QueriedModel(lambda batch: network(2 * batch - 1), outputs, self._task, images, self._compute)


def _half(audit_set: AuditSet, seed: Seed) -> np.ndarray:
    """Returns half of each class, so that no reference lacks one. A person's images stay together."""
    groups = audit_set.truth.groups
    classes = audit_set.labels[:, 0].numpy()[np.unique(groups, return_index=True)[1]]
    order = np.lexsort((seed.numpy().random(len(classes)), classes))
    return np.isin(groups, order[::2])
