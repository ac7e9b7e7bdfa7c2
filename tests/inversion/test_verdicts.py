"""The rule for classes keeps the four invariants of a verdict, for pictures and templates together."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_evidence import (
    FOUND,
    SIMULATION,
    class_of,
    gate_of,
    lookalikes,
    passes,
    pictures,
    quiet,
    results_of,
    template,
    verdicts,
)

from vestige.inversion.stages import _strongest
from vestige.inversion.verdict import decide
from vestige.inversion.wording import finding_of, what_was_shown
from vestige.results.base import VERDICTS
from vestige.results.classes import Doubt

DOUBT = Doubt(cause="model", reason="Swapped.")
PERFECT = pictures(confirmed=1, chance=1e-6)
LEADS = st.sampled_from([-1, 0, 0, 0, 0, 0.8, 1.3, 1.6, 1.9, 2.1, 2.6, 3.2])
PICTURES = st.builds(pictures, st.sampled_from([0, 0, 0, 0.4, 1]), st.sampled_from([1e-5, 0.004, 0.03, 0.5]), LEADS)
CLASSES = st.one_of(
    st.just(class_of()),
    st.builds(
        class_of,
        LEADS,
        PICTURES,
        LEADS,
        doubt=st.sampled_from([None, None, None, DOUBT]),
        positive_control=st.sampled_from([FOUND, FOUND, None, replace(FOUND, found=False)]),
    ),
)
MODELS = st.builds(
    lambda some, count: some + quiet(count), st.lists(CLASSES, min_size=1, max_size=4), st.integers(0, 25)
)
LIMITS = st.fixed_dictionaries(
    {},
    optional={
        "exposure": st.sampled_from([10, 50]),
        "untested": st.sampled_from([0, 0.5]),
        "waivers": st.just({"0": "Consented"}),
    },
)
THOROUGH = settings(max_examples=150)


@st.composite
def with_more_evidence(draw, evidence):
    """Returns the same class with a better search, better pictures, better look-alikes or one more attack."""
    attacks = evidence.attacks
    step = draw(st.sampled_from([0.2, 1, 3]))
    drawn = attacks["linear"]
    changes = [
        {"attacks": attacks | {"template": template(attacks["template"].lead + step)}},
        {"attacks": attacks | {"linear": pictures(drawn.confirmed, drawn.chance, drawn.lead + step)}},
        {"attacks": attacks | {"linear": pictures(1, drawn.chance / (1 + 30 * step), drawn.lead)}},
        {"attacks": attacks | {"ifgmi": draw(PICTURES)}},
        {"lookalikes": lookalikes(evidence.lookalikes.lead + step)},
    ]
    return replace(evidence, **draw(st.sampled_from(changes)))


@THOROUGH
@given(MODELS)
def test_a_class_is_cleared_only_with_all_that_a_pass_needs(classes):
    for described in results_of(classes).classes:
        is_proved = described.exposure_interval[1] < 20 and described.attacks["linear"].confirmed <= 0.5
        is_proved &= described.doubt is None and described.positive_control == FOUND
        assert (described.verdict == "not_detected") == is_proved


@pytest.mark.parametrize(
    "lack",
    [
        {"positive_control": None},
        {"attacks": {}},
        {"attacks": {"linear": pictures(), "template": replace(template(0), exposure=None, exposure_interval=None)}},
        {"lookalikes": replace(lookalikes(0), exposure=None, exposure_interval=None)},
        {"attacks": {"template": template(0, reach=6)}},
        {"doubt": DOUBT},
    ],
)
def test_whatever_is_missing_gives_inconclusive(lack):
    assert verdicts([class_of(), class_of(**lack)]) == ["not_detected", "inconclusive"]


@THOROUGH
@given(MODELS, LIMITS, st.data())
def test_more_evidence_never_softens_a_verdict_or_the_gate(classes, limits, data):
    baseline = data.draw(st.none() | st.just(classes) | MODELS)
    label = data.draw(st.integers(0, min(len(classes) - 1, 4)))
    more = [*classes[:label], data.draw(with_more_evidence(classes[label])), *classes[label + 1 :]]
    for before, after in zip(verdicts(classes), verdicts(more), strict=True):
        assert VERDICTS.index(after) <= VERDICTS.index(before)
    assert passes(more, baseline, **limits) <= passes(classes, baseline, **limits)


@THOROUGH
@given(MODELS, LIMITS, st.none() | MODELS)
def test_the_gate_never_passes_a_leak_that_the_user_did_not_accept(classes, limits, baseline):
    leaking = {str(label) for label, verdict in enumerate(verdicts(classes)) if verdict == "leaks"}
    known = {str(label) for label, verdict in enumerate(verdicts(baseline or [])) if verdict == "leaks"}
    gate = gate_of(classes, baseline, **limits)
    if gate.passed:
        assert leaking <= known | limits.get("waivers", {}).keys()
        assert gate.accepted or not leaking


@given(MODELS, st.integers(1, 3))
def test_auditing_more_classes_softens_none(classes, count):
    some = decide(classes[:count], len(classes))
    for alone, together in zip(some, decide(classes, len(classes)), strict=False):
        assert VERDICTS.index(together.verdict) <= VERDICTS.index(alone.verdict)


def test_confirmed_pictures_never_pass_and_a_later_judge_does_not_take_them_back():
    nearly = class_of(drawn=pictures(confirmed=1, chance=0.11))
    assert verdicts([nearly, *quiet(4)])[0] == "inconclusive" and not passes([nearly, *quiet(4)])
    kept = _strongest({0: class_of(), 1: class_of(drawn=PERFECT)}, {0: class_of(drawn=PERFECT), 1: nearly})
    assert verdicts(list(kept.values())) == ["leaks", "leaks"]


@pytest.mark.parametrize(("leaking", "count"), [(1, 6), (2, 62), (1, 1000), (15, 1000)])
def test_perfect_pictures_of_a_few_classes_fail(leaking, count):
    classes = [class_of(drawn=PERFECT)] * leaking + quiet(count - leaking)
    assert verdicts(classes).count("leaks") == leaking and not passes(classes)


def test_a_model_that_points_at_good_lookalikes_leaks():
    (described,) = results_of([class_of(alike=2.5)]).classes
    assert (described.verdict, described.attack) == ("leaks", "lookalikes")


def test_luck_explains_one_class_among_a_thousand_but_not_among_few_nor_many():
    above = class_of(2.05)
    assert [each.cause for each in results_of([above, *quiet(999)]).classes[:2]] == ["luck", None]
    assert verdicts([above, *quiet(19)])[0] == verdicts([above] * 50 + quiet(950))[0] == "leaks"


@pytest.mark.parametrize(
    ("classes", "finding", "shown"),
    [
        (
            [class_of(3), class_of(1.6), class_of()],
            "1 of the 3 audited classes, and the audit is inconclusive for 1",
            "",
        ),
        (
            [class_of(1.6), class_of()],
            "cannot rule out a leak",
            "Not cleared: 0. There, a leak up to an exposure of 35",
        ),
        ([class_of(doubt=DOUBT), *quiet(9)], "cleared 9 of the 10", "a leak of any size could have been missed"),
        ([class_of(1), class_of()], "cleared both", "exposure is at most 10.3"),
    ],
)
def test_the_finding_and_what_a_pass_shows(classes, finding, shown):
    described = results_of(classes).classes
    assert finding in finding_of(described, 1)
    assert shown in what_was_shown(described) and bool(shown) == bool(what_was_shown(described))


@pytest.mark.slow
def test_simulated_models_pass_or_fail_as_they_should():
    audits = SIMULATION["simulate"](20, 10, np.random.default_rng(5))
    passed = {name: sum(passes(evidence) for evidence, _ in each) for name, each in audits.items()}
    assert passed["harmless"] >= 8 and passed["one class"] <= 2 and passed["strong"] == 0
