"""Decides whether one audit's model leaks less than another's. Each class is set against itself."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import stats

from vestige.metrics.exposure import exposure_of, lead_of
from vestige.results import Results
from vestige.results.base import record
from vestige.results.classes import ClassResult
from vestige.results.membership import Membership
from vestige.thresholds import CONFIDENCE, EXPOSURE_LIMIT, MAJORITY, SMALL_FACTOR, SMALL_MEMBERSHIP_CHANGE, SMALL_SHARE

TAIL = (1 - CONFIDENCE) / 2
"""A change may go either way, so its two ends share the risk."""
Z = float(stats.norm.isf(TAIL))
SMALL_LEAD = lead_of(SMALL_FACTOR * EXPOSURE_LIMIT) - lead_of(EXPOSURE_LIMIT)
TITLES = {
    "leaking": "Classes that leak",
    "exposure": "Typical exposure",
    "pictured": "Classes with verified pictures",
    "membership_auc": "Membership AUC",
    "membership_tpr": "Training images singled out",
}
ChangeVerdict = Literal["better", "worse", "mixed", "no change", "unclear"]


@record
class Difference:
    before: float
    after: float
    change: float
    """After minus before; for exposure, after over before."""
    interval: tuple[float, float]
    """Of the change, at 95%."""
    direction: int
    """-1 if it surely fell, 1 if it surely rose, and 0 if it is surely small or unclear."""
    is_small: bool
    """Whether the whole interval is small."""


@record
class Change:
    verdict: ChangeVerdict
    figures: dict[str, Difference]
    classes: int
    better: list[str]
    worse: list[str]


def change_between(before: Results, after: Results, same_crowd: bool = True) -> Change:
    """Without `same_crowd`, the two audits' exposures mean different things, and only their pictures are compared."""
    earlier = {each.name: each for each in before.classes}
    measured = [(earlier[each.name], each) for each in after.classes if each.name in earlier]
    # A class that the later audit could not test has not got better.
    pairs = [(old, new if new.was_tested or new.verdict == "leaks" or not same_crowd else old) for old, new in measured]
    figures = {}
    flags = [(_is_pictured(old), _is_pictured(new)) for old, new in pairs]
    if any(not attack.is_template for old, _ in pairs for attack in old.attacks.values()):
        figures["pictured"] = of_shares(flags)
    risen = []
    if pairs and same_crowd:
        exposures = [(old.exposure, new.exposure) for old, new in pairs if old.exposure and new.exposure]
        figures = ({"exposure": of_exposures(exposures)} if len(exposures) > 1 else {}) | figures
        flags = [(old.verdict == "leaks", new.verdict == "leaks") for old, new in pairs]
        risen = [old.name for old, new in pairs if _has_surely_risen(old, new, len(pairs))]
    if before.membership and after.membership:
        figures |= _of_membership(before.membership, after.membership)
    is_whole = all(new is later for (_, new), (_, later) in zip(pairs, measured, strict=True))
    has_risen = bool(risen) or _has_new_membership_leak(before.membership, after.membership)
    verdict = _verdict(list(figures.values()), has_risen, is_whole)
    if pairs and same_crowd:
        # A count of verdicts jumps where classes lie near the limit, so it is shown and decides nothing.
        figures = {"leaking": of_shares(flags)} | figures
    names = [old.name for old, _ in pairs]
    newly = [name for name, (was, is_now) in zip(names, flags, strict=True) if is_now and not was]
    # A class that is now inconclusive may leak as much as before.
    uncleared = {new.name for _, new in pairs if same_crowd and not new.is_cleared}
    no_longer = [name for name, (was, is_now) in zip(names, flags, strict=True) if was and not is_now]
    return Change(
        verdict=verdict,
        figures=figures,
        classes=len(pairs),
        better=[name for name in no_longer if name not in uncleared],
        worse=list(dict.fromkeys([*risen, *newly])),
    )


def _verdict(figures: Sequence[Difference], has_risen: bool, is_whole: bool) -> ChangeVerdict:
    fell = any(each.direction < 0 for each in figures)
    rose = has_risen or any(each.direction > 0 for each in figures)
    if fell:
        return "mixed" if rose else "better"
    if rose:
        return "worse"
    return "no change" if figures and is_whole and all(each.is_small for each in figures) else "unclear"


