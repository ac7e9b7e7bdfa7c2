"""The cascade, and the forecast of a dry run."""

from pathlib import Path

import numpy as np
import pytest
from people import FACES, LABELS, OTHERS, PRIVATE, RECOGNISER, STRANGERS, model_of
from torch import nn

import vestige
from vestige.attacks.suites import SUITES
from vestige.inversion import plan
from vestige.judging import recogniser_choice as recognising
from vestige.judging.judge import JudgeSettings

IFGMI = {"prior": "pca", "steps": 8, "pool": 50, "images": 2}


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.setitem(SUITES["white-box"], "standard", {"linear": {"steps": 30}, "template": {}, "ifgmi": IFGMI})

    def run(model, **options):
        usual = {"private": (PRIVATE, LABELS), "public": STRANGERS, "recogniser": nn.Flatten(), "precision": "fp32"}
        options["settings"] = RECOGNISER | {"judge.steps": 40, "judge.width": 4} | options.get("settings", {})
        return vestige.audit(model, out=tmp_path / "run", **usual | options)

    return run


def test_a_dear_attack_runs_only_for_the_undecided_and_no_bar_moves(audit):
    skipping = audit(model_of(FACES)).record
    assert skipping.skipped == ["ifgmi"] and list(skipping.attacks) == ["linear", "template"]
    in_full = audit(model_of(FACES), settings={"ifgmi.steps": 2}).record
    assert not in_full.skipped and in_full.attacks["ifgmi"].images == 10
    assert [x.decoy_margin for x in in_full.classes] == [x.decoy_margin for x in skipping.classes]
    assert skipping.verifier.decoys == in_full.verifier.decoys

    result = audit(model_of(np.r_[FACES[:4], -0.3 * FACES[4:] + 0.1 * OTHERS[4:]]))
    assert ["ifgmi" in each.attacks for each in result.record.classes] == [False] * 4 + [True]
    assert [each.name for each in (result.folder / "reconstructions/ifgmi").iterdir()] == ["4"]
    assert len(list((result.folder / "reconstructions/linear").iterdir())) == 5
    assert "ifgmi, 1 undecided" in result.report.read_text()


def test_a_dry_run_checks_the_inputs_and_leaves_the_folder_alone(patterns, command):
    before = patterns.audit().report.read_bytes()
    done = command(f"{patterns.auditing} --dry-run --out run")
    assert done.code == 0 and all(words in done.out for words in ("Attack: linear", "Training the judge", "GiB"))
    assert Path("run/report.html").read_bytes() == before
    assert "--mean has 2 values" in command(f"{patterns.auditing} --dry-run --mean 0,0").err
    little, much = (patterns.audit(dry_run=True, settings={"judge.steps": steps}) for steps in (2, 10**9))
    assert little.most_seconds > little.seconds and much.seconds > 1000 * little.seconds


def test_a_forecast_trains_no_prior_that_a_setting_gives(patterns, command):
    assert command(f"{patterns.prior} --out given.prior").code == 0
    endless = {"judge.steps": 2, "gmi.gan.steps": 10**9, "gmi.steps": 2}
    data = {"private": "private.npz", "public": "public.npz", "attack": "gmi", "dry_run": True}
    trained, given = (
        vestige.audit(patterns.network, **data, settings=endless | extra).seconds
        for extra in ({}, {"gmi.prior_file": "given.prior"})
    )
    assert trained > 1000 * given


def test_the_full_judge_trains_only_where_a_brief_one_leaves_doubt(tmp_path, monkeypatch):
    monkeypatch.setitem(SUITES["white-box"], "standard", {"linear": {"steps": 30}, "template": {}})
    monkeypatch.setattr(recognising, "LEAST_SMOOTH_ACCURACY", 2)  # So that the recogniser does not judge.
    monkeypatch.setattr(plan, "BRIEF", JudgeSettings(steps=40, width=4))
    monkeypatch.setattr(JudgeSettings, "presets", {"standard": {"steps": 50, "width": 4}})
    usual = {"private": (PRIVATE, LABELS), "public": STRANGERS, "recogniser": nn.Flatten(), "settings": RECOGNISER}
    usual |= {"skip_accuracy_check": True}
    leaky, blank = (vestige.audit(model_of(x), out=tmp_path / str(n), **usual) for n, x in enumerate((FACES, OTHERS)))
    assert (leaky.record.judge.is_brief, leaky.record.judge.steps) == (True, 40)
    assert (blank.record.judge.is_brief, blank.record.judge.steps) == (False, 50)
    assert "leaks" not in blank.verdicts.values()
