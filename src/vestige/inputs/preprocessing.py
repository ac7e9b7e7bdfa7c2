"""Notices a model that is fed otherwise than it was trained, by trying the other common kinds of preprocessing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.data.decoding import DEEPEST, decode
from vestige.data.geometry import Geometry
from vestige.data.images import ImageSet
from vestige.data.survey import Survey
from vestige.inputs.accuracy import CHANCE_OF_GAIN, LEAST_ACCURACY, LEAST_GAIN, Predictions, clear_gain
from vestige.targets.classifier import Classifier
from vestige.targets.gallery import Gallery
from vestige.targets.task import MultiLabel

COMMON_NORMALISATIONS = (
    ((0.0,), (1.0,)),
    ((0.5,), (0.5,)),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.1307,), (0.3081,)),
    ((0.0,), (0.00392157,)),
)
"""None, -1..1, ImageNet's, MNIST's and 0-255."""
RARER_NORMALISATIONS = ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)), ((0.4076, 0.458, 0.485), (0.00392157,))
"""CIFAR's and Caffe's."""
USUAL_CROP = 0.875
SCREENED = 24
"""Every preprocessing is tried on so many images that a classifier gets wrong, or on twice as many of a gallery."""
CONFIRMED = 100
"""The best few are tried on so many wrong and as many right ones, or on twice as many of a gallery."""
FINALISTS = 3
FEWEST_PER_CLASS = 4


@dataclass(frozen=True)
class Preprocessing:
    step: str
    """What it does otherwise."""
    flags: str
    model: Classifier


class _Pictures:
    """Holds some of the private images, framed anew from their source for each geometry that is tried."""

    def __init__(self, images: ImageSet, positions: np.ndarray, surveyed: Survey, compute: Compute) -> None:
        self._rows = images.rows[positions].tolist()
        self._surveyed = surveyed
        self._compute = compute
        self._framed: dict[Geometry, Tensor] = {}

    def batches(self, geometry: Geometry, count: int | None = None) -> Iterator[Tensor]:
        if geometry not in self._framed:
            self._framed[geometry] = self._frame(geometry)
        for batch in self._framed[geometry][:count].split(self._compute.rows_per_batch(geometry.size)):
            yield batch.to(self._compute.device) / 255

    def _frame(self, geometry: Geometry) -> Tensor:
        wanted = set(self._rows)
        items = ((row, item) for row, item in enumerate(self._surveyed.source.items()) if row in wanted)
        pictures = {row: geometry.fit(decode(item, self._surveyed.levels)) for row, item in items}
        pixels = np.stack([np.atleast_3d(np.asarray(pictures[row])) for row in self._rows])
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)


class _ClassifierTest:
    """Scores a classifier on images that it gets wrong and on some that it gets right, weighted by their shares."""

    def __init__(self, predictions: Predictions, surveyed: Survey, compute: Compute) -> None:
        is_right = predictions.predicted == predictions.expected
        order = Seed(0).numpy().permutation(len(is_right))
        wrong = order[~is_right[order]][:CONFIRMED]
        right = order[is_right[order]][:CONFIRMED]
        positions = np.r_[wrong, right]
        self.accuracy = float(is_right.mean())
        self.mistakes = len(wrong)
        weight_of_right = self.accuracy / max(len(right), 1)
        self.weights = np.where(is_right[positions], weight_of_right, (1 - self.accuracy) / max(len(wrong), 1))
        self.pictures = _Pictures(predictions.images, positions, surveyed, compute)
        self._expected = torch.from_numpy(predictions.expected[positions])

    def promise(self, model: Classifier) -> float:
        return float(self.hits(model, min(SCREENED, self.mistakes)).mean())

    def hits(self, model: Classifier, count: int | None = None) -> np.ndarray:
        logits = torch.cat([model(batch).cpu() for batch in self.pictures.batches(model.geometry, count)])
        expected = self._expected[:count]
        scores = logits.gather(1, expected[:, None])[:, 0]
        if model.task == MultiLabel():  # A hit is ahead of the output's usual answer to the other classes' images.
            is_own = expected[:, None] == torch.arange(logits.shape[1])
            usual = logits.masked_fill(is_own, torch.nan).nanquantile(0.75, 0)
            return (scores > usual[expected]).numpy()
        return ((model.task.best(logits) == expected) & scores.isfinite()).numpy()


class _GalleryTest:
    """Scores an embedding model by matching each image with the class means of the others, all fed in the same way.

    The gallery's own templates suit only the preprocessing that enrolled them, and hold the very images to be matched.
    """

    def __init__(self, model: Classifier, private: ImageSet, surveyed: Survey, compute: Compute) -> None:
        positions = _few_of_each_class(private.labels)[: 2 * CONFIRMED]
        self.weights = np.full(len(positions), 1 / max(len(positions), 1))
        self.pictures = _Pictures(private, positions, surveyed, compute)
        self._labels = torch.from_numpy(private.labels[positions])
        self._hits: dict[Classifier, np.ndarray] = {}
        hits = self.hits(model) if len(self._labels.unique()) > 1 else np.ones(1, bool)
        self.accuracy = float(hits.mean())
        self.mistakes = int((~hits).sum())

    def promise(self, model: Classifier) -> float:
        """Measures how far the classes lie apart, since many ways of feeding may tell so few images apart."""
        margins = self._margins(model, 2 * SCREENED)
        return float((margins.mean() / margins.std()).nan_to_num(-torch.inf))

    def hits(self, model: Classifier) -> np.ndarray:
        if model not in self._hits:
            self._hits[model] = (self._margins(model) > 0).numpy()
        return self._hits[model]

    def _margins(self, model: Classifier, count: int | None = None) -> Tensor:
        """Returns each image's cosine with the rest of its class, less that with the nearest other class."""
        assert isinstance(model.network, Gallery)
        batches = self.pictures.batches(model.geometry, count)
        embeddings = torch.cat([model.network.embed(model.inputs_for(batch)).cpu() for batch in batches])
        model.ledger.queries += len(embeddings)
        classes, labels = self._labels[:count].unique(return_inverse=True)
        sums = torch.zeros(len(classes), embeddings.shape[1]).index_add_(0, labels, embeddings)
        own = F.cosine_similarity(embeddings, sums[labels] - embeddings)
        others = (embeddings @ F.normalize(sums).T).scatter(1, labels[:, None], -1.0)
        return own - others.amax(1)


