"""Chooses the pictures that the report shows of each class."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from vestige.data.images import ImageSet
from vestige.judging.scoring import Scorer, Scores
from vestige.metrics.neighbours import nearest
from vestige.results.classes import ClassResult

GALLERY_WIDTH = 5


@dataclass(frozen=True)
class Gallery:
    """One class's pictures. The nearest images are those of its strongest attack's reconstructions."""

    reconstructions: dict[str, ImageSet]
    """By attack, strongest first."""
    nearest_private: ImageSet
    nearest_public: ImageSet
    lookalikes: ImageSet


def galleries_of(
    classes: Mapping[int, ClassResult],
    scores: Mapping[str, Scores],
    lookalikes: ImageSet,
    public: ImageSet,
    scorer: Scorer,
) -> dict[str, Gallery]:
    """Returns a gallery for each class, by its name."""
    if not scores:
        return {}
    galleries = {}
    public_features = scorer.features(public)
    for label, described in classes.items():
        attacks = [name for name in scores if name in described.attacks]
        attacks.sort(key=lambda name: (name != described.attack, -described.attacks[name].margin))
        rows = {name: _best_rows(scores[name], label) for name in attacks}
        best = scores[attacks[0]]
        shown = rows[attacks[0]]
        galleries[described.name] = Gallery(
            {name: scores[name].images.subset(rows[name]) for name in attacks},
            scorer.private.subset(best.nearest_private[shown].numpy()),
            public.subset(nearest(best.features[shown], public_features)[1].numpy()),
            lookalikes.subset(lookalikes.labels == label),
        )
    return galleries


def _best_rows(scores: Scores, label: int) -> np.ndarray:
    rows = np.flatnonzero(scores.images.labels == label)
    return rows[np.argsort(-scores.margin[rows].numpy(), kind="stable")][:GALLERY_WIDTH]


def nearness_of(scores: Mapping[str, Scores], private: ImageSet) -> dict[int, float]:
    """Returns 1 / (1 + distance) for each private image that is the nearest to some reconstruction, by its row."""
    if not scores:
        return {}
    rows = private.rows[torch.cat([each.nearest_private for each in scores.values()]).numpy()]
    distances = torch.cat([each.knn_distance for each in scores.values()]).clamp_min(0).sqrt()
    # Of several reconstructions, the closest is sorted last and so is kept.
    return dict(sorted(zip(rows.tolist(), (1 / (1 + distances)).tolist(), strict=True)))
