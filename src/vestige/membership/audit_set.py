"""Draws the audit set: members, which are private training images, and non-members, which are test images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vestige.core.rng import Seed
from vestige.data.classes import Classes
from vestige.data.images import ImageSet
from vestige.membership.copies import exact_copies, near_copies
from vestige.membership.truth import Truth
from vestige.thresholds import FEWEST_PEOPLE, MOST_SHARED_PEOPLE


@dataclass(frozen=True)
class People:
    """What the data says about whose its images are."""

    in_training: int
    in_test: int
    shared: int
    """Those with images on both sides."""
    ungrouped: float
    """The share of the images that name no person, on the side where it is larger."""

    @property
    def are_kept_apart(self) -> bool:
        return self.shared <= MOST_SHARED_PEOPLE * self.in_test


@dataclass(frozen=True, eq=False)
class AuditSet:
    """The images that the attacks score, and an account of those that were left out."""

    images: ImageSet
    """They are in the order of their content, with no mark of their side."""
    labels: Tensor
    """A row of classes for each image, filled up with -1."""
    truth: Truth
    people: People | None
    copies: dict[int, int]
    """For the source row of each test image that is also a training image, the row of that one."""
    near_copies: dict[int, int]
    training_images: int
    examined: float
    """The share of the training images whose class has both members and non-members here."""
    unexamined: list[str]
    """The classes that have training images, and lack a side here."""
    is_cut_short: bool
    """Whether the data has more test images than were drawn."""

    @property
    def has_people(self) -> bool:
        return self.people is not None and self.people.are_kept_apart


def draw_audit_set(every: ImageSet, classes: Classes, groups: Sequence[str | None], most: int, seed: Seed) -> AuditSet:
    """Draws up to `most` images of each side, by one rule for both. `every` image is in its source's order."""
    labels = _padded(classes, len(every))
    # An image with several labels is of another kind than one with only its first.
    kinds = 1 + labels[:, 0] + len(classes.names) * np.minimum((labels >= 0).sum(1), 2)
    distinct, copies = exact_copies(every)
    training = distinct[~every.is_test[distinct]]
    test = distinct[every.is_test[distinct]]
    mix = np.bincount(kinds[training], minlength=kinds.max() + 1)

    people = _people(groups, training, test)
    persons = _numbered(groups if people and people.are_kept_apart else [None] * len(every), distinct)
    test = test[(mix[kinds[test]] > 0) & ~np.isin(persons[test], persons[training])]
    most_each = max(most // FEWEST_PEOPLE, 1) if max(len(training), len(test)) > most else most
    others = _draw(test, persons, kinds, mix, most, most_each, seed.child("non-members"))
    near = near_copies(every.subset(others), every.subset(training))
    others = others[~np.isin(others, list(near))]
    candidates = training[np.isin(kinds[training], kinds[others])]
    members = _draw(candidates, persons, kinds, mix, most, most_each, seed.child("members"))
    others = others[np.isin(kinds[others], kinds[members])]

    rows = np.r_[members, others]
    rows = rows[np.argsort(every.digests[rows])]
    is_member = ~every.is_test[rows]
    strata = 2 * kinds[rows] + is_member
    weights = mix[kinds[rows]] / np.bincount(strata)[strata]
    on_both_sides = np.r_[-1, np.intersect1d(labels[members], labels[others])]
    is_examined = np.isin(kinds[training], kinds[rows]) & np.isin(labels[training], on_both_sides).all(1)
    return AuditSet(
        images=replace(every.subset(rows), is_test=np.zeros(len(rows), bool)),
        labels=torch.from_numpy(labels[rows]),
        truth=Truth(is_member, weights, np.unique(persons[rows], return_inverse=True)[1]),
        people=people,
        copies=copies,
        near_copies=near,
        training_images=len(training),
        examined=float(is_examined.sum() / max(len(training), 1)),
        unexamined=[classes.names[label] for label in np.setdiff1d(labels[training], on_both_sides)],
        is_cut_short=len(test) > most,
    )


def _draw(
    rows: np.ndarray, persons: np.ndarray, kinds: np.ndarray, mix: np.ndarray, most: int, most_each: int, seed: Seed
) -> np.ndarray:
    """Draws whole people. Each kind gets images as the root of its size, so that a rare class is examined too."""
    rng = seed.numpy()
    rows = rng.permutation(rows)
    rows = rows[_total_before(persons[rows], np.ones(len(rows), int)) < most_each]
    names, first, sizes = np.unique(persons[rows], return_index=True, return_counts=True)
    shuffled = rng.permutation(len(names))
    kind = kinds[rows[first[shuffled]]]
    turns = _total_before(kind, sizes[shuffled]) / np.sqrt(mix[kind])
    order = shuffled[np.argsort(turns, kind="stable")]
    return rows[np.isin(persons[rows], names[order[np.cumsum(sizes[order]) <= most]])]


def _total_before(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Returns, for each entry, the total size of the earlier entries with its key."""
    order = np.argsort(keys, kind="stable")
    before = np.cumsum(sizes[order]) - sizes[order]
    totals = np.empty_like(before)
    totals[order] = before - before[np.searchsorted(keys[order], keys[order])]
    return totals


def _padded(classes: Classes, images: int) -> np.ndarray:
    place = np.arange(len(classes.rows)) - np.searchsorted(classes.rows, classes.rows)
    labels = np.full((images, place.max() + 1), -1)
    labels[classes.rows, place] = classes.labels
    return -np.sort(-labels, axis=1)


def _people(groups: Sequence[str | None], training: np.ndarray, test: np.ndarray) -> People | None:
    if not any(groups):
        return None
    sides = [[groups[row] for row in side] for side in (training, test)]
    in_training, in_test = (set(filter(None, side)) for side in sides)
    ungrouped = max(sum(not name for name in side) / max(len(side), 1) for side in sides)
    return People(len(in_training), len(in_test), len(in_training & in_test), ungrouped)


def _numbered(groups: Sequence[str | None], distinct: np.ndarray) -> np.ndarray:
    """Numbers the people in the order of their images' content, so that their names cannot change a result."""
    known: dict[str | int, int] = {}
    numbers = np.zeros(len(groups), int)
    numbers[distinct] = [known.setdefault(groups[row] or row, len(known)) for row in distinct.tolist()]
    return numbers


def flags_of(labels: Tensor, width: int) -> Tensor:
    """Returns padded rows of classes as one flag for each class."""
    return labels.new_zeros(len(labels), width + 1, dtype=torch.bool).scatter_(1, labels + 1, True)[:, 1:]
