"""Known answers, for the ROC and for each attack."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vestige.defences.outputs import OutputDefence
from vestige.membership.catalogue import MEMBERSHIP_ATTACKS
from vestige.membership.roc import figures_of
from vestige.membership.scopes import person_scores
from vestige.membership.settings import MembershipSettings
from vestige.membership.signals import Answers, Signals
from vestige.membership.truth import Truth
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
        assert low < stats.norm.sf(stats.norm.isf(rate) - 1) < high < 0.15
    assert figures.tpr_at_1_percent_fpr_interval[0] > 0.06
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
    assert figures_of(person_scores(scores, groups), truth_of(50, 50)).auc == pytest.approx(together.auc)


@pytest.mark.parametrize("shared", [0, 0.5, 3])
def test_a_persons_score_does_not_depend_on_their_number_of_images(shared):
    rng = np.random.default_rng(0)
    groups = np.arange(4000).repeat(np.where(np.arange(4000) < 2000, 1, 10))
    scores = person_scores(rng.standard_normal(len(groups)) + shared * rng.standard_normal(4000)[groups], groups)
    assert figures_of(scores, truth_of(2000, 2000)).tpr_at_1_percent_fpr < 0.02


def test_the_upper_bounds_hold_at_the_limit():
    rng = np.random.default_rng(0)
    gap = stats.norm.isf(0.01) - stats.norm.isf(0.05)
    truth = truth_of(300, 300)
    draws = [figures_of(rng.standard_normal(600) + gap * truth.is_member, truth) for _ in range(100)]
    assert sum(each.tpr_at_1_percent_fpr_interval[1] < 0.05 for each in draws) <= 5
    assert sum(each.auc_interval[1] < stats.norm.cdf(gap / math.sqrt(2)) for each in draws) <= 5


def test_epsilon_is_bounded_by_the_true_negatives_too():
    right_on_all_members = np.r_[np.ones(9000), np.zeros(1000)] + np.random.default_rng(0).random(10_000) / 10
    assert 3 < figures_of(right_on_all_members, truth_of(5000, 5000)).epsilon_lower_bound < math.log(0.2 * 5000)


@pytest.mark.parametrize("served", [{"top": 1}, {"top": 2}, {"top": 1, "decimals": 2}])
def test_hidden_classes_share_the_missing_probability(served):
    probabilities = torch.tensor([[0.4, 0.3, 0.2, 0.1], [0.99, 0.005, 0.003, 0.002]])
    logits = OutputDefence(**served).served(probabilities.log())
    assert OneClass().log_odds(logits, torch.eye(4, dtype=bool)[[0, 0]]).sigmoid().tolist() == pytest.approx(
        [0.4, 0.99], abs=1e-3
    )


def test_a_hidden_class_never_overtakes_the_served_one():
    logits = OneClass().logits(torch.tensor([[0.3, 0.0]]))
    assert float(OneClass().log_odds(logits, torch.tensor([[True, False]]))) == pytest.approx(0, abs=1e-3)


def test_the_mixture_finds_what_references_that_are_less_sure_hide():
    rng = np.random.default_rng(0)
    truth = truth_of(1500, 1500)
    ease = rng.standard_normal(3000)
    answers = np.where(truth.is_member, 7 + 0.5 * ease, 1 + 4 * ease) + np.where(truth.is_member, 1, 2) * rng.normal(
        size=3000
    )
    trained_on = torch.arange(2)[:, None] == torch.arange(3000) % 2
    references = torch.from_numpy(ease + 0.3 * rng.standard_normal((2, 3000))) + trained_on
    signals = Signals(Answers(*[torch.from_numpy(answers)] * 4), references, trained_on, MembershipSettings())
    found = {
        name: figures_of(attack.score(signals).numpy(), truth).tpr_at_1_percent_fpr
        for name, attack in MEMBERSHIP_ATTACKS.items()
    }
    assert found.pop("mixture") > max(found.values()) + 0.05


def test_log_odds_keep_their_digits():
    logits, first = torch.tensor([[90.0, 0.0], [60.0, -50.0]]), torch.tensor([[True, False]] * 2)
    assert OneClass().log_odds(logits, first).tolist() == [90, 110]
    assert MultiLabel().log_odds(logits, first).tolist() == pytest.approx([0, 50], abs=1e-3)


def test_each_attack_on_one_image():
    def score(name):
        references = torch.tensor([[3.0], [5.0], [-1.0], [1.0]])
        answers = Answers(*torch.tensor([[3.0], [7.0], [1.0], [0.5]]))
        settings = MembershipSettings(references=[{"data": "theirs"}])
        return float(MEMBERSHIP_ATTACKS[name].score(Signals(answers, references, references > 2, settings)))

    assert (score("loss"), score("confidence"), score("lira_offline")) == (3, 7, 3)
    assert score("lira_online") == pytest.approx(stats.norm(4).logpdf(3) - stats.norm(0).logpdf(3))
    assert score("rmia") == pytest.approx(math.log(1 / (1 + math.exp(-3)) / ((1.3 * 0.5 + 0.7) / 2)))
    assert score("label_only") == pytest.approx(0.5 / 0.55)
