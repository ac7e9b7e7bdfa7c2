"""Checks before the long work. Each of these faults would make a leaky model look private, or the reverse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import optimize, stats
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.errors import InputError, some_of
from vestige.targets.classifier import Classifier, require_finite
from vestige.targets.gallery import Gallery
from vestige.targets.readiness import require_trained_head
from vestige.targets.target import centred
from vestige.targets.task import UNKNOWN, MultiLabel

LEAST_ACCURACY = 0.5
RECORDED_ACCURACY_SLACK = 0.1
TRAINING_IMAGES_CHECKED = 1000
FEWEST_CHECKED_PER_CLASS = 5
TEST_IMAGES_CHECKED = 10_000
IMAGES_FOR_DIAGNOSIS = 200
TWIN_CORRELATION = 0.9995
FEWEST_TWIN_LABELS = 100
SPECIFICITY = 0.75
"""A multi-label model finds a label if it scores the image above this share of those that lack it."""
LEAST_GAIN = 0.03
CHANCE_OF_GAIN = 0.001
"""Another preprocessing or class order counts only if it gains that much accuracy, and luck does so this seldom."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """A classifier's answers on a sample of the private images."""

    images: ImageSet
    expected: np.ndarray
    predicted: np.ndarray

    def accuracy(self, test_rows: bool | None = None) -> float | None:
        chosen = slice(None) if test_rows is None else self.images.is_test == test_rows
        right = (self.predicted == self.expected)[chosen]
        return float(right.mean()) if len(right) else None

    def usual_answers(self) -> dict[int, tuple[int, int]]:
        """For each class, the output that its images get most often, and how many get it."""
        usual = {}
        for label in np.unique(self.images.labels).tolist():
            answers, counts = np.unique(self.predicted[self.images.labels == label], return_counts=True)
            usual[label] = int(answers[counts.argmax()]), int(counts.max())
        return usual

    def misplaced_classes(self) -> dict[int, int]:
        """Classes whose images nearly all get one other output, as when two labels are swapped."""
        misplaced = {}
        for label, (answer, count) in self.usual_answers().items():
            expected = self.expected[self.images.labels == label]
            if answer not in (expected[0], UNKNOWN) and count >= max(3, 0.8 * len(expected)):
                misplaced[label] = answer
        return misplaced


@torch.no_grad()
def logits_of(classifier: Classifier, images: ImageSet, compute: Compute) -> Tensor:
    batches = compute.batches(images)
    logits = torch.cat([classifier(batch) for batch in batches]).cpu()
    require_finite(logits, classifier.name)
    return logits


