"""The gate follows from the verdicts, and only the user's policy accepts a leak."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up_evidence import class_of, gate_of, passes, pictures, quiet
from people import FACES, LABELS, OTHERS, PRIVATE, RECOGNISER, STRANGERS, model_of, photos
from torch import nn

import vestige
from vestige.results.classes import Doubt

PERFECT = pictures(confirmed=1, chance=1e-6)
UNTESTED = class_of(positive_control=None)


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(faces=FACES, private=(PRIVATE, LABELS), **options):
        usual = {"recogniser": nn.Flatten(), "settings": RECOGNISER, "attack": "template", "effort": "quick"}
        usual |= {"private": private, "public": STRANGERS[:500], "threat": "class", "out": "run"}
        try:
            return vestige.audit(model_of(faces), **usual | options).record
        except vestige.GateFailed as failure:
            return failure.result.record

    return run


def test_few_classes_may_be_left_uncleared_whatever_the_cause():
    assert passes([UNTESTED] * 3 + quiet(17)) and not passes([UNTESTED] * 4 + quiet(16))
    assert not passes([UNTESTED] * 3 + [class_of(1.6)] + quiet(16))
    assert not passes([UNTESTED, *quiet(19)], untested=0) and not passes([UNTESTED, *quiet(4)])


def test_a_limit_on_exposure_only_tightens():
    assert passes([class_of(1.3), *quiet(19)]) and not passes([class_of(1.3), *quiet(19)], exposure=10)
    assert not passes([class_of(2.2), *quiet(4)], exposure=1000)


def test_a_waiver_accepts_only_its_class_and_the_gate_says_so():
    leaky = [class_of(3), *quiet(4)]
    assert gate_of(leaky, waivers={"0": "Consented"}).accepted == ["Class 0: leaks, but waived."]
    assert passes(leaky, waivers={"0": "Consented"}) and not passes(leaky, waivers={"1": "Consented"})
    waivers = dict.fromkeys(map(str, range(19)), "Consented")
    assert not passes([*quiet(19), UNTESTED], waivers=waivers)


@pytest.mark.parametrize(
    ("then", "now", "is_excused"),
    [
        (class_of(2.2), class_of(2.3), True),
        (class_of(2.2), class_of(2.6), False),
        (class_of(), class_of(2.2), False),
        (class_of(1.8), class_of(2.0), False),
        (class_of(2.2), class_of(2.2, PERFECT), False),
        (class_of(2.2, PERFECT), class_of(2.2, PERFECT), True),
        (class_of(3), class_of(3.1), False),
        (class_of(2.2), class_of(doubt=Doubt(cause="data", reason="Too few.")), False),
        (UNTESTED, UNTESTED, False),
    ],
    ids=[
        "same",
        "doubled",
        "new",
        "signs",
        "new pictures",
        "same pictures",
        "past the crowd",
        "untested",
        "never tested",
    ],
)
def test_a_baseline_excuses_only_what_it_measured(then, now, is_excused):
    assert passes([now, *quiet(4)], [then, *quiet(4)]) == is_excused


def test_a_baseline_must_be_of_the_same_people_and_the_same_access(audit, monkeypatch, tmp_path):
    faint = FACES + 1.5 * OTHERS
    options = {"faces": faint, "public": STRANGERS, "skip_accuracy_check": True}
    then = audit(**options, out="then")
    excusable = {each.name for each in then.classes if each.verdict == "leaks" and each.exposure < then.crowd / 2}
    waivers = {each.name: "Consented" for each in then.classes if each.name not in excusable}
    gate = {"baseline": "then", "waivers": waivers}
    assert excusable

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    grown = np.r_[PRIVATE, photos(FACES, rng=np.random.default_rng(0))], np.r_[LABELS, np.arange(5)]
    assert audit(**options, private=grown, gate=gate).gate.passed
    assert not audit(**options, gate=gate, access="scores").gate.passed
    with pytest.raises(vestige.InputError, match="audited on these people"):
        audit(OTHERS, (photos(OTHERS[LABELS], rng=np.random.default_rng(0)), LABELS), gate=gate)


def test_a_threat_that_could_not_be_tested_fails_unless_it_was_left_out(audit):
    waived = {"waivers": dict.fromkeys("01234", "Consented")}
    assert audit(gate=waived).gate.passed
    for threat in (None, ["class", "membership"]):
        (failure,) = audit(gate=waived, threat=threat).gate.failures
        assert failure == "Membership could not be tested."


def test_a_policy_changes_no_finding(audit):
    def without_policy(results):
        attacks = {name: replace(each, prepare_seconds=0) for name, each in results.attacks.items()}
        return replace(
            results, gate=None, next_command=None, attacks=attacks, run=replace(results.run, other_queries=0)
        )

    plain = audit(out="plain")
    policies = {"waivers": dict.fromkeys("01234", "Consented")}, {"exposure": 2, "untested": 0}, {"baseline": "plain"}
    for number, policy in enumerate(policies):
        assert without_policy(audit(gate=policy, out=str(number))) == without_policy(plain)
    assert "only because your policy accepts" in Path("0/summary.md").read_text()
