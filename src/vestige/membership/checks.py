"""The named checks of the split and of the model's answers. Each fault could make a leaky model look private."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vestige import thresholds
from vestige.errors import some_of
from vestige.inputs.accuracy import Predictions
from vestige.inputs.cautions import doubts_of_answers
from vestige.membership.audit_set import AuditSet
from vestige.membership.roc import figures_of
from vestige.membership.signals import Signals
from vestige.results.membership import MembershipCheck, MembershipFigures
from vestige.threat import Audit

RETRAIN = "Split the data by person, keeping all of a person's images on one side, and train again."


@dataclass(frozen=True)
class Observed:
    """What the checks look at. Before the long work, the last two are empty."""

    audit: Audit
    audit_set: AuditSet
    is_noisy: bool
    signals: Sequence[Signals] = ()
    """Those of each audited model."""
    blind: Sequence[MembershipFigures] = ()
    """The blind control's figures for the images, and for any people."""


def _passed(finding: str) -> MembershipCheck:
    return MembershipCheck(passed=True, finding=finding)


def _failed(finding: str, advice: str) -> MembershipCheck:
    return MembershipCheck(passed=False, finding=finding, advice=advice)


def _stands_out(figures: MembershipFigures) -> bool:
    rate = thresholds.CHECK_FALSE_ALARM_RATE
    by_tpr = (figures.tpr_at_1_percent_fpr or 0) > thresholds.MEMBERSHIP_TPR_LIMIT and figures.tpr_p_value <= rate
    return by_tpr or (figures.auc > thresholds.CHECK_AUC and figures.auc_p_value <= rate)


def _lead_of_test_images(predictions: Predictions) -> float:
    """Returns by how many standard errors the model is more often right on test images, class by class."""
    labels = predictions.images.labels
    is_test = predictions.images.is_test
    is_right = predictions.predicted == predictions.expected
    sizes = np.maximum(np.bincount(labels), 1)
    right = np.bincount(labels, is_right) / sizes
    test = np.bincount(labels, is_test) / sizes
    variance = (sizes**2 / np.maximum(sizes - 1, 1) * right * (1 - right) * test * (1 - test)).sum()
    return float(((is_right & is_test).sum() - (sizes * right * test).sum()) / np.sqrt(max(variance, 1)))


def _swapped_sides(observed: Observed) -> MembershipCheck:
    leads = (_lead_of_test_images(model.predictions) for model in observed.audit.inputs.targets)
    swapped = observed.audit_set.truth.swapped()
    reversed_attacks = (figures_of(each.answers.log_odds.double().numpy(), swapped) for each in observed.signals)
    if max(leads) > thresholds.SWAPPED_DEVIATIONS or any(map(_stands_out, reversed_attacks)):
        return _failed(
            "The model knows the test images better than the training images, so the two sides seem to be swapped.",
            "Mark the images that it trained on as `train` or 0, and the others as `test` or 1.",
        )
    return _passed("The model does not know the test images better than the training images.")


def _near_copies(observed: Observed) -> MembershipCheck:
    audit_set = observed.audit_set
    near = len(audit_set.near_copies)
    finding = f"{len(audit_set.copies):,} test images are copies of training images, and {near:,} near copies."
    if near > thresholds.MOST_NEAR_COPIES * (near + (~audit_set.truth.is_member).sum()):
        return _failed(
            f"{finding} They were left out, but among so many, others will have been missed.",
            "Give test images that were split off before any augmentation. membership.csv lists the copies.",
        )
    return _passed(f"{finding} They were left out." if near or audit_set.copies else "No test image is a copy.")


def _shared_people(observed: Observed) -> MembershipCheck:
    people = observed.audit_set.people
    if people is None:
        return _passed("The data names no patient or person, so each image counts as one.")
    shared = f"{people.shared:,} of the {people.in_test:,} people or groups with test images also have training images"
    if not people.are_kept_apart:
        return _failed(f"{shared}, so the audit cannot tell whether a person was trained on.", RETRAIN)
    if people.ungrouped > thresholds.MOST_UNGROUPED:
        return _failed(
            f"{people.ungrouped:.0%} of one side's images name no person or group, so those people were not examined.",
            "Name the person of every image.",
        )
    return _passed(f"{shared}. Their test images were left out." if people.shared else "No person is on both sides.")


