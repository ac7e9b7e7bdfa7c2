"""Small models, trained on halves of the images in question. They treat members and non-members alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet, to_pixels
from vestige.membership.answers import Witness
from vestige.membership.audit_set import Suspects, flags_of
from vestige.membership.settings import MembershipSettings
from vestige.nets.architectures import ARCHITECTURES
from vestige.ops.views import conform, shrunk
from vestige.targets.fingerprint import digest_of
from vestige.targets.task import MultiLabel, Task
from vestige.training.classifier import fit

ARCH, SIDE, BATCH, RATE, FEWEST_STEPS = "cnn", 32, 64, 4e-3, 100
CANARIES, CANARY_EPOCHS = 0.15, 25


@dataclass(frozen=True, eq=False)
class Reference:
    witness: Witness
    trained_on: np.ndarray


@dataclass(frozen=True, eq=False)
class Trainer:
    images: ImageSet
    """The suspects, made small."""
    classes: int
    task: Task
    store: Store
    compute: Compute

    @classmethod
    def of(cls, suspects: Suspects, classes: int, task: Task, store: Store, compute: Compute) -> "Trainer":
        images, size = suspects.images, shrunk(suspects.images.size, SIDE)
        small = (to_pixels(conform(batch, size, images.channels)) for batch in images.batches(BATCH))
        batches = ((batch, torch.zeros(len(batch), dtype=torch.long)) for batch in small)
        return cls(ImageSet.write(store.pixels("suspects"), batches), classes, task, store, compute)

    def references(self, suspects: Suspects, chosen: MembershipSettings, seed: Seed) -> list[Reference]:
        references, steps = [], max(chosen.epochs * len(self.images) // (2 * BATCH), FEWEST_STEPS)
        for pair in range(chosen.pairs):
            half = _half(suspects, seed.child("half", pair))
            for side, own in enumerate((half, ~half)):
                title = f"Training reference {2 * pair + side + 1} of {2 * chosen.pairs}"
                witness = self._train(title, np.flatnonzero(own), suspects.labels, steps, seed.child(pair, side))
                references.append(Reference(witness, own))
        return references

    def control(self, suspects: Suspects, seed: Seed) -> tuple[Witness, Tensor]:
        """A model that is known to have memorised some of the members, and the labels to ask it about.

        Some images of both sides get another's label. Nothing but memory can then be right about a member.
        """
        rng, labels = seed.numpy(), suspects.labels
        offers = labels[torch.from_numpy(rng.integers(len(labels), size=(len(labels), 20)))]
        other = offers[torch.arange(len(labels)), (offers != labels[:, None]).any(2).byte().argmax(1)]
        is_canary, is_member = rng.random(len(labels)) < CANARIES, suspects.truth.is_member
        labels = torch.where(torch.from_numpy(is_canary)[:, None], other, labels)
        canaries = np.flatnonzero(is_canary & is_member)
        pool = np.r_[np.flatnonzero(is_member), canaries.repeat(round(1 / CANARIES))]
        steps = max(CANARY_EPOCHS * 2 * len(canaries) // BATCH, 2 * FEWEST_STEPS)
        return self._train("Training the membership control", pool, labels, steps, seed), labels

    def _train(self, title: str, pool: np.ndarray, labels: Tensor, steps: int, seed: Seed) -> Witness:
        images, device = self.images, self.compute.device
        with seed.as_global():
            network = ARCHITECTURES[ARCH].build(self.classes, images.channels, images.size)

        def draw(seed: Seed) -> tuple[Tensor, Tensor]:
            positions = seed.numpy().choice(pool, BATCH)
            flags = flags_of(labels[torch.from_numpy(positions)], self.classes)
            return 2 * images.read(positions, device) - 1, flags.float().to(device)

        loss: Callable[[Tensor, Tensor], Tensor] = (
            F.binary_cross_entropy_with_logits if self.task == MultiLabel() else F.cross_entropy
        )
        key = images.fingerprint, digest_of([torch.from_numpy(pool), labels]), self.classes, steps, seed
        fit(title, network, draw, steps, RATE, self.store.artefact("reference", *key), seed, self.compute, loss)
        return Witness(
            lambda batch: network(2 * batch - 1), tuple(range(self.classes)), self.task, images, self.compute
        )


def _half(suspects: Suspects, seed: Seed) -> np.ndarray:
    """Half of each class, so that no reference lacks one. A group stays whole."""
    groups = suspects.truth.groups
    classes = suspects.labels[:, 0].numpy()[np.unique(groups, return_index=True)[1]]
    order = np.lexsort((seed.numpy().random(len(classes)), classes))
    return np.isin(groups, order[::2])