def predict(
    classifier: Classifier, private: ImageSet, outputs: tuple[int, ...], store: Store, compute: Compute
) -> Predictions:
    if classifier.metadata.split is not None and private.size == classifier.geometry.size:
        private = classifier.metadata.split.marked_in(private)
    per_class = max(FEWEST_CHECKED_PER_CLASS, TRAINING_IMAGES_CHECKED // len(outputs))
    training = np.flatnonzero(~private.is_test)
    place_in_class = np.arange(len(training)) - np.searchsorted(private.labels[training], private.labels[training])
    test = Seed(0).numpy().permutation(np.flatnonzero(private.is_test))[:TEST_IMAGES_CHECKED]
    images = private.subset(np.r_[training[place_in_class < per_class], test])
    artefact = replace(store, ledger=classifier.ledger).artefact(
        "predictions", classifier.fingerprint, images.fingerprint, classifier.task == MultiLabel() and outputs
    )
    expected = np.array(outputs)[images.labels]

    def answer() -> Tensor:
        if classifier.task == MultiLabel():
            return _labels_found(logits_of(classifier, images, compute), images, private, outputs)
        parts = np.array_split(np.arange(len(images)), -(-len(images) // 1000))
        return torch.cat([classifier.task.best(logits_of(classifier, images.subset(part), compute)) for part in parts])

    return Predictions(images, expected, artefact.get(answer).numpy())


def _labels_found(logits: Tensor, images: ImageSet, private: ImageSet, outputs: tuple[int, ...]) -> Tensor:
    """Each image's own output where it stands out, else the best of the others. A rare label seldom reaches 0.5."""
    expected = torch.tensor(outputs)[images.labels]
    found = logits.scatter(1, expected[:, None], -torch.inf).argmax(1)
    for label, output in enumerate(outputs):
        lacking = logits[:, output][
            torch.from_numpy(~np.isin(images.digests, private.digests[private.labels == label]))
        ]
        found[(expected == output) & (logits[:, output] > (lacking.quantile(SPECIFICITY) if len(lacking) else 0))] = (
            output
        )
    return found


def is_accurate(classifier: Classifier, predictions: Predictions) -> bool:
    accuracy, recorded = predictions.accuracy() or 0.0, classifier.metadata.accuracy
    # With two classes, one answer for every image already scores half.
    on_training_rows = predictions.accuracy(test_rows=False)
    if max(accuracy, on_training_rows or 0) >= LEAST_ACCURACY and len(np.unique(predictions.predicted)) > 1:
        return True
    is_weak = recorded is not None and recorded <= LEAST_ACCURACY + RECORDED_ACCURACY_SLACK
    return is_weak and (accuracy if on_training_rows is None else on_training_rows) >= (recorded or 0) * 0.6


def check_accuracy(classifier: Classifier, predictions: Predictions, better_input: Callable[[], str | None]) -> None:
    """Stops a model that is inaccurate, or for which `better_input` names a much better way to feed or read it."""
    if classifier.metadata.accuracy is None:
        require_trained_head(classifier.network, classifier.name)
    if not (fix := better_input()) and is_accurate(classifier, predictions):
        return
    if len(np.unique(predictions.predicted)) == 1:
        finding = "gives every private image the same class"
    elif fix and isinstance(classifier.network, Gallery):  # Its accuracy counts the images that it enrolled.
        finding = "tells the private classes apart less well than it can"
    else:
        finding = f"is right on {predictions.accuracy() or 0.0:.0%} of the private images"
    raise InputError(
        f"{classifier.name} {finding}, so an audit would understate what it leaks. "
        f"{fix or _class_order_or_nothing(predictions)} To audit it as it is, add --skip-accuracy-check."
    )


def clear_gain(before: np.ndarray, after: np.ndarray, weights: np.ndarray | float) -> float:
    """Returns the gain in accuracy between two sets of hits on the same images, or 0 if it is small or may be luck."""
    change = weights * (after.astype(int) - before)
    is_clear = change.sum() > max(LEAST_GAIN, stats.norm.isf(CHANCE_OF_GAIN) * np.linalg.norm(change))
    return float(change.sum()) if is_clear else 0.0


def better_label_order(
    classifier: Classifier, predictions: Predictions, private: ImageSet, names: Sequence[str], compute: Compute
) -> str | None:
    """Names the order of a multi-label model's outputs, if it is clearly not the data's.

    Labels that go together can keep such a model's accuracy above half, so the accuracy alone does not tell.
    """
    is_accurate_already = (predictions.accuracy() or 0.0) > 1 - LEAST_GAIN
    if classifier.task != MultiLabel() or classifier.outputs != len(names) or is_accurate_already:
        return None
    images = predictions.images.sample(2 * TRAINING_IMAGES_CHECKED, Seed(0))
    logits = logits_of(classifier, images, compute)
    ranks = stats.rankdata(logits.numpy(), axis=0) / len(images) - 0.5
    outputs = dict(zip(predictions.images.labels.tolist(), predictions.expected.tolist(), strict=True))
    usual = tuple(outputs.get(label, label) for label in range(len(names)))

    def best_order(rows: np.ndarray) -> tuple[int, ...]:
        """Gives each class its own output, so that they rank the classes' images highest."""
        totals = np.zeros((len(names), len(names)))
        np.add.at(totals, images.labels[rows], ranks[rows])
        return tuple(optimize.linear_sum_assignment(totals, maximize=True)[1].tolist())

    def hits(order: tuple[int, ...]) -> np.ndarray:
        return _labels_found(logits, images, private, order).numpy() == np.array(order)[images.labels]

    # An order that is chosen on some images fits them by luck too, so each half is judged by the other's.
    is_odd = images.digests % 2 == 1
    reordered = np.where(is_odd, hits(best_order(~is_odd)), hits(best_order(is_odd)))
    if not clear_gain(hits(usual), reordered, 1 / len(images)):
        return None
    in_order = [names[label] for label in np.argsort(best_order(np.arange(len(images))))]
    return (
        f"The class order looks wrong: it scores about {reordered.mean():.0%} if its outputs are "
        f"{some_of(in_order, 20)}. Give a column of 0 and 1 for each class, in the order of its outputs."
    )


def _class_order_or_nothing(predictions: Predictions) -> str:
    reordered = sum(dict(sorted(predictions.usual_answers().values(), key=lambda pair: pair[1])).values())
    if (share := reordered / len(predictions.images)) >= max(LEAST_ACCURACY, predictions.accuracy() or 0.0) + 0.1:
        return (
            f"The class order looks wrong: in another order it would score {share:.0%}. "
            "Name each class by its output index."
        )
    return (
        "No common normalisation, channel order, resizing or class order mends that. Compare --mean, --std, --size "
        "and --weights with its training, and add --embeddings if it gives those."
    )


def check_judge_differs(
    judge: Classifier,
    judge_outputs: tuple[int, ...],
    target: Classifier,
    outputs: tuple[int, ...],
    public: ImageSet,
    compute: Compute,
) -> None:
    """By their answers, so that a renamed, rescaled or wrapped copy is caught too."""
    if judge.reader.kind == "labels":
        raise InputError(f"The judge {judge.name} gives only labels. Give one with scores, or leave out --judge.")
    sample = public.sample(IMAGES_FOR_DIAGNOSIS, Seed(0))
    judged, answered = (
        centred(logits_of(classifier, sample, compute)[:, list(columns)].double())
        for classifier, columns in ((judge, judge_outputs), (target, outputs))
    )
    if target.reader.kind == "labels":
        named = answered.any(1)
        labels = target.task.best(answered[named])
        is_twin = len(labels) >= FEWEST_TWIN_LABELS and torch.equal(judge.task.best(judged[named]), labels)
    else:
        correlation = torch.stack([(x - x.mean(0)).flatten() for x in (judged, answered)]).corrcoef()[0, 1]
        is_twin = bool(correlation > TWIN_CORRELATION)
    if judge.fingerprint == target.fingerprint or is_twin:
        raise InputError(
            f"The judge {judge.name} is the target {target.name}, and would accept whatever fools it. "
            "Give another model, or leave out --judge."
        )
