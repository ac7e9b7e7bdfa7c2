"""How well a score tells members from non-members. Tied scores pass a threshold together."""

import math

import numpy as np
from scipy import stats

from vestige.core.rng import Seed
from vestige.membership.audit_set import Truth
from vestige.metrics.rates import wilson_interval
from vestige.results.membership import MembershipFigures

RATES = (0.01, 0.001)
RESAMPLES = 300
CURVE = np.logspace(-4, 0, 41)
EPSILON_RATES, DELTA = (0.001, 0.01, 0.1, 0.5), 1e-5


class Ranking:
    def __init__(self, scores: np.ndarray, is_member: np.ndarray) -> None:
        self._order = np.argsort(-scores, kind="stable")
        self._is_member = is_member[self._order]
        self._last_of_ties = np.r_[np.diff(scores[self._order]) != 0, True]

    def curve(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The false and the true positive rate at each threshold."""
        sums = (
            np.cumsum(weights[self._order] * side)[self._last_of_ties] for side in (~self._is_member, self._is_member)
        )
        false, true = (np.r_[0, each / each[-1]] for each in sums)
        return false, true


def tpr_at(curve: tuple[np.ndarray, np.ndarray], rates: np.ndarray | tuple[float, ...]) -> np.ndarray:
    """At the last threshold within each false positive rate. Nothing is interpolated."""
    return curve[1][np.searchsorted(curve[0], np.add(rates, 1e-12), side="right") - 1]


def figures_of(scores: np.ndarray, truth: Truth, tries: int = 1) -> MembershipFigures:
    """`tries` is the number of attacks, among which the bound on ε must hold at once."""
    ranking, rng = Ranking(scores, truth.is_member), Seed(0).numpy()
    members, others = truth.count(True), truth.count(False)

    def summary(weights: np.ndarray) -> np.ndarray:
        return np.r_[np.trapezoid(*(curve := ranking.curve(weights))[::-1]), tpr_at(curve, RATES)]

    # A Bayesian bootstrap of the groups. Unlike resampling, it also moves a threshold that one image sets.
    draws = [
        summary(truth.weights * rng.exponential(size=truth.groups.max() + 1)[truth.groups]) for _ in range(RESAMPLES)
    ]
    (auc, *tprs), (low, high) = summary(truth.weights).tolist(), np.quantile(draws, (0.025, 0.975), axis=0).tolist()
    known: list[float | None] = [tpr if others * rate > 0.999 else None for tpr, rate in zip(tprs, RATES, strict=True)]
    intervals = [
        None if tpr is None else (min(low[i], wilson[0]), max(high[i], wilson[1]))
        for i, tpr in enumerate(known, 1)
        for wilson in [wilson_interval(tpr or 0, max(round(members), 1))]
    ]
    curve, shown = ranking.curve(truth.weights), CURVE[CURVE * others > 0.999]
    return MembershipFigures(
        auc=auc,
        auc_interval=(low[0], high[0]),
        auc_p_value=float(stats.norm.sf((auc - 0.5) * math.sqrt(12 * members * others / (members + others + 1)))),
        tpr_at_1_percent_fpr=known[0],
        tpr_at_1_percent_fpr_interval=intervals[0],
        tpr_p_value=_chance_of(known[0] or 0, round(members), round(others)),
        tpr_at_0_1_percent_fpr=known[1],
        tpr_at_0_1_percent_fpr_interval=intervals[1],
        epsilon_lower_bound=_least_epsilon(tpr_at(curve, EPSILON_RATES), members, others, tries),
        roc=[(float(f"{x:.4g}"), round(float(y), 6)) for x, y in zip(shown, tpr_at(curve, shown), strict=True)],
    )


def _chance_of(tpr: float, members: int, others: int) -> float:
    """That so many members come ahead of the first non-member who is past 1%, if the order is random."""
    caught, false = math.floor(tpr * members + 1e-9), math.floor(RATES[0] * others)
    return float(stats.hypergeom.sf(caught - 1, members + others, members, caught + false)) if caught else 1.0


def _least_epsilon(tprs: np.ndarray, members: float, others: float, tries: int) -> float:
    """(ε, δ)-privacy keeps TPR ≤ exp(ε) FPR + δ. Both rates are taken at their Clopper-Pearson bounds, 95% in all."""
    risk, caught = 0.05 / (2 * len(EPSILON_RATES) * tries), tprs * members
    false = np.floor(np.multiply(EPSILON_RATES, others))
    tpr = np.nan_to_num(stats.beta.ppf(risk, caught, members - caught + 1))
    return float(np.log(np.maximum((tpr - DELTA) / stats.beta.isf(risk, false + 1, others - false), 1)).max())


def by_group(scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, Truth]:
    """Each group's mean normal score. A group on both sides is left out."""
    normal = stats.norm.ppf((stats.rankdata(scores) - 0.5) / len(scores))
    sizes = np.bincount(truth.groups)
    mean, share, weight = (np.bincount(truth.groups, each) / sizes for each in (normal, truth.is_member, truth.weights))
    whole = (share == 0) | (share == 1)
    return mean[whole], Truth(share[whole] == 1, weight[whole], np.arange(whole.sum()))
