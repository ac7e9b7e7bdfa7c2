"""The images in question: members, which are private training images, and non-members, which are test images."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vestige.core.rng import Seed
from vestige.data.classes import Classes
from vestige.data.images import ImageSet

MOST_MIXED_GROUPS = 0.1
"""Past this share on both sides, the split was not made by group, and groups are ignored."""


@dataclass(frozen=True, eq=False)
class Truth:
    """What no attack sees. A value per image, or per group."""

    is_member: np.ndarray
    weights: np.ndarray
    """They give the members the non-members' mix of classes, so that a label alone tells nothing."""
    groups: np.ndarray
    """Numbered from 0. An image without one is a group of its own."""

    def count(self, members: bool) -> float:
        """Of the independent trials that one side is worth."""
        totals = np.bincount(self.groups, self.weights * (self.is_member == members))
        return float(totals.sum() ** 2 / max(np.square(totals).sum(), 1e-30))


@dataclass(frozen=True, eq=False)
class Suspects:
    images: ImageSet
    """In the order of their content, with no mark of their side."""
    labels: Tensor
    """A row of classes for each, filled up with -1."""
    truth: Truth
    has_groups: bool
    copies: dict[int, int]
    """By source row: the test images that are also training images, each with its twin. They are left out."""


def choose_suspects(every: ImageSet, classes: Classes, groups: list[str | None], most: int, seed: Seed) -> Suspects:
    """`every` image is in its source's order."""
    labels, order = _padded(classes, len(every)), np.lexsort((every.is_test, every.digests))
    _, first, which = np.unique(every.digests[order], return_index=True, return_inverse=True)
    twins = order[first][which]
    is_copy = every.is_test[order] & ~every.is_test[twins]
    distinct = order[first][seed.numpy().permutation(len(first))]

    kinds = labels[:, 0] + len(classes.names) * np.minimum((labels >= 0).sum(1), 2) + 1
    others = distinct[every.is_test[distinct]][:most]
    wanted = np.bincount(kinds[others], minlength=kinds.max() + 1)
    members = distinct[~every.is_test[distinct] & (wanted[kinds[distinct]] > 0)]
    members = members[np.argsort(kinds[members], kind="stable")]
    place = np.arange(len(members)) - np.searchsorted(kinds[members], kinds[members])
    members = members[np.argsort(place / wanted[kinds[members]], kind="stable")[:most]]
    found = np.bincount(kinds[members], minlength=len(wanted))

    rows = np.r_[members, others[found[kinds[others]] > 0]]
    rows = rows[np.argsort(every.digests[rows])]
    is_member = ~every.is_test[rows]
    weights = np.where(is_member, wanted[kinds[rows]] / np.maximum(found[kinds[rows]], 1), 1.0)
    numbers, has_groups = _numbered([groups[row] for row in rows], is_member)
    return Suspects(
        replace(every.subset(rows), is_test=np.zeros(len(rows), bool)),
        torch.from_numpy(labels[rows]),
        Truth(is_member, weights, numbers),
        has_groups,
        dict(zip(order[is_copy].tolist(), twins[is_copy].tolist(), strict=True)),
    )


def flags_of(labels: Tensor, width: int) -> Tensor:
    return labels.new_zeros(len(labels), width + 1, dtype=torch.bool).scatter_(1, labels + 1, True)[:, 1:]


def _padded(classes: Classes, images: int) -> np.ndarray:
    place = np.arange(len(classes.rows)) - np.searchsorted(classes.rows, classes.rows)
    labels = np.full((images, place.max() + 1), -1)
    labels[classes.rows, place] = classes.labels
    return -np.sort(-labels, axis=1)


def _numbered(groups: list[str | None], is_member: np.ndarray) -> tuple[np.ndarray, bool]:
    known: dict[str | int, int] = {}
    numbers = np.array([known.setdefault(group or i, len(known)) for i, group in enumerate(groups)], int)
    mixed = np.intersect1d(numbers[is_member], numbers[~is_member])
    if not any(groups) or len(mixed) > MOST_MIXED_GROUPS * len(np.unique(numbers[~is_member])):
        return np.arange(len(groups)), False
    return numbers, True
