"""Says how much data a pass needs, in images or in people."""

import math

from vestige.membership.audit_set import AuditSet
from vestige.thresholds import GROUPED_TRIALS_FOR_A_PASS, TRIALS_FOR_A_PASS

SLIGHT = 1.1
"""The need is a rule of thumb, so a smaller factor is not worth a word."""


def describe(audit_set: AuditSet) -> str:
    """Returns a sentence on what each side holds."""
    truth = audit_set.truth
    sides = []
    for is_member, name in ((True, "training"), (False, "test")):
        people = f" of {truth.people(is_member):,} people" if audit_set.has_people else ""
        sides.append(f"{(truth.is_member == is_member).sum():,} {name} images{people}")
    return f"Membership is tested on {sides[0]} and {sides[1]}."


def shortfall(audit_set: AuditSet) -> tuple[str, str] | None:
    """Returns what the data lacks for a pass, and what to do about it. A large leak shows with far less."""
    truth = audit_set.truth
    is_member = max((False, True), key=lambda side: _factor(audit_set, side))
    factor = _factor(audit_set, is_member)
    if factor < SLIGHT:
        return None
    side = "training" if is_member else "test"
    unit = "people" if audit_set.has_people else "images"
    count = truth.people(is_member)
    needed = 10 * math.ceil(round(count * factor) / 10)
    lack = f"A pass usually takes about {needed:,} {side} {unit} like these, and the audit has {count:,}."
    trials = truth.trials(is_member)
    if trials < 0.9 * count:
        why = "some have many images" if audit_set.has_people else "their classes are not in the training data's mix"
        lack += f" They count as {trials:,.0f}, because {why}."
    if audit_set.is_cut_short:
        return lack, "Raise membership.images or --max-queries, which left test images out."
    if is_member:
        return lack, "A model of so little data can seldom be cleared: train on more, or bound the leak with DP-SGD."
    return lack, f"Give {'images of ' if audit_set.has_people else ''}about {needed - count:,} more test {unit}."


def _factor(audit_set: AuditSet, is_member: bool) -> float:
    """Returns how many times its present size one side should be."""
    trials = audit_set.truth.trials(is_member)
    if audit_set.has_people:
        return max(TRIALS_FOR_A_PASS / audit_set.truth.people(is_member), GROUPED_TRIALS_FOR_A_PASS / trials)
    return TRIALS_FOR_A_PASS / max(round(trials), 1)