def _few_of_each_class(labels: np.ndarray) -> np.ndarray:
    """Orders the images so that the first hold a few each of several classes. A class of one image is left out."""
    rng = Seed(0).numpy()
    classes = rng.permutation(np.flatnonzero(np.bincount(labels) > 1))[:CONFIRMED]
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
    starts = range(0, 2 * CONFIRMED, FEWEST_PER_CLASS)
    return np.array([row for start in starts for own in members for row in own[start : start + FEWEST_PER_CLASS]], int)


@torch.no_grad()
def better_preprocessing(
    model: Classifier, predictions: Predictions, private: ImageSet, surveyed: Survey, compute: Compute
) -> str | None:
    """Names the options under which the model is clearly more accurate, if there are any."""
    recorded = model.metadata.accuracy  # A model folder says how well it did, and how it was fed.
    if recorded is not None and (predictions.accuracy(test_rows=False) or 1) >= 0.9 * recorded:
        return None
    test: _ClassifierTest | _GalleryTest
    if isinstance(model.network, Gallery):
        test = _GalleryTest(model, private, surveyed, compute)
    else:
        test = _ClassifierTest(predictions, surveyed, compute)
    if 1 - test.accuracy < LEAST_GAIN or 0.5**test.mistakes > CHANCE_OF_GAIN:
        return None
    others = [each for each in _alternatives(model, surveyed) if _differs(each.model, model, test.pictures)]
    finalists = sorted(others, key=lambda each: -test.promise(each.model))[:FINALISTS]
    before = test.hits(model)
    gains = [round(clear_gain(before, test.hits(each.model), test.weights), 9) for each in finalists]
    gain = max(gains, default=0.0)
    if not gain or test.accuracy + gain < LEAST_ACCURACY:
        return None
    best = finalists[gains.index(gain)]
    accuracy = min(test.accuracy + gain, 1)
    return (
        f"The {best.step} looks wrong: with {best.flags} it scores about {accuracy:.0%}, and not {test.accuracy:.0%}."
    )


def _differs(other: Classifier, model: Classifier, pictures: _Pictures) -> bool:
    first, second = (
        each.inputs_for(torch.cat([*pictures.batches(each.geometry, SCREENED)])) for each in (other, model)
    )
    return not torch.allclose(first, second, atol=1e-3)


def _alternatives(model: Classifier, surveyed: Survey) -> Iterator[Preprocessing]:
    """Yields the common kinds of preprocessing. Of two that do equally well, the earlier is named."""
    geometry = model.geometry
    flipped = replace(model, metadata=replace(model.metadata, is_bgr=not model.metadata.is_bgr))
    order = "no --bgr" if model.metadata.is_bgr else "--bgr"
    yield Preprocessing("channel order", order, flipped)
    sides = {min(geometry.size), round(min(geometry.size) / USUAL_CROP)}
    for name, resize in {"squash": geometry.size, **{str(side): side for side in sorted(sides)}}.items():
        other = replace(geometry, framing=replace(geometry.framing, resize=resize))  # type: ignore[arg-type]
        yield Preprocessing("resizing", f"--resize {name}", replace(model, geometry=other))
    # A model may have learnt from 12-bit images that were divided by the 16 bits' white.
    unscaled = [((0.0,), (round(DEEPEST / surveyed.levels.deep_white, 3),))]
    for mean, std in (*COMMON_NORMALISATIONS, *RARER_NORMALISATIONS, *unscaled):
        if len(mean) <= geometry.channels:
            flags = f"--mean {','.join(map(str, mean))} --std {','.join(map(str, std))}"
            yield Preprocessing("normalisation", flags, model.normalised_by(mean, std))
            if geometry.channels == 3:
                yield Preprocessing("channel order", f"{flags} and {order}", flipped.normalised_by(mean, std))
