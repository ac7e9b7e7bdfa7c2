"""Which images are members. The figures are computed from this, and no attack sees it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Truth:
    """Holds a value for each image, or for each person."""

    is_member: np.ndarray
    weights: np.ndarray
    """They give both sides the training data's mix of classes, so that a label alone tells nothing."""
    groups: np.ndarray
    """Each image's person, numbered from 0. An image without one is a group of its own."""

    def trials(self, members: bool) -> float:
        """Returns how many independent trials one side is worth, if one person's images fare alike (Kish, 1965)."""
        totals = np.bincount(self.groups, self.weights * (self.is_member == members))
        return float(totals.sum() ** 2 / max(np.square(totals).sum(), 1e-30))

    def people(self, members: bool) -> int:
        return len(np.unique(self.groups[self.is_member == members]))

    def subset(self, which: np.ndarray) -> "Truth":
        groups = np.unique(self.groups[which], return_inverse=True)[1]
        return Truth(self.is_member[which], self.weights[which], groups)

    def swapped(self) -> "Truth":
        return Truth(~self.is_member, self.weights, self.groups)
