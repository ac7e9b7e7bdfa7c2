"""How well a score tells members from non-members. Tied scores pass a threshold together."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from vestige.core.rng import Seed
from vestige.membership.truth import Truth
from vestige.results.membership import MembershipFigures

RATES = (0.01, 0.001)
CURVE_RATES = np.logspace(-4, 0, 41)
ROUNDS = 8
DRAWS_PER_ROUND = 50
EPSILON_RATES = np.array([0.001, 0.01, 0.1, 0.5])
EPSILON_RISK = 0.05
DELTA = 1e-5


@dataclass(frozen=True, eq=False)
class Curves:
    """Holds the false and the true positive rate at each threshold, with a column for each way to weigh the images."""

    false: np.ndarray
    true: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_member: np.ndarray, weights: np.ndarray) -> "Curves":
        order = np.argsort(-scores, kind="stable")
        last_of_ties = np.r_[np.diff(scores[order]) != 0, True]
        ordered = weights.reshape(len(scores), -1)[order]

        def rates(side: np.ndarray) -> np.ndarray:
            own = side[order]
            sums = np.zeros((own.sum() + 1, ordered.shape[1]))
            np.cumsum(ordered[own], 0, out=sums[1:])
            return np.asarray((sums / sums[-1])[np.r_[0, own.cumsum()[last_of_ties]]])

        return cls(rates(~is_member), rates(is_member))

    def auc(self) -> np.ndarray:
        return np.asarray(np.trapezoid(self.true, self.false, axis=0))

    def tpr_at(self, rates: np.ndarray | float) -> np.ndarray:
        """Returns the true positives at the last threshold within each column's rate. Nothing is interpolated."""
        within = (self.false <= rates + 1e-12).sum(0)
        return np.take_along_axis(self.true, np.maximum(within - 1, 0)[None], 0)[0]


def figures_of(scores: np.ndarray, truth: Truth, tries: int = 1) -> MembershipFigures:
    """Returns one attack's figures. The bound on ε holds at once for as many attacks as `tries`."""
    members = truth.trials(True)
    others = truth.trials(False)
    curve = Curves.of(scores, truth.is_member, truth.weights)
    values = [float(curve.auc()[0]), *(float(curve.tpr_at(rate)[0]) for rate in RATES)]
    lows, highs = _bounds(scores, truth)
    intervals = [(min(low, value), max(high, value)) for value, low, high in zip(values, lows, highs, strict=True)]
    has_percent, has_permille = (others * rate > 0.999 for rate in RATES)
    deviation = math.sqrt((members + others + 1) / (12 * members * others))
    shown = CURVE_RATES[CURVE_RATES * others > 0.999]
    return MembershipFigures(
        auc=values[0],
        auc_interval=intervals[0],
        auc_p_value=float(special.ndtr((0.5 - values[0]) / deviation)),
        tpr_at_1_percent_fpr=values[1] if has_percent else None,
        tpr_at_1_percent_fpr_interval=intervals[1] if has_percent else None,
        tpr_p_value=_chance_of(values[1], round(members), round(others)) if has_percent else 1.0,
        tpr_at_0_1_percent_fpr=values[2] if has_permille else None,
        tpr_at_0_1_percent_fpr_interval=intervals[2] if has_permille else None,
        # Differential privacy bounds the true negatives by the false ones just as it does the positives.
        epsilon_lower_bound=max(_epsilon(scores, truth, 2 * tries), _epsilon(-scores, truth.swapped(), 2 * tries)),
        roc=[(float(f"{x:.4g}"), round(float(y), 6)) for x, y in zip(shown, curve.tpr_at(shown), strict=True)],
    )


def _bounds(scores: np.ndarray, truth: Truth) -> tuple[list[float], list[float]]:
    """Returns the lower and the upper ends of the 95% intervals of the AUC and of the true positives at each rate.

    It is a Bayesian bootstrap of the people. For each end, both sides gain one more trial that goes the other way,
    which for a plain share gives Clopper and Pearson's interval, and keeps an interval wide where nothing was seen.
    """
    rng = Seed(0).numpy()
    lows = []
    highs = []
    for _ in range(ROUNDS):
        draws = rng.exponential(size=(truth.groups.max() + 1, DRAWS_PER_ROUND))
        curves = Curves.of(scores, truth.is_member, truth.weights[:, None] * draws[truth.groups])
        # These are the shares of each side's weight that its real trials keep.
        members = rng.beta(truth.trials(True), 1, DRAWS_PER_ROUND)
        others = rng.beta(truth.trials(False), 1, DRAWS_PER_ROUND)
        auc = curves.auc()
        fewest = [members * curves.tpr_at((rate - 1 + others) / others) for rate in RATES]
        most = [1 - members * (1 - curves.tpr_at(rate / others)) for rate in RATES]
        lows.append([members * others * auc, *fewest])
        highs.append([1 - members * others * (1 - auc), *most])
    return np.quantile(np.hstack(lows), 0.025, axis=1).tolist(), np.quantile(np.hstack(highs), 0.975, axis=1).tolist()


def _chance_of(tpr: float, members: int, others: int) -> float:
    """Returns the chance that a random order puts so many members ahead of the first non-member who is past 1%."""
    caught = math.floor(tpr * members + 1e-9)
    false = math.floor(RATES[0] * others)
    return float(stats.hypergeom.sf(caught - 1, members + others, members, caught + false)) if caught else 1.0


def _epsilon(scores: np.ndarray, truth: Truth, tries: int) -> float:
    """Returns the least ε for which TPR ≤ exp(ε) FPR + δ, with both rates at their Clopper-Pearson bounds."""
    members = truth.trials(True)
    others = truth.trials(False)
    risk = EPSILON_RISK / (2 * len(EPSILON_RATES) * tries)
    caught = members * Curves.of(scores, truth.is_member, truth.weights).tpr_at(EPSILON_RATES)
    false = np.floor(EPSILON_RATES * others)
    tpr = np.nan_to_num(special.betaincinv(caught, members - caught + 1, risk))
    fpr = special.betaincinv(false + 1, others - false, 1 - risk)
    return float(np.log(np.maximum((tpr - DELTA) / fpr, 1)).max())
