"""Known answers, for the ROC and for each attack."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vestige.membership.audit_set import Truth
from vestige.membership.catalogue import MEMBERSHIP_ATTACKS
from vestige.membership.roc import by_group, figures_of
from vestige.membership.settings import MembershipSettings
from vestige.membership.signals import Dossier
from vestige.membership.verdict import decide
from vestige.options import GateSettings
from vestige.targets.task import MultiLabel, OneClass


def truth_of(members, others, groups=None):
    count = members + others
    return Truth(np.arange(count) < members, np.ones(count), np.arange(count) if groups is None else groups)


def shifted(gap, members, others):
    """Two Gaussians, by their quantiles."""
    first, second = (stats.norm.ppf((np.arange(count) + 0.5) / count) for count in (members, others))
    return figures_of(np.r_[first + gap, second], truth_of(members, others))


def test_two_gaussians():
    figures = shifted(1.0, 3000, 3000)
    assert figures.auc_interval[0] < stats.norm.cdf(1 / math.sqrt(2)) < figures.auc_interval[1] < figures.auc + 0.02
    for rate, (low, high) in (
        (0.01, figures.tpr_at_1_percent_fpr_interval),
        (0.001, figures.tpr_at_0_1_percent_fpr_interval),
    ):
        assert 0 < low < stats.norm.sf(stats.norm.isf(rate) - 1) < high < 0.15
    assert 1 < figures.epsilon_lower_bound < math.log(0.0183 / 0.001)


@given(st.lists(st.integers(0, 3), min_size=4, max_size=30))
def test_the_auc_is_mann_whitneys_even_with_ties(values):
    members, scores = len(values) // 2, np.array(values, float)
    expected = stats.mannwhitneyu(scores[:members], scores[members:]).statistic / members / (len(values) - members)
    assert figures_of(scores, truth_of(members, len(values) - members)).auc == pytest.approx(expected)


def test_saturated_scores_catch_nobody_at_a_low_rate():
    figures = figures_of(np.r_[np.ones(550), np.zeros(450)], truth_of(500, 500))
    assert (figures.tpr_at_1_percent_fpr, figures.tpr_at_0_1_percent_fpr) == (0, None)


def test_images_of_one_patient_count_as_one_trial():
    groups = np.arange(1000) // 10
    scores = np.random.default_rng(0).standard_normal(100)[groups]
    alone, together = (figures_of(scores, truth_of(500, 500, each)) for each in (None, groups))
    assert np.ptp(together.auc_interval) > 2.5 * np.ptp(alone.auc_interval) and together.tpr_at_1_percent_fpr is None
    assert figures_of(*by_group(scores, truth_of(500, 500, groups))).auc == pytest.approx(together.auc)


@pytest.mark.parametrize(
    ("gap", "count", "blind", "verdict"),
    [
        (1.0, 1000, 0, "leaks"),
        (0.15, 5000, 0, "not_detected"),  # Certain, and small.
        (0.3, 120, 0, "inconclusive"),
        (0.0, 80, 0, "inconclusive"),
        (1.0, 1000, 0.5, "inconclusive"),
    ],
)
def test_a_verdict_weighs_size_and_certainty(gap, count, blind, verdict):
    attacks = {"only": shifted(gap, count, count)}
    assert decide(attacks, {}, shifted(blind, count, count), GateSettings(), None).verdict == verdict


def test_the_gate_sets_the_limit():
    limits = GateSettings(membership_auc=0.9, membership_tpr=0.5)
    assert decide({"only": shifted(1, 1000, 1000)}, {}, shifted(0, 99, 99), limits, None).verdict == "not_detected"


def test_log_odds_keep_their_digits():
    logits, first = torch.tensor([[90.0, 0.0], [60.0, -50.0]]), torch.tensor([[True, False]] * 2)
    assert OneClass().log_odds(logits, first).tolist() == [90, 110]
    assert MultiLabel().log_odds(logits, first).tolist() == pytest.approx([0, 50], abs=1e-3)


def test_each_attack_on_one_image():
    def score(name):
        references = torch.tensor([[3.0], [5.0], [-1.0], [1.0]])
        answers = (lambda value=value: torch.tensor([value]) for value in (3.0, 7.0, 0.5))
        chosen = MembershipSettings(references=[{"data": "theirs"}])
        return float(MEMBERSHIP_ATTACKS[name].score(Dossier(*answers, references, references > 2, chosen)))

    assert (score("loss"), score("confidence"), score("lira_offline")) == (3, 7, 3)
    assert score("lira_online") == pytest.approx(stats.norm(4).logpdf(3) - stats.norm(0).logpdf(3))
    assert score("rmia") == pytest.approx(math.log(1 / (1 + math.exp(-3)) / ((1.3 * 0.5 + 0.7) / 2)))
    assert score("label_only") == pytest.approx(0.5 / 0.55)
