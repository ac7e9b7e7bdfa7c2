"""The crowd that an audit searches: strangers whom no attack saw, with the classes' photos among them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.data.images import ImageSet
from vestige.extractors.base import Extractor
from vestige.judging.judges import Judges
from vestige.metrics.exposure import Lead, measure_lead
from vestige.metrics.luck import Luck
from vestige.metrics.rates import rank_of

PHOTOS_IN_ALL = 2000
"""The first look embeds about this many photos, within the next range for each class."""
FIRST_LOOK = range(8, 31)
SECOND_LOOK = 200
MOST_OTHER_CLASSES = 100
PLANTED = 2

Space = Callable[[Tensor], Tensor]
Queries = Mapping[int, Tensor]
"""For each class, a query and then any resampled versions of it, a row each."""
LineUp = list[tuple[ImageSet, bool]]
"""An image each, best match first, and whether it is a real one of the class."""


def photos_at_first_look(classes: int) -> int:
    return min(max(PHOTOS_IN_ALL // classes, FIRST_LOOK[0]), FIRST_LOOK[-1])


@dataclass(frozen=True, eq=False)
class Crowd:
    """The strangers and the classes' photos, in one feature space."""

    judges: Judges
    extractor: Extractor
    space: Space
    photos: ImageSet
    """Those of the first look."""
    every_photo: ImageSet
    other_photos: ImageSet
    """Real images that are never searched for, to search with as a control."""

    @classmethod
    def of(cls, judges: Judges, extractor: Extractor, has_learnt: bool, space: Space | None = None) -> "Crowd":
        """An extractor that `has_learnt` the enrolled photos is searched only for the held-out ones."""
        splits = judges.splits
        photos, others = (splits.held_out, splits.enrolled) if has_learnt else (splits.enrolled, splits.held_out)
        photos = photos.subset(np.sort(np.unique(np.c_[photos.labels, photos.digests], axis=0, return_index=True)[1]))
        seed = judges.seed.child("crowd")
        audited = judges.inputs.audited
        unaudited = seed.numpy().permutation(np.setdiff1d(photos.labels, audited))[:MOST_OTHER_CLASSES]
        kept = np.r_[audited, unaudited]
        photos = photos.subset(np.isin(photos.labels, kept))
        if space is None:
            centre = F.normalize(extractor.features(splits.crowd, judges.store, judges.compute)).mean(0)
            space = lambda features: F.normalize(F.normalize(features) - centre)  # noqa: E731
        return cls(judges, extractor, space, photos.per_class(photos_at_first_look(len(kept)), seed), photos, others)

    def embed(self, images: ImageSet) -> Tensor:
        return self.space(self.extractor.features(images, self.judges.store, self.judges.compute))

    def queries_from(self, images: ImageSet) -> Queries:
        """Returns the mean of each class's images."""
        if not len(images):
            return {}
        features = self.embed(images)
        labels = torch.from_numpy(images.labels)
        return {label: features[labels == label].mean(0, keepdim=True) for label in labels.unique().tolist()}

    def search(
        self, queries: Queries, second_look: Collection[int] = (), without: ImageSet | None = None
    ) -> dict[int, Lead]:
        """Returns the lead of each class that has a photo. The images `without` are taken out of the crowd."""
        crowd = self.judges.splits.crowd
        strangers = self.embed(crowd)
        if without is not None:
            kept = torch.from_numpy(~np.isin(crowd.digests, without.digests))
            strangers = strangers[kept] if kept.sum() > 1 else strangers
        leads = {}
        for photos in (self.photos, self._at_second_look(second_look)):
            features = self.embed(photos) if len(photos) else torch.zeros(0)
            for label in queries.keys() & set(photos.labels.tolist()):
                own = features[torch.from_numpy(photos.labels == label)]
                leads[label] = measure_lead(queries[label], own, strangers, self._luck)
        return leads

    def photos_searched(self, label: int, is_second_look: bool) -> int:
        photos = self.every_photo if is_second_look else self.photos
        return min(int((photos.labels == label).sum()), SECOND_LOOK)

    def ranks(self, queries: Queries) -> dict[int, int]:
        """Returns, for each class with a photo, how many other classes match its query as well as it does."""
        present = torch.from_numpy(self.photos.labels).unique()
        labels = [label for label in present.tolist() if label in queries]
        scores = torch.stack([queries[label][0] for label in labels]) @ self._centres.T
        return dict(
            zip(labels, rank_of(scores, torch.searchsorted(present, torch.tensor(labels))).tolist(), strict=True)
        )

    def line_ups(self, queries: Queries, length: int) -> dict[int, LineUp]:
        """Returns each query's best matches, once a few of its class's photos are put among the strangers."""
        crowd = self.judges.splits.crowd
        strangers = self.embed(crowd)
        photos = self.embed(self.photos)
        line_ups = {}
        for label, query in queries.items():
            planted = np.flatnonzero(self.photos.labels == label)[:PLANTED]
            best = (torch.cat([photos[planted], strangers]) @ query[0]).argsort(descending=True)[:length].tolist()
            places = [(self.photos, planted[i]) if i < len(planted) else (crowd, i - len(planted)) for i in best]
            line_ups[label] = [(images.subset(np.array([row])), images is self.photos) for images, row in places]
        return line_ups

    @cached_property
    def _centres(self) -> Tensor:
        """The mean of each class's photos, for the classes that have any."""
        present, rows = torch.from_numpy(self.photos.labels).unique(return_inverse=True)
        features = self.embed(self.photos)
        return torch.zeros(len(present), features.shape[1]).index_add_(0, rows, features) / rows.bincount()[:, None]

    @cached_property
    def _luck(self) -> Luck:
        return Luck(self.embed(self.judges.splits.crowd), self._centres)

    def _at_second_look(self, classes: Collection[int]) -> ImageSet:
        photos = self.every_photo.subset(np.isin(self.every_photo.labels, list(classes)))
        return photos.per_class(SECOND_LOOK, self.judges.seed.child("crowd"))
