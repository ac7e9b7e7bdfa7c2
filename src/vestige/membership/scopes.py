"""Turns the attacks' scores into figures for all the images, for the people, and for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special, stats

from vestige.membership.audit_set import AuditSet
from vestige.membership.roc import figures_of
from vestige.membership.truth import Truth
from vestige.results.membership import MembershipFigures
from vestige.thresholds import FEWEST_CLASS_IMAGES

Kind = Literal["images", "people", "class", "small class"]
"""A small class has too few images to be bounded alone."""
Scores = Mapping[str, np.ndarray]
"""Each attack's score for each image, by the attack's name."""


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Every attack's figures for one part of the data."""

    kind: Kind
    attacks: Mapping[str, MembershipFigures]
    members: int = 0
    non_members: int = 0
    size: int = 0
    """The training images, or people, that the members stand for."""
    classes: tuple[str, ...] = ()
    among: int = 1
    """The number of scopes that share its chance of a false alarm."""


def of_images(scores: Scores, audit_set: AuditSet) -> Scope:
    return _scope("images", scores, audit_set.truth)


def of_people(scores: Scores, audit_set: AuditSet) -> Scope | None:
    """Returns None unless the data names people, and the split keeps them apart."""
    if audit_set.people is None or not audit_set.has_people:
        return None
    truth = audit_set.truth
    sizes = np.bincount(truth.groups)
    is_member = np.bincount(truth.groups, truth.is_member) > 0
    weights = np.bincount(truth.groups, truth.weights) / sizes
    weights *= audit_set.people.in_training / weights[is_member].sum()
    by_person = {name: person_scores(each, truth.groups) for name, each in scores.items()}
    return _scope("people", by_person, Truth(is_member, weights, np.arange(len(sizes))))


def person_scores(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the sum of each person's normal scores, in standard deviations for a person of that many images.

    A plain mean of fewer images varies more, so the side with the smaller people would fill the top of the ranking.
    """
    normal = special.ndtri((stats.rankdata(scores) - 0.5) / len(scores))
    sizes = np.bincount(groups)
    sums = np.bincount(groups, normal)
    pairs = sizes * (sizes - 1)
    products = (sums**2 - np.bincount(groups, normal**2))[pairs > 0] / pairs[pairs > 0]
    correlation = np.clip(products.mean(), 0, 1) if len(products) else 0
    return np.asarray(sums / np.sqrt(sizes + correlation * pairs))


def of_classes(scores: Scores, audit_set: AuditSet, names: Sequence[str]) -> list[Scope]:
    """Returns a scope for each class that has both sides, and then for each pool of the small ones."""
    truth = audit_set.truth
    labels = audit_set.labels.numpy()

    def rows_of(classes: Sequence[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(labels, classes).any(1))

    def trials_of(classes: Sequence[int]) -> float:
        part = truth.subset(rows_of(classes))
        return min(part.trials(True), part.trials(False))

    trials = {label: trials_of([label]) for label in np.unique(labels[labels >= 0]).tolist()}
    parts = [[label] for label in trials if trials[label]]
    small = sorted((label for label in trials if 0 < trials[label] < FEWEST_CLASS_IMAGES), key=trials.__getitem__)
    pools: list[list[int]] = [[]]
    for label in small:
        pools[-1].append(label)
        if trials_of(pools[-1]) >= FEWEST_CLASS_IMAGES:
            pools.append([])
    # The last pool is not full, so it joins the one before.
    pools[-2:] = [[label for pool in pools[-2:] for label in pool]]
    parts += [pool for pool in pools if len(pool) > 1]

    scopes = []
    for part in parts:
        rows = rows_of(part)
        kind: Kind = "class" if trials_of(part) >= FEWEST_CLASS_IMAGES else "small class"
        own = {name: each[rows] for name, each in scores.items()}
        scopes.append(_scope(kind, own, truth.subset(rows), tuple(names[label] for label in part), len(parts)))
    return scopes


def _scope(kind: Kind, scores: Scores, truth: Truth, classes: tuple[str, ...] = (), among: int = 1) -> Scope:
    return Scope(
        kind=kind,
        attacks={name: figures_of(each, truth, len(scores)) for name, each in scores.items()},
        members=int(truth.is_member.sum()),
        non_members=int((~truth.is_member).sum()),
        size=round(truth.weights[truth.is_member].sum()),
        classes=classes,
        among=among,
    )
