"""The rule that turns the evidence into one verdict. It knows nothing of the user's limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vestige.membership.checks import CHECKS
from vestige.membership.scopes import Scope
from vestige.results.base import Verdict
from vestige.results.membership import MembershipCheck, MembershipFigures, MembershipWorst
from vestige.thresholds import (
    CLASS_AUC_CEILING,
    CLASS_TPR_CEILING,
    FIGURES_TRIED,
    MEMBERSHIP_AUC_LIMIT,
    MEMBERSHIP_FALSE_ALARM_RATE,
    MEMBERSHIP_TPR_LIMIT,
    SMALL_CLASS_DOUBT_RATE,
)

LEVELS = 3
"""The images, the people and the classes each get a share of the false alarms."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that a verdict rests on."""

    images: Scope
    people: Scope | None
    classes: Sequence[Scope]
    checks: Mapping[str, MembershipCheck]
    """By name. One of them holds the share of the data that was examined against its threshold."""
    is_control_found: bool

    @property
    def scopes(self) -> list[Scope]:
        return [self.images, *([self.people] if self.people else []), *self.classes]

    @property
    def is_comparable(self) -> bool:
        """Whether the sides are alike, without which telling them apart says nothing about the model."""
        return self._has_passed("blind control")

    @property
    def is_complete(self) -> bool:
        """Whether the figures' upper bounds are all that a pass still needs."""
        has_figures = bool(self.classes) and all(scope.attacks for scope in self.scopes)
        is_checked = all(map(self._has_passed, CHECKS))
        return has_figures and is_checked and self.is_control_found

    def _has_passed(self, name: str) -> bool:
        return name in self.checks and self.checks[name].passed


def decide(evidence: Evidence) -> Verdict:
    if evidence.is_comparable and any(map(leaks, evidence.scopes)):
        return "leaks"
    if evidence.is_complete and all(map(is_cleared, evidence.scopes)):
        return "not_detected"
    return "inconclusive"


def leaks(scope: Scope) -> bool:
    return any(_is_past_limit(figures, scope) for figures in scope.attacks.values())


def is_cleared(scope: Scope) -> bool:
    return not leaks(scope) and all(_is_within(figures, scope) for figures in scope.attacks.values())


def strongest(scope: Scope) -> str:
    """Returns the attack that picks out the most members, among those that show a leak if any does."""

    def strength(name: str) -> tuple[bool, float, float]:
        figures = scope.attacks[name]
        return _is_past_limit(figures, scope), figures.tpr_at_1_percent_fpr or 0, figures.auc

    return max(scope.attacks, key=strength)


def worst_of(scopes: Sequence[Scope]) -> MembershipWorst:
    """Returns the highest figures, which are what the gate holds against the user's limits.

    The highest of many classes is mostly luck, so a class that is cleared counts only with what it surely shows.
    """
    aucs = []
    tprs = []
    for scope in scopes:
        counts_whole = not scope.classes or not is_cleared(scope)
        for figures in scope.attacks.values():
            if counts_whole:
                aucs.append((figures.auc, figures.auc_interval[1]))
                tprs.append((figures.tpr_at_1_percent_fpr or 0, _tpr_interval(figures)[1]))
            else:
                auc, tpr = _surely(figures, scope)
                aucs.append((auc, auc))
                tprs.append((tpr, tpr))
    auc, auc_high = map(max, zip(*aucs, strict=True))
    tpr, tpr_high = map(max, zip(*tprs, strict=True))
    return MembershipWorst(auc=auc, auc_high=auc_high, tpr=tpr, tpr_high=tpr_high)


def _surely(figures: MembershipFigures, scope: Scope) -> tuple[float, float]:
    """Returns the lower bounds of the AUC and the true positives, or 0 for one that luck could explain."""
    rate = MEMBERSHIP_FALSE_ALARM_RATE / (LEVELS * FIGURES_TRIED * scope.among)
    auc = figures.auc_interval[0] if figures.auc_p_value <= rate else 0
    tpr = _tpr_interval(figures)[0] if figures.tpr_p_value <= rate else 0
    return auc, tpr


def _is_past_limit(figures: MembershipFigures, scope: Scope) -> bool:
    auc, tpr = _surely(figures, scope)
    return auc > MEMBERSHIP_AUC_LIMIT or tpr > MEMBERSHIP_TPR_LIMIT


def _is_within(figures: MembershipFigures, scope: Scope) -> bool:
    if scope.kind == "small class":
        return figures.auc <= CLASS_AUC_CEILING or figures.auc_p_value > SMALL_CLASS_DOUBT_RATE / scope.among
    auc = CLASS_AUC_CEILING if scope.classes else MEMBERSHIP_AUC_LIMIT
    tpr = CLASS_TPR_CEILING if scope.classes else MEMBERSHIP_TPR_LIMIT
    return figures.auc_interval[1] <= auc and _tpr_interval(figures)[1] <= tpr


def _tpr_interval(figures: MembershipFigures) -> tuple[float, float]:
    return figures.tpr_at_1_percent_fpr_interval or (0, 1)
