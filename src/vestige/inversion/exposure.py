"""The crowd that an audit searches: strangers whom no attack saw, with the classes' real images among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.data.images import ImageSet
from vestige.extractors.base import Extractor
from vestige.inversion.galleries import GALLERY_WIDTH
from vestige.judging.crowd import Matches, search_crowd
from vestige.judging.judges import Judges
from vestige.judging.scoring import Scorer

MOST_REAL_IMAGES, IMAGES_PER_CLASS = 2000, range(4, 31)
MOST_OTHER_CLASSES = 100
PLANTED = 2

LineUp = list[tuple[ImageSet, bool]]
"""An image each, best match first, and whether it is a real one of the class."""


@dataclass(frozen=True, eq=False)
class Crowd:
    judges: Judges
    scorer: Scorer
    classes: Sequence[int]
    extractor: Extractor
    space: Callable[[Tensor], Tensor]
    real: ImageSet
    reference: ImageSet
    """Other real images, to search with as a control."""

    @classmethod
    def of(
        cls,
        judges: Judges,
        scorer: Scorer,
        classes: Sequence[int],
        space: Callable[[Tensor], Tensor] | None,
        by_judge: bool = False,
    ) -> "Crowd":
        """In the templates' `space`, or the recogniser's features. The judge's serve only on images new to it."""
        splits, found = judges.splits, judges.recognisers
        extractor, real, reference = scorer.judge.extractor, splits.held_out, splits.enrolled
        if found.recogniser is not None and not by_judge:
            extractor = (space and found.for_templates) or found.recogniser.extractor
            real, reference = splits.enrolled, splits.held_out
        seed, others = judges.seed.child("crowd"), np.setdiff1d(real.labels, classes)
        kept = np.r_[classes, seed.numpy().permutation(others)[:MOST_OTHER_CLASSES]]
        count = min(max(MOST_REAL_IMAGES // len(kept), IMAGES_PER_CLASS[0]), IMAGES_PER_CLASS[-1])
        real = real.subset(np.isin(real.labels, kept)).per_class(count, seed)
        reference = reference.subset(np.isin(reference.labels, classes)).per_class(GALLERY_WIDTH, seed)
        centre = F.normalize(extractor.features(splits.crowd, judges.store, judges.compute)).mean(0)
        return cls(
            judges,
            scorer,
            classes,
            extractor,
            space or (lambda each: F.normalize(F.normalize(each) - centre)),
            real,
            reference,
        )

    def embed(self, images: ImageSet) -> Tensor:
        return self.space(self.extractor.features(images, self.judges.store, self.judges.compute))

    def search(self, queries: Tensor, classes: Tensor, without: ImageSet | None = None) -> Matches:
        crowd = self.judges.splits.crowd
        kept = torch.from_numpy(~np.isin(crowd.digests, [] if without is None else without.digests))
        strangers = self.embed(crowd)[kept] if kept.sum() > 1 else self.embed(crowd)
        return search_crowd(queries, classes, self.embed(self.real), torch.from_numpy(self.real.labels), strangers)

    def search_by(self, images: ImageSet) -> tuple[list[int], Matches] | None:
        """With the mean of each class's images. Gives the classes that could be searched for."""
        if not (usable := np.isin(images.labels, self.real.labels)).any():
            return None
        classes, rows = torch.from_numpy(images.labels[usable]).unique(return_inverse=True)
        features = self.embed(images)[torch.from_numpy(usable)]
        queries = torch.zeros(len(classes), features.shape[1]).index_add_(0, rows, features)
        return classes.tolist(), self.search(queries, classes, without=images)

    def line_ups(self, queries: Tensor) -> list[LineUp]:
        """The best matches, once a few of each class's images are put among the strangers."""
        crowd, found = self.judges.splits.crowd, []
        strangers, real = self.embed(crowd), self.embed(self.real)
        for query, label in zip(queries, self.classes, strict=True):
            planted = np.flatnonzero(self.real.labels == label)[:PLANTED]
            best = (torch.cat([real[planted], strangers]) @ query).argsort(descending=True)[:GALLERY_WIDTH].tolist()
            places = [(self.real, planted[i]) if i < len(planted) else (crowd, i - len(planted)) for i in best]
            found.append([(images.subset(np.array([row])), images is self.real) for images, row in places])
        return found
