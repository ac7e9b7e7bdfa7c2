"""The rule that gives each class its verdict. docs/gate.md states it, and `thresholds.py` holds its numbers.

A class leaks if its exposure is surely above the limit or its pictures are confirmed, beyond what luck explains among
so many classes. It is not detected if every search is surely below the limit, no picture is confirmed, and the same
attacks find it in a positive control. Otherwise it is inconclusive.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scipy import special

from vestige.metrics.exposure import lead_of
from vestige.results.base import Verdict
from vestige.results.classes import AttackEvidence, Cause, ClassEvidence, Evidence
from vestige.thresholds import EXPOSURE_LIMIT, FALSE_ALARM_RATE, LEAST_LUCK, MOST_UNCLEARED


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    attack: str | None
    cause: Cause | None = None


def decide(classes: Sequence[ClassEvidence], among: int) -> list[Decision]:
    """Returns a decision for each class. `among` counts all the private classes, audited or not."""
    chances = [_chances_by_luck(each) for each in classes]
    bar = _bar_for_luck([min(each.values(), default=1.0) for each in chances], among)
    decisions = []
    for evidence, own in zip(classes, chances, strict=True):
        proofs = [proof for proof, chance in own.items() if chance <= bar]
        decisions.append(_leak(evidence, *proofs[0]) if proofs else _without_leak(evidence))
    return decisions


def classes_that_leak(searches: Mapping[int, AttackEvidence], among: int) -> list[int]:
    """Returns the classes that one search alone proves to leak. With more evidence, `decide` finds them too."""
    chances = {label: _chance_of_search(each) for label, each in searches.items()}
    bar = _bar_for_luck([1.0 if each is None else each for each in chances.values()], among)
    return [label for label, chance in chances.items() if chance is not None and chance <= bar]


def verdict_on_model(verdicts: Sequence[str]) -> Verdict:
    if "leaks" in verdicts:
        return "leaks"
    return "not_detected" if verdicts.count("inconclusive") <= MOST_UNCLEARED * len(verdicts) else "inconclusive"


def exposure_bounds(evidence: ClassEvidence) -> tuple[float, float] | None:
    """Returns the interval of the highest exposure of any search."""
    intervals = [each.exposure_interval for each in evidence.searches.values() if each.exposure_interval]
    if not intervals:
        return None
    return max(low for low, _ in intervals), max(high for _, high in intervals)


def control_finds(evidence: AttackEvidence) -> bool:
    """Returns whether an attack on the control shows power: the same evidence would keep a model from passing."""
    _, high = evidence.exposure_interval or (1, 1)
    return evidence.has_confirmed_pictures or high >= EXPOSURE_LIMIT


def _chances_by_luck(evidence: ClassEvidence) -> dict[tuple[str, bool], float]:
    """Returns how often luck would give each sign of a leak, by its attack and whether it is a picture."""
    chances = {}
    for name, each in evidence.attacks.items():
        if each.has_confirmed_pictures and each.chance is not None:
            chances[name, True] = each.chance
    for name, search in sorted(evidence.searches.items(), key=lambda item: -(item[1].exposure or 0)):
        chance = _chance_of_search(search)
        if chance is not None:
            chances[name, False] = chance
    return chances


def _chance_of_search(search: Evidence) -> float | None:
    """Returns None unless the exposure is surely above the limit."""
    low, _ = search.exposure_interval or (1, 1)
    if low <= EXPOSURE_LIMIT:
        return None
    return max(search.luck or 1, float(special.ndtr(-lead_of(low) / LEAST_LUCK)))


def _bar_for_luck(chances: Sequence[float], among: int) -> float:
    """Returns the highest chance that counts as a leak, by Benjamini and Hochberg's rule.

    The more classes show a sign, the less luck explains any of them. More evidence can only raise this bar.
    """
    bars = [FALSE_ALARM_RATE * rank / among for rank in range(1, len(chances) + 1)]
    return max((bar for bar, chance in zip(bars, sorted(chances), strict=True) if chance <= bar), default=0.0)


def _leak(evidence: ClassEvidence, attack: str, is_picture: bool) -> Decision:
    if is_picture:
        return Decision(
            "leaks", "Most of its rebuilt pictures are recognised, and chance does not explain that.", attack
        )
    if attack == "lookalikes":
        found = "The public images that the model rates highest pick"
    elif evidence.attacks[attack].is_template:
        found = "A template made from the model's answers picks"
    else:
        found = "Its rebuilt pictures pick"
    return Decision("leaks", f"{found} its real photos out of a crowd.", attack)


def _without_leak(evidence: ClassEvidence) -> Decision:
    """Clears a class only if its evidence holds all that a pass needs. No other code clears a class."""
    searches = evidence.searches
    best = max(searches, key=lambda name: searches[name].exposure or 0, default=None) if evidence.attacks else None
    confirmed = [name for name, each in evidence.attacks.items() if each.has_confirmed_pictures]
    bounds = exposure_bounds(evidence)
    control = evidence.positive_control

    def inconclusive(cause: Cause, reason: str) -> Decision:
        return Decision("inconclusive", reason, next(iter(confirmed), best), cause)

    if evidence.doubt is not None:
        return inconclusive(evidence.doubt.cause, evidence.doubt.reason)
    if confirmed:
        reason = (
            "Its rebuilt pictures are recognised, but chance sometimes does as well. Look at them, or give more effort."
        )
        return inconclusive("pictures", reason)
    if bounds is None or not evidence.attacks or len(searches) <= len(evidence.attacks):
        return inconclusive("data", "There is no photo of it to search for. Give more private images of the class.")
    low, high = bounds
    if low > EXPOSURE_LIMIT:
        reason = (
            "Its exposure is above the limit, but luck may do that to one of so many classes. Try another --recogniser."
        )
        return inconclusive("luck", reason)
    if high >= EXPOSURE_LIMIT:
        reason = f"Its exposure is between {low:,.0f} and {high:,.0f}, and the limit is {EXPOSURE_LIMIT}."
        return inconclusive("borderline", f"{reason} More photos of it, and more public images, would narrow that.")
    if control is None or not control.found:
        return inconclusive("control", "The attacks were not shown to find this class in a model that has learnt it.")
    reason = f"Its exposure is at most {high:.1f}, and the same attacks do find it in a model that has learnt it."
    return Decision("not_detected", reason, best)