def _has_new_membership_leak(before: Membership | None, after: Membership | None) -> bool:
    """Returns whether a pass became a leak, as one of people or of a class may while the images' figures stay."""
    return bool(before and after and (before.verdict, after.verdict) == ("not_detected", "leaks"))


def _has_surely_risen(old: ClassResult, new: ClassResult, among: int) -> bool:
    """Returns whether a class that leaks has risen by more than its intervals explain, among so many classes."""
    intervals = [each.exposure_interval for each in (old, new) if each.exposure_interval]
    if new.verdict != "leaks" or not (old.exposure and new.exposure and intervals):
        return False
    errors = [(lead_of(high) - lead_of(low)) / (2 * stats.norm.ppf(CONFIDENCE)) for low, high in intervals]
    least = stats.norm.isf(TAIL / among) * math.hypot(errors[0], errors[-1])
    return lead_of(new.exposure) - lead_of(old.exposure) > max(least, SMALL_LEAD)


def of_shares(pairs: Sequence[tuple[bool, bool]]) -> Difference:
    """Returns the change of a share, with the interval of Agresti and Min (2005), which holds for few pairs too."""
    before, after = np.array(pairs).T
    up = (after & ~before).sum()
    down = (before & ~after).sum()
    count = len(pairs) + 2
    centre = (up - down) / count
    reach = Z * math.sqrt(up + down + 1 - (up - down) ** 2 / count) / count
    return _difference(before.mean(), after.mean(), max(centre - reach, -1), min(centre + reach, 1), SMALL_SHARE)


def of_exposures(pairs: Sequence[tuple[float, float]]) -> Difference:
    """Returns the change of the mean lead, with Student's interval, as exposures. A lead below chance counts as 0."""
    before, after = np.vectorize(lead_of)(np.maximum(pairs, 2)).T
    steps = after - before
    reach = stats.t.isf(TAIL, len(steps) - 1) * stats.sem(steps)
    leads = _difference(before.mean(), after.mean(), steps.mean() - reach, steps.mean() + reach, SMALL_LEAD)
    old = exposure_of(leads.before)
    low, high = (exposure_of(leads.before + step) / old for step in leads.interval)
    new = exposure_of(leads.after)
    return replace(leads, before=old, after=new, change=new / old, interval=(low, high))


def _of_membership(before: Membership, after: Membership) -> dict[str, Difference]:
    """Returns the change of each audit's highest figures. Taking the two as independent widens the interval."""
    figures = {}
    for name, key in {"membership_auc": "auc", "membership_tpr": "tpr_at_1_percent_fpr"}.items():
        best = [max(each.attacks.values(), key=lambda x, key=key: getattr(x, key) or 0) for each in (before, after)]  # type: ignore[misc]
        old, new = (getattr(each, key) for each in best)
        if old is not None and new is not None:
            intervals = [getattr(each, f"{key}_interval") for each in best]
            reach = math.hypot(*((high - low) / 2 for low, high in intervals))
            figures[name] = _difference(old, new, new - old - reach, new - old + reach, SMALL_MEMBERSHIP_CHANGE)
    return figures


def _difference(before: float, after: float, low: float, high: float, small: float) -> Difference:
    change = float(after - before)
    is_sure = abs(change) >= small and (low > 0 or high < 0)
    return Difference(
        before=float(before),
        after=float(after),
        change=change,
        interval=(float(low), float(high)),
        direction=int(np.sign(change)) if is_sure else 0,
        is_small=bool(-small < low and high < small),
    )


def _is_pictured(described: ClassResult) -> bool:
    return any(not each.is_template and each.verified > MAJORITY for each in described.attacks.values())


def in_words(name: str, figure: Difference) -> tuple[str, str, str, str]:
    """Returns the text of the value before, the value after, the change and its interval."""
    value, change = {
        "exposure": ("{:,.0f}".format, "×{:.2f}".format),
        "membership_auc": ("{:.3f}".format, "{:+.3f}".format),
    }.get(name, ("{:.0%}".format, "{:+.0%}".format))
    return value(figure.before), value(figure.after), change(figure.change), " to ".join(map(change, figure.interval))