def _coverage(observed: Observed) -> MembershipCheck:
    audit_set = observed.audit_set
    finding = f"The classes that were examined hold {audit_set.examined:.1%} of the training images."
    if audit_set.unexamined:
        finding += f" No test image was drawn of {some_of(audit_set.unexamined)}."
    if audit_set.examined >= thresholds.LEAST_EXAMINED:
        return _passed(finding)
    more = ", and raise membership.images or --max-queries" if audit_set.is_cut_short else ""
    return _failed(finding, f"Give test images of every class{more}.")


def _hidden_scores(observed: Observed) -> MembershipCheck:
    audit = observed.audit
    if audit.options.access in ("scores", "labels") or audit.target.served:
        return _passed(f"You said that outsiders see only the model's {audit.target.access}.")
    ties = (
        each.answers.log_odds.unique(return_counts=True)[1].max() / len(each.answers.log_odds)
        for each in observed.signals
    )
    if audit.target.access == "labels":
        fault = "gives only labels"
    elif observed.is_noisy:
        fault = "adds noise to its scores"
    elif max(ties, default=0) > thresholds.MOST_TIED:
        fault = "gives many images exactly the same score"
    else:
        return _passed("The model gives its scores in full.")
    access = "labels" if audit.target.access == "labels" else "scores"
    return _failed(
        f"The model {fault}, which hides nothing from someone who has its weights.",
        f"Audit it with its logits as the output or, if the weights never leave your server, add --access {access}.",
    )


def _accuracy(observed: Observed) -> MembershipCheck:
    doubts = doubts_of_answers(observed.audit.target, observed.audit.options)
    if not doubts:
        return _passed("The model's answers fit the labels.")
    names = some_of([observed.audit.inputs.classes.names[label] for label in doubts])
    return _failed(f"The model's answers do not fit the labels of {names}.", next(iter(doubts.values())))


def _learnt_test_images(observed: Observed) -> MembershipCheck | None:
    if not observed.signals:
        return None
    is_hard = ~observed.audit_set.truth.is_member & (observed.signals[0].expected < 0).numpy()
    if is_hard.sum() < thresholds.FEWEST_HARD_IMAGES:
        return _passed("Models that never saw the test images are right on nearly all of them too.")
    accuracy = max(float(each.answers.is_right.numpy()[is_hard].mean()) for each in observed.signals)
    finding = f"The model is right on {accuracy:.0%} of the {is_hard.sum():,} test images that the references miss."
    if accuracy < thresholds.LEARNT_ACCURACY:
        return _passed(finding)
    return _failed(
        f"{finding} It seems to have been trained on them too.",
        "Give test images that it never learnt or, if it is truly that good, models like it in membership.references.",
    )


def _blind_control(observed: Observed) -> MembershipCheck | None:
    if not observed.blind:
        return None
    auc = max(each.auc for each in observed.blind)
    if not any(map(_stands_out, observed.blind)):
        return _passed("Without the model, the training and test images cannot be told apart.")
    return _failed(
        f"The training and test images differ: without the model, they are told apart with an AUC of {auc:.2f}.",
        "Give test images that were split off at random, with a `patient` column if several show one person.",
    )


CHECKS: dict[str, Callable[[Observed], MembershipCheck | None]] = {
    "swapped sides": _swapped_sides,
    "near copies": _near_copies,
    "shared people": _shared_people,
    "coverage": _coverage,
    "hidden scores": _hidden_scores,
    "accuracy": _accuracy,
    "learnt test images": _learnt_test_images,
    "blind control": _blind_control,
}
"""A check gives None until it has what it needs."""


def run_checks(observed: Observed) -> dict[str, MembershipCheck]:
    outcomes = {name: check(observed) for name, check in CHECKS.items()}
    return {name: outcome for name, outcome in outcomes.items() if outcome is not None}
