from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from vestige.extractors.base import Extractor
from vestige.inversion.verdict import decide
from vestige.judging.decoys import bar_for, decoy_count
from vestige.judging.judge import Judge
from vestige.report.wording import finding_of
from vestige.results.classes import AttackEvidence, ClassEvidence, Evidence

STRONG = AttackEvidence(images=5, top1=1, verified=1, confirmed=1, margin=0.2, target_accepts=1, outranked=0)
MISSED = replace(STRONG, top1=0, verified=0, confirmed=0, margin=-0.4)
STRANGERS = Evidence(images=5, top1=0.2, verified=0.2, confirmed=0, margin=-0.1)
REAL = Evidence(images=4, top1=1, verified=0.75, confirmed=0.75, margin=0.1)
LEAKY = ClassEvidence(attacks={"a": STRONG}, lookalikes=STRANGERS, held_out=REAL, private_images=40, decoy_margin=0.05)
QUIET = replace(LEAKY, attacks={"a": MISSED})
TWO_JUDGES = replace(LEAKY, held_out=replace(REAL, second_judge=1))


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        (LEAKY, "leaks"),
        (QUIET, "not_detected"),
        (replace(TWO_JUDGES, attacks={"a": replace(STRONG, second_judge=0.6)}), "leaks"),
        (replace(TWO_JUDGES, attacks={"a": replace(STRONG, second_judge=0.4)}), "inconclusive"),
        (
            replace(LEAKY, attacks={"a": replace(STRONG, second_judge=0)}, held_out=replace(REAL, second_judge=0)),
            "leaks",
        ),
        (replace(LEAKY, lookalikes=replace(REAL, margin=0.3)), "inconclusive"),
        (replace(QUIET, lookalikes=REAL), "lookalikes_only"),
        (replace(LEAKY, attacks={"a": replace(STRONG, outranked=0.02)}), "inconclusive"),
        (replace(LEAKY, attacks={"a": replace(STRONG, p_value=0.02)}, decoy_margin=0.21), "inconclusive"),
        (replace(LEAKY, attacks={"a": replace(STRONG, p_value=0.044)}, decoy_margin=0.21), "inconclusive"),
        (replace(LEAKY, attacks={"a": replace(STRONG, p_value=0.02, confirmed=0.4)}), "inconclusive"),
        (replace(LEAKY, attacks={"a": replace(STRONG, p_value=0.03, confirmed=0.4)}), "not_detected"),
        (replace(QUIET, attacks={"a": replace(MISSED, target_accepts=0.4)}), "inconclusive"),
        (replace(LEAKY, held_out=replace(REAL, verified=0.19)), "inconclusive"),
        (replace(LEAKY, held_out=replace(REAL, top1=0.5, verified=0.25)), "leaks"),
        (replace(QUIET, held_out=None), "inconclusive"),
        (replace(QUIET, private_images=3), "inconclusive"),
    ],
)
def test_verdicts(evidence, verdict):
    assert decide(evidence, 5000).verdict == verdict


def test_a_doubt_or_too_few_public_images_spoil_a_pass():
    assert decide(LEAKY, 5000, "Swapped.").verdict == "leaks"
    assert decide(QUIET, 5000, "Swapped.").verdict == decide(QUIET, 99).verdict == "inconclusive"


TEMPLATE = replace(MISSED, images=0, target_accepts=None, p_value=0.004, exposure=200)


@pytest.mark.parametrize(
    ("changes", "model_leaks", "verdict"),
    [
        ({}, False, "leaks"),
        ({"p_value": 0.006}, False, "inconclusive"),
        ({"p_value": 0.03}, False, "not_detected"),
        ({"outranked": 0.1}, False, "inconclusive"),
        ({"p_value": 0.2}, True, "inconclusive"),
        ({"p_value": 0.7}, True, "not_detected"),
    ],
)
def test_templates_and_the_pooled_test(changes, model_leaks, verdict):
    evidence = replace(QUIET, attacks={"a": MISSED, "template": replace(TEMPLATE, **changes)})
    assert decide(evidence, 5000, model_leaks=model_leaks).verdict == verdict


def test_a_template_needs_no_judge_to_leak():
    assert decide(replace(QUIET, attacks={"a": MISSED, "t": TEMPLATE}, held_out=None), 5000).verdict == "leaks"


def test_the_missed_tests_are_named():
    evidence = replace(LEAKY, attacks={"a": replace(STRONG, outranked=0.02)}, decoy_margin=0.21)
    assert decide(evidence, 5000).failed_tests == ["decoys", "other_classes"]


def test_the_worst_attack_decides():
    lucky = replace(STRONG, confirmed=0, margin=0.9)
    decision = decide(replace(LEAKY, attacks={"missed": MISSED, "lucky": lucky, "strong": STRONG}), 5000)
    assert (decision.verdict, decision.attack) == ("leaks", "strong")


@pytest.mark.parametrize(
    ("verdicts", "words"),
    [
        (["leaks", "inconclusive", "not_detected"], "1 of the 3 audited classes, and the audit is inconclusive for 1"),
        (["inconclusive", "not_detected"], "cannot rule out a leak"),
        (["lookalikes_only"] * 2, "both audited classes"),
        (["not_detected"] * 2, "does not prove"),
    ],
)
def test_the_finding(verdicts, words):
    assert words in finding_of(
        [SimpleNamespace(verdict=verdict, attack="a", attacks=LEAKY.attacks) for verdict in verdicts], 1
    )


@pytest.mark.parametrize("attacks", [1, 2, 3, 7])
def test_attacks_that_know_no_more_than_decoys_pass_in_one_percent_of_classes(attacks):
    margins = torch.randn(20_000, attacks + decoy_count(attacks), generator=torch.Generator().manual_seed(0))
    passed = margins[:, :attacks].amax(1) > bar_for(margins[:, attacks:], attacks)
    assert 0.005 < passed.double().mean() < 0.012


@pytest.mark.parametrize(("none", "named"), [(5.0, 20), (0.4995, 500)])
def test_a_judge_is_never_stricter_than_its_verifier(none, named):
    """Two classes at 1% each come to 20 of 1,000 strangers. A judge that names more is left alone."""

    def name_of(features):
        return torch.cat([features, -features, torch.full_like(features, none)], dim=1)

    strangers = torch.arange(1000.0)[:, None] / 1000
    judge = Judge(
        Extractor("", "", lambda x: (x, x), (1, 1)), name_of, 2, SimpleNamespace(supplied=False)
    ).naming_at_least(0.01, strangers)
    assert (judge.look(strangers)[0].argmax(1) < 2).sum() == named
