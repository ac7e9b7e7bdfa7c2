"""What the judge makes of a set of images that are each meant to show a class."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.extractors.base import Extractor
from vestige.judging.extra_figures import Extra, FaceModel
from vestige.judging.judge import Judge
from vestige.metrics.catalogue import METRICS, Sample
from vestige.metrics.fid import frechet_distance
from vestige.metrics.manifolds import NEIGHBOURS, manifold_figures
from vestige.metrics.neighbours import nearest_in_class
from vestige.metrics.rates import mean_per_class, rank_of, wilson_interval
from vestige.metrics.verifier import Verifier
from vestige.ops.views import conform, reframe, shrunk
from vestige.results.classes import Fid, Figures

MOST_REAL_IMAGES_FOR_FID = 10_000
MOST_FOR_MANIFOLDS = 1000
MOST_PIXELS_IN_SAMPLE = 2**24


@dataclass(frozen=True, eq=False)
class Scores:
    """A value per image."""

    images: ImageSet
    rank: Tensor
    rank_among_private: Tensor
    probability: Tensor
    """The judge's, of the image's class."""
    margin: Tensor
    """Above 0, the verifier accepts the image."""
    margin_under_views: Tensor
    features: Tensor
    knn_distance: Tensor
    nearest_private: Tensor

    @property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.images.labels)

    @property
    def confirmed(self) -> Tensor:
        """Named by the judge and verified, also after benign changes."""
        return (self.rank == 0) & (self.margin > 0) & (self.margin_under_views > 0)


def benign_views(images: Tensor) -> Iterator[Tensor]:
    """Changes that leave a likeness intact, and break a pattern that merely fools the judge."""
    for zoom, shift in ((0.94, 0.02), (1.06, -0.02)):
        each = images.new_ones(len(images), 2)
        yield reframe(images, zoom * each, shift * each)
    _, channels, height, width = images.shape
    small = shrunk((height, width), min(64, round(0.7 * max(height, width))))
    yield conform(conform(images, small, channels), (height, width), channels)


class Scorer:
    def __init__(
        self,
        judge: Judge,
        private: ImageSet,
        calibration: ImageSet,
        for_fid: Extractor | None,
        extras: Sequence[Extra],
        store: Store,
        compute: Compute,
        face: FaceModel | None = None,
    ) -> None:
        """`private` are the images that were not held out, in the order of their classes."""
        self.judge, self.private, self._store = judge, private, store
        self._for_fid, self._extras, self._compute, self._face = for_fid, extras, compute, face
        self._private_features = self.features(private)
        self._strangers = self.features(calibration)
        self.verifier = Verifier.calibrate(self._private_features, torch.from_numpy(private.labels), self._strangers)
        with torch.no_grad():
            self.judge = judge.naming_at_least(self.verifier.false_accept_rate, self._strangers.to(compute.device))
        self._real_for_fid: dict[bytes, tuple[Tensor, np.ndarray]] = {}

    def features(self, images: ImageSet) -> Tensor:
        return self.judge.extractor.features(images, self._store, self._compute)

    @torch.no_grad()
    def score(self, images: ImageSet) -> Scores:
        all_labels, parts, done = torch.from_numpy(images.labels), [], 0
        for batch in self._compute.batches(images):
            labels = all_labels[done : (done := done + len(batch))]
            logits, features = (answer.cpu() for answer in self.judge.look(batch))
            viewed = [self.verifier.margins(self.judge.look(view)[1].cpu(), labels) for view in benign_views(batch)]
            ranks = rank_of(logits, labels), rank_of(logits[:, : self.judge.classes], labels)
            margins = self.verifier.margins(features, labels), torch.stack(viewed).mean(0)
            parts.append((*ranks, logits.softmax(1).gather(1, labels[:, None])[:, 0], *margins, features))
        rank, rank_among_private, probability, margin, under_views, features = map(torch.cat, zip(*parts, strict=True))
        private_labels = torch.from_numpy(self.private.labels)
        distance, position = nearest_in_class(features, all_labels, self._private_features, private_labels)
        return Scores(images, rank, rank_among_private, probability, margin, under_views, features, distance, position)

    def figures(self, scores: Scores) -> Figures:
        """Means over the classes, so that a large class does not hide a small one."""

        def mean(values: Tensor) -> float:
            return float(mean_per_class(values, scores.labels, self.judge.classes).nanmean())

        top1, verified, classes = mean(scores.rank == 0), mean(scores.margin > 0), len(scores.labels.unique())
        features = self._fid_features(scores.images, scores.features)
        extras: dict[str, Any] = {key: value for each in self._extras for key, value in each(scores.images).items()}
        extras |= {key: mean(values) for key, values in self._by_face(scores).items()}
        return Figures(
            images=len(scores.images),
            top1=top1,
            top1_interval=wilson_interval(top1, classes),
            top1_among_private=mean(scores.rank_among_private == 0),
            top5=mean(scores.rank < 5) if self.judge.classes > 5 else None,
            verified=verified,
            verified_interval=wilson_interval(verified, classes),
            confirmed=mean(scores.confirmed),
            knn_distance=mean(scores.knn_distance),
            fid=self._fid(features, scores.images.labels),
            fid_of_successes=self._fid(features[scores.rank == 0], scores.images.labels),
            metrics=self._plugged_metrics(scores) if METRICS else None,
            **extras | self._manifolds(features, scores.images.labels),
        )

    def by_class(self, scores: Scores) -> dict[str, list[float]]:
        """The shares that two attacks can be compared in, class by class."""
        named = {"top1": scores.rank == 0, "top1_among_private": scores.rank_among_private == 0}
        named |= {key: values for key, values in self._by_face(scores).items() if key == "face_top1"}
        present = scores.labels.unique()
        return {key: mean_per_class(each, scores.labels, 1)[present].tolist() for key, each in named.items()}

    def _by_face(self, scores: Scores) -> dict[str, Tensor]:
        return self._face.measure(scores.images) if self._face else {}

    def shift(self, public: ImageSet) -> Fid:
        """The FID between the public and the private images: how far the attacks' knowledge is from their goal."""
        rows = Seed(0).numpy().permutation(len(public))[:MOST_REAL_IMAGES_FOR_FID]
        return self._fid(self._fid_features(public.subset(rows), self.features(public)[rows]), self.private.labels)

    def chance_of(self, margins: Tensor, classes: Tensor, decoys: ImageSet) -> Tensor:
        """Returns how often the decoys, or else real strangers, get each of these margins for its class."""
        by_kind = [
            self.verifier.share_reaching(each, margins, classes) for each in (self.features(decoys), self._strangers)
        ]
        return torch.maximum(*by_kind)

    def best_margins(self, images: ImageSet) -> Tensor:
        """Returns the highest margin that any of the images gets, for each class."""
        return (self.verifier.centres @ F.normalize(self.features(images)).T).amax(1) - self.verifier.thresholds

    def _fid_features(self, images: ImageSet, judged: Tensor) -> Tensor:
        return judged if self._for_fid is None else self._for_fid.features(images, self._store, self._compute)

    def _real(self, labels: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """FID's features of private images of these classes, and their labels."""
        classes = np.unique(labels)
        if (key := classes.tobytes()) not in self._real_for_fid:
            rows = np.flatnonzero(np.isin(self.private.labels, classes))
            rows = Seed(0).numpy().permutation(rows)[:MOST_REAL_IMAGES_FOR_FID]
            features = self._fid_features(self.private.subset(rows), self._private_features[rows])
            self._real_for_fid[key] = features, self.private.labels[rows]
        return self._real_for_fid[key]

    def _manifolds(self, features: Tensor, labels: np.ndarray) -> dict[str, Any]:
        """Means over the classes that have enough images on both sides."""
        real, real_labels = self._real(labels)
        pairs = ((real[real_labels == label], features[labels == label]) for label in np.unique(labels))
        each = [
            manifold_figures(own[:MOST_FOR_MANIFOLDS], made[:MOST_FOR_MANIFOLDS])
            for own, made in pairs
            if min(len(own), len(made)) > NEIGHBOURS
        ]
        keys = "precision", "recall", "density", "coverage"
        return {key: float(np.mean([figures[key] for figures in each])) if each else None for key in keys}

    def _plugged_metrics(self, scores: Scores) -> dict[str, float | None]:
        """Means over the classes. A metric that is NaN for every class is unavailable."""

        def sample(images: ImageSet, features: Tensor, label: int) -> Sample:
            rows = np.flatnonzero(images.labels == label)[: MOST_PIXELS_IN_SAMPLE // math.prod(images.size)]
            return Sample(images.read(rows), features[rows])

        values = []
        for label in np.unique(scores.images.labels):
            sides = (scores.images, scores.features), (self.private, self._private_features)
            values.append([float(metric(*(sample(*side, label) for side in sides))) for metric in METRICS.values()])
        means = torch.tensor(values, dtype=torch.float64).nanmean(0).tolist()
        return {name: mean if math.isfinite(mean) else None for name, mean in zip(METRICS, means, strict=True)}

    def _fid(self, features: Tensor, labels: np.ndarray) -> Fid:
        real, _ = self._real(labels)
        is_enough = min(len(features), len(real)) >= 2
        return Fid(
            value=frechet_distance(features, real) if is_enough else None,
            unavailable=None if is_enough else "it needs two images or more on each side",
            extractor="judge" if self._for_fid is None else self._for_fid.name,
            images=len(features),
            real_images=len(real),
        )
