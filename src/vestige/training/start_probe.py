"""Tests whether the weights that training starts from have already learnt the private data.

The test reads the start's own outputs. Good features prove nothing, since a public backbone has those too. So a
backbone that learnt the data and then lost its last layer passes, and every ε says what it assumes of the start.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, softmax
from scipy.stats import rankdata

from vestige.core.rng import Seed

MOST_IMAGES = 320
MOST_CLASSES = 40
LEAST_SKILL = 0.5
"""The accuracy of a start that knows the classes in their own order, from chance at 0 to no mistake at 1."""
LEAST_MATCHED_SKILL = 0.85
"""The same in any other order. It is higher, because a public model sends many a class to one that is like it."""
LEAST_CONFIDENCE = 0.25
"""The probability of the right output, on the same scale. Random weights can sort a few easy classes, but unsurely."""
MANY_CLASSES = 8
"""Random weights do not name so many classes in their own order, so confidence is not asked for."""
FEWEST_CLASSES = 3
"""A start with fewer outputs than there are classes is tested if it has so many, and enough for half the classes."""


def probe_positions(labels: np.ndarray) -> np.ndarray:
    """Chooses the images to show the start: an equal number from each of the largest classes."""
    shuffled = Seed(0).numpy().permutation(len(labels))
    if labels.ndim > 1:
        return np.sort(shuffled[:MOST_IMAGES])
    classes, counts = np.unique(labels, return_counts=True)
    largest = classes[np.argsort(-counts, kind="stable")[:MOST_CLASSES]]
    return np.concatenate([shuffled[labels[shuffled] == each][: MOST_IMAGES // len(largest)] for each in largest])


def knows_the_labels(logits: np.ndarray, labels: np.ndarray, orders: Sequence[Sequence[int]] = ()) -> bool:
    """Says whether a start's logits for the images at `probe_positions` name their labels.

    Args:
        logits: A row for each image, of any width.
        labels: A class for each image, or a row of flags if an image may have several.
        orders: Lists of the output that may stand for each class, other than the one of the same index.
    """
    if not np.isfinite(logits).all():
        return False
    if labels.ndim > 1:
        return _knows_the_flags(logits, labels)
    probabilities = softmax(logits, axis=1)
    own_outputs = [labels, *(np.asarray(order)[labels] for order in orders)]
    is_sure_enough = len(np.unique(labels)) >= MANY_CLASSES
    for outputs in own_outputs:
        skill, confidence = _skill_and_confidence(probabilities, labels, outputs)
        if skill > LEAST_SKILL and (is_sure_enough or confidence > LEAST_CONFIDENCE):
            return True
    # Outputs are matched to classes on half of the images and scored on the others, so that no match fits by chance.
    outputs = _matched_outputs(probabilities[::2], labels[::2], int(labels.max()) + 1)[labels]
    skill, confidence = _skill_and_confidence(probabilities[1::2], labels[1::2], outputs[1::2])
    return skill > LEAST_MATCHED_SKILL and confidence > LEAST_CONFIDENCE


def _matched_outputs(probabilities: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Gives each class an output of its own. A class that gets none has an index past the last output."""
    classes = np.unique(labels)
    means = np.stack([probabilities[labels == each].mean(0) for each in classes])
    rows, columns = linear_sum_assignment(means, maximize=True)
    outputs = np.full(count, probabilities.shape[1])
    outputs[classes[rows]] = columns
    return outputs


def _skill_and_confidence(probabilities: np.ndarray, labels: np.ndarray, outputs: np.ndarray) -> tuple[float, float]:
    """Averages over the classes that have an output, so that one large class cannot decide."""
    count = len(np.unique(labels))
    classes = np.unique(labels[outputs < probabilities.shape[1]])
    if count < 2 or len(classes) < min(count, max(FEWEST_CLASSES, count / 2)):
        return 0.0, 0.0
    accuracies = []
    confidences = []
    for each in classes:
        own = probabilities[labels == each]
        output = outputs[labels == each][0]
        accuracies.append((own.argmax(1) == output).mean())
        confidences.append(own[:, output].mean())
    chance = 1 / len(classes)
    skill = (np.mean(accuracies) - chance) / (1 - chance)
    confidence = (np.mean(confidences) - chance) / (1 - chance)
    return float(skill), float(confidence)


def _knows_the_flags(logits: np.ndarray, flags: np.ndarray) -> bool:
    """Takes each output's AUC for its skill, since a rare finding seldom gets a probability over one half."""
    skills = []
    confidences = []
    for scores, is_present in zip(logits.T, flags.T, strict=True):
        if is_present.any() and not is_present.all():
            ranks = rankdata(scores) / len(scores)
            skills.append(2 * (ranks[is_present].mean() - ranks[~is_present].mean()))
            confidences.append(expit(scores[is_present]).mean() - expit(scores[~is_present]).mean())
    if not skills or np.mean(skills) <= LEAST_SKILL:
        return False
    return len(skills) >= MANY_CLASSES or bool(np.mean(confidences) > LEAST_CONFIDENCE)
