"""Puts a verdict into words: why it was given, what its figures mean, and what to do next."""

from dataclasses import dataclass

from vestige.errors import some_of
from vestige.membership.scopes import Scope
from vestige.membership.verdict import Evidence, is_cleared, leaks, strongest, worst_of
from vestige.results.base import Verdict
from vestige.thresholds import (
    ASSUMED_BASE_RATE,
    CLASS_AUC_CEILING,
    MEMBERSHIP_AUC_LIMIT,
    MEMBERSHIP_TPR_LIMIT,
)

FINDINGS: dict[Verdict, str] = {
    "leaks": "One can tell which images were trained on.",
    "inconclusive": "The audit cannot rule out that one can tell which images were trained on.",
    "not_detected": "These attacks can hardly tell which images were trained on.",
}
REMEDY = "Train the model again so that it memorises less, and audit the new one before you release it."
UNKNOWN = "The audit cannot say how many of this model's training images an outsider could single out."
FPR = 0.01
LOOSE_FPR = 0.1


@dataclass(frozen=True)
class Wording:
    """The sentences of `results.membership`."""

    reason: str
    meaning: str
    advice: str
    shown: str = ""


def wording_of(verdict: Verdict, evidence: Evidence, shortfall: tuple[str, str] | None) -> Wording:
    """`shortfall` says what the data lacks for a pass, and what to do about that."""
    if verdict == "leaks":
        return _of_leak(evidence)
    return _of_pass(evidence) if verdict == "not_detected" else _of_doubt(evidence, shortfall)


def most_exposed_first(classes: list[Scope]) -> list[Scope]:
    def exposure(scope: Scope) -> tuple[bool, bool, float]:
        return leaks(scope), not is_cleared(scope), max(each.auc_interval[0] for each in scope.attacks.values())

    return sorted(classes, key=exposure, reverse=True)


def _in_order(evidence: Evidence) -> list[Scope]:
    return [scope for scope in evidence.scopes if not scope.classes] + most_exposed_first(list(evidence.classes))


def _subject(scope: Scope) -> str:
    if scope.classes:
        return f"images of {'class' if len(scope.classes) == 1 else 'the classes'} {some_of(scope.classes)}"
    return scope.kind


def _of_leak(evidence: Evidence) -> Wording:
    first, *others = filter(leaks, _in_order(evidence))
    best = first.attacks[strongest(first)]
    tpr = best.tpr_at_1_percent_fpr or 0
    reason = [f"An attack tells which {_subject(first)} were trained on, with an AUC of {best.auc:.2f}."]
    if tpr:
        reason.append(f"It picks out {tpr:.1%} of them while wrongly accusing 1% of others.")
    if any(scope.kind == "people" for scope in others):
        reason.append("One can also tell which people were.")
    classes = [scope for scope in others if scope.classes]
    if classes and not first.classes:
        reason.append(f"The most exposed are the {_subject(classes[0])}.")
    reason += [check.finding for check in evidence.checks.values() if not check.passed]
    # A leak by the AUC may show only where more false claims are allowed.
    loose = [(x, y) for x, y in best.roc if x >= LOOSE_FPR]
    fpr, tpr = (FPR, tpr) if tpr > MEMBERSHIP_TPR_LIMIT or not loose else loose[0]
    return Wording(" ".join(reason), _meaning(first, fpr, tpr, "about"), REMEDY)


def _of_pass(evidence: Evidence) -> Wording:
    worst = worst_of([scope for scope in evidence.scopes if not scope.classes])
    subjects = "training images or people" if evidence.people else "training images"
    reason = (
        f"At 1% false positives, these attacks pick out at most {worst.tpr_high:.1%} of the {subjects}, and their AUC "
        f"is at most {worst.auc_high:.2f}. Both are within vestige's usual limits, and no class stands out."
    )
    shown = (
        "A small leak could have been missed: one that tells a training image from another up to "
        f"{worst.auc_high:.0%} of the time, or {CLASS_AUC_CEILING:.0%} within one class."
    )
    if any(scope.kind == "small class" for scope in evidence.classes):
        shown += " Some classes have too few images to rule out a larger one."
    if not evidence.people:
        shown += " The data names no patients or people, so this says nothing about a person with several images."
    meaning = _meaning(evidence.images, FPR, worst_of([evidence.images]).tpr_high, "at most about")
    advice = "These attacks give no reason to hold the model back; audit it again whenever it is retrained."
    return Wording(reason, meaning, advice, f"{shown} {evidence.checks['coverage'].finding}")


def _of_doubt(evidence: Evidence, shortfall: tuple[str, str] | None) -> Wording:
    failed = [check for check in evidence.checks.values() if not check.passed]
    if failed:
        return Wording(" ".join(f"{check.finding} {check.advice}" for check in failed), UNKNOWN, failed[0].advice)
    uncleared = [scope for scope in _in_order(evidence) if not is_cleared(scope)]
    if not uncleared:
        advice = shortfall[1] if shortfall else "Leave out membership.attacks, or give more training and test images."
        return Wording(f"The attacks also miss a model that is known to leak. {advice}", UNKNOWN, advice)
    scope = uncleared[0]
    worst = worst_of([scope])
    has_rate = worst.tpr_high < 1
    reach = f"an AUC of {worst.auc:.2f}, which may be as high as {worst.auc_high:.2f}"
    if has_rate:
        reach += f", and may pick out up to {worst.tpr_high:.1%} at 1% false positives"
    lack, advice = shortfall or ("", f"Give more test {_subject(scope)}, or train again with fewer epochs.")
    reason = [f"On the {_subject(scope)}, the attacks have {reach}.", lack]
    if worst.auc > MEMBERSHIP_AUC_LIMIT or worst.tpr > MEMBERSHIP_TPR_LIMIT:
        reason.insert(1, "That is past the limit, but not yet certain, so more data may well show a leak.")
    text = " ".join(filter(None, [*reason, advice]))
    is_known = has_rate and evidence.is_control_found
    return Wording(text, _meaning(scope, FPR, worst.tpr_high, "up to") if is_known else UNKNOWN, advice)


def _meaning(scope: Scope, fpr: float, tpr: float, how_many: str) -> str:
    found = float(f"{tpr * scope.size:.2g}")
    precision = ASSUMED_BASE_RATE * tpr / (ASSUMED_BASE_RATE * tpr + (1 - ASSUMED_BASE_RATE) * fpr)
    held = "photos of the people" if scope.kind == "people" else "copies of the images"
    return (
        f"An outsider with {held} could single out {how_many} {found:,.0f} of the {scope.size:,} {_subject(scope)} "
        f"that this model was trained on. If 1 in {1 / ASSUMED_BASE_RATE:.0f} of those they check was trained on, "
        f"{how_many} {precision:.0%} of their claims would be right."
    )
