"""The invariants of a verdict, on the real rule, the real figures and the real gate."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats

from vestige.gate import Policy, decide_gate
from vestige.membership import scopes
from vestige.membership.checks import CHECKS
from vestige.membership.threat import MembershipThreat
from vestige.membership.truth import Truth
from vestige.membership.verdict import Evidence, decide, worst_of
from vestige.membership.wording import wording_of
from vestige.options import GateSettings
from vestige.results.base import VERDICTS
from vestige.results.membership import MembershipCheck

PASSED = dict.fromkeys(CHECKS, MembershipCheck(passed=True, finding="Sound."))
FAILED = MembershipCheck(passed=False, finding="Unsound.", advice="Mend it.")
SEEDS = range(40)


def evidence_of(scores, is_member, labels, people=None):
    groups = np.arange(len(labels)) if people is None else people
    audit_set = SimpleNamespace(
        truth=Truth(is_member, np.ones(len(labels)), groups),
        labels=torch.from_numpy(labels)[:, None],
        people=SimpleNamespace(in_training=len(set(groups[is_member]))),
        has_people=people is not None,
    )
    return Evidence(
        images=scopes.of_images(scores, audit_set),
        people=scopes.of_people(scores, audit_set),
        classes=scopes.of_classes(scores, audit_set, [f"c{label}" for label in range(labels.max() + 1)]),
        checks=PASSED,
        is_control_found=True,
    )


def one_attack(gaps, labels, people=None, seed=0):
    is_member = np.arange(len(labels)) < len(labels) // 2
    scores = np.random.default_rng(seed).standard_normal(len(labels)) + gaps * is_member
    return evidence_of({"only": scores}, is_member, labels, people)


@cache
def drawn(seed):
    """Returns the evidence of two attacks on a model that leaks anything from nothing to much, in some classes."""
    rng = np.random.default_rng(seed)
    count = rng.choice([200, 1600, 1600])
    is_member = np.arange(count) < count // 2
    labels = rng.choice(4, count, p=[0.6, 0.3, 0.08, 0.02])
    gaps = rng.choice([0, 0, 0, 0, 0.3, 2], (2, 4)) * (seed % 4 > 0)
    scores = {f"a{n}": rng.standard_normal(count) + gap[labels] * is_member for n, gap in enumerate(gaps)}
    return evidence_of(scores, is_member, labels, np.arange(count) // 2 if seed % 3 == 0 else None)


def passes_gate(evidence, baseline=None, **limits):
    def results_of(evidence):
        membership = SimpleNamespace(
            verdict=decide(evidence),
            worst=worst_of(evidence.scopes),
            is_bounded=evidence.is_complete,
            checks=evidence.checks,
            positive_control=SimpleNamespace(found=evidence.is_control_found),
            attacks={},
            groups=None,
            references=2,
        )
        run = SimpleNamespace(access="scores", max_queries=None, effort="standard")
        return SimpleNamespace(membership=membership, run=run, threats=["membership"], not_tested={})

    policy = Policy(GateSettings(**limits), baseline and results_of(baseline), is_known_data=True)
    return decide_gate(results_of(evidence), {"membership": MembershipThreat()}, policy).passed


def with_less(evidence):
    """Yields the evidence without one attack, without the people, or without one class."""

    def without(scope, name):
        return scope and replace(scope, attacks={key: each for key, each in scope.attacks.items() if key != name})

    for name in evidence.images.attacks:
        classes = [without(scope, name) for scope in evidence.classes]
        yield replace(
            evidence, images=without(evidence.images, name), people=without(evidence.people, name), classes=classes
        )
    yield replace(evidence, people=None)
    yield from (replace(evidence, classes=[each]) for each in evidence.classes)


def test_the_draws_reach_every_verdict():
    assert all(sum(decide(drawn(seed)) == verdict for seed in SEEDS) >= 5 for verdict in VERDICTS)


def test_whatever_is_missing_or_failed_gives_no_pass():
    for evidence in map(drawn, SEEDS):
        lacking = [replace(evidence, is_control_found=False), replace(evidence, classes=[])]
        for name in CHECKS:
            lacking.append(replace(evidence, checks=PASSED | {name: FAILED}))
            lacking.append(replace(evidence, checks={key: each for key, each in PASSED.items() if key != name}))
        for each in lacking:
            assert decide(each) != "not_detected"
            assert not passes_gate(each, membership_auc=1, membership_tpr=1)


def test_more_evidence_never_softens_the_verdict_or_the_gate():
    for evidence in map(drawn, SEEDS):
        for less in with_less(evidence):
            assert VERDICTS.index(decide(evidence)) <= VERDICTS.index(decide(less))
            for auc, tpr in ((0.55, 0.03), (0.6, 0.05), (0.8, 0.5), (0.95, 1)):
                limits = {"membership_auc": auc, "membership_tpr": tpr}
                assert passes_gate(evidence, **limits) <= passes_gate(less, **limits)


def test_a_failed_check_or_control_leaves_a_leak_standing_unless_the_sides_differ():
    for evidence in (each for each in map(drawn, SEEDS) if decide(each) == "leaks"):
        assert decide(replace(evidence, is_control_found=False)) == "leaks"
        for name in CHECKS:
            failed = replace(evidence, checks=PASSED | {name: FAILED})
            assert decide(failed) == ("inconclusive" if name == "blind control" else "leaks")
            assert not passes_gate(failed, baseline=failed)


def test_by_default_the_gate_passes_just_what_the_verdict_does():
    for evidence in map(drawn, SEEDS):
        assert passes_gate(evidence) == (decide(evidence) == "not_detected")


def test_a_limit_accepts_a_leak_only_if_it_covers_that_very_figure():
    for evidence in (each for each in map(drawn, SEEDS) if decide(each) == "leaks"):
        highest = max(each.auc for each in evidence.images.attacks.values())
        assert not passes_gate(evidence, membership_auc=max(highest, 0.6), membership_tpr=0.05)
        assert passes_gate(evidence, membership_auc=1, membership_tpr=1) and passes_gate(evidence, baseline=evidence)


def test_every_verdict_has_its_words():
    for evidence in map(drawn, SEEDS):
        wording = wording_of(decide(evidence), evidence, None)
        assert wording.meaning.count(". ") <= 1 and wording.advice.count(". ") == 0
        assert bool(wording.shown) == (decide(evidence) == "not_detected")


@pytest.mark.parametrize(
    ("gap", "count", "verdict"),
    [(1.0, 1000, "leaks"), (0.15, 5000, "not_detected"), (0.3, 120, "inconclusive"), (0.0, 80, "inconclusive")],
)
def test_a_verdict_weighs_size_and_certainty(gap, count, verdict):
    assert decide(one_attack(gap, np.arange(2 * count) % 2)) == verdict


def test_a_pass_bounds_people_too():
    photos = 10
    people = np.arange(2 * 150 * photos) // photos
    gap = stats.norm.ppf(0.61) * (2 / photos) ** 0.5
    assert all(decide(one_attack(gap, people % 2, people, seed)) != "not_detected" for seed in range(10))


def test_a_class_with_three_test_images_stops_a_pass():
    labels = np.arange(4000) % 2
    labels[:30] = labels[-3:] = 2
    evidence = one_attack(10 * (labels == 2), labels)
    assert decide(evidence) == "inconclusive" and "class c2" in wording_of("inconclusive", evidence, None).reason


def test_many_rare_classes_leak_together():
    labels = np.where(np.arange(8000) % 4000 < 120, 2 + np.arange(8000) % 40, np.arange(8000) % 2)
    evidence = one_attack(1.2 * (labels > 1), labels)
    assert decide(evidence) == "leaks" and "the classes" in wording_of("leaks", evidence, None).reason


def test_a_hundred_harmless_classes_pass():
    assert decide(one_attack(0, np.arange(4000) % 100)) == "not_detected"
