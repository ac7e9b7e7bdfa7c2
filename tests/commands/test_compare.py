"""`compare` proves a change."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from made_up_evidence import class_of, results_of
from people import OTHERS, RECOGNISER, STRANGERS, model_of, photos

import vestige
from vestige.report.changes import change_between, of_exposures, of_shares

LABELS = np.arange(120) // 12
FACES = (RNG := np.random.default_rng(1)).standard_normal((10, 6, 6))
PRIVATE = photos(FACES[LABELS], rng=RNG)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")

    def audit(name, model, **options):
        usual = {"private": (PRIVATE, LABELS), "public": STRANGERS, "effort": "quick", "skip_accuracy_check": True}
        usual |= {"recogniser": torch.nn.Flatten(), "settings": RECOGNISER | {"linear.steps": 20}, "precision": "fp32"}
        return vestige.audit(model, out=folder / name, reuse=folder / "kept", **usual | options)

    # It keeps the first five people, so it is still accurate enough to be tested.
    return audit, audit("leaky", model_of(FACES)), audit("<b>", model_of(np.r_[FACES[:5], OTHERS]))


def test_intervals_of_paired_figures():
    assert of_shares([(True, False)] * 5).direction == -1 and of_shares([(True, False)] * 2).direction == 0
    # Significant, and too small to count.
    many = of_shares([(True, False)] * 150 + [(False, True)] * 86 + [(True, True)] * 1364)
    assert many.interval == pytest.approx((-0.0587, -0.0212), abs=2e-4) and many.direction == 0
    fallen = of_exposures([(100, 20), (100, 22), (100, 18), (100, 20)])
    assert fallen.change == pytest.approx(0.2, abs=0.002) and fallen.direction == -1
    unclear = of_exposures([(100, 1), (1, 50), (20, 2)])
    assert (unclear.direction, unclear.is_small) == (0, False)


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([0] * 1000, [3.1] * 100 + [0] * 900, "worse"),
        ([0] * 200, [3.1] + [0] * 199, "worse"),
        ([1.96] * 100, [1.93] * 100, "no change"),
        ([2.5] * 100, [1.5] * 99 + [4], "mixed"),
        ([2.5] * 100, [1.5] * 100, "better"),
        ([1, 1.3, 1], [1.3, 1, 1], "unclear"),
    ],
)
def test_no_change_means_surely_small(before, after, verdict):
    runs = [results_of([class_of(lead) for lead in leads]) for leads in (before, after)]
    for each in runs:
        each.membership = None
    assert change_between(*runs).verdict == verdict


def test_a_change_is_shown_by_class_in_pictures_and_as_json(runs, command, tmp_path):
    _, before, after = runs
    done = command("compare", after.folder, before.folder, "--out", tmp_path / "new/both.html")
    page, change = (tmp_path / "new/both.html").read_text(), json.loads((tmp_path / "new/both.json").read_text())
    change = change["rows"][1]["change"]
    assert done.code == 0 and "leaky: worse" in done.out and "&lt;b&gt;" in page and page.count('alt="Rebuilt"') == 36
    assert change["verdict"] == "worse" and not change["better"] and set(change["worse"]) == set("56789")
    assert change["figures"]["leaking"]["change"] == 0.5 and change["figures"]["leaking"]["interval"][0] > 0


def test_a_class_that_was_not_tested_has_not_got_better(runs):
    before = runs[1].record

    def with_all(**changes):
        return replace(before, classes=[replace(each, exposure=2, **changes) for each in before.classes])

    assert change_between(before, with_all(verdict="not_detected")).verdict == "better"
    assert change_between(before, with_all(verdict="inconclusive", cause="model")).verdict == "unclear"
    assert change_between(before, with_all(verdict="not_detected")).better
    assert not change_between(before, with_all(verdict="inconclusive", cause="borderline")).better


def test_another_seed_is_neither_better_nor_worse_and_a_report_without_pictures_gives_none(runs, tmp_path):
    audit, first, _ = runs
    second = audit("seed", model_of(FACES), seed=1, private_images=False)
    (tmp_path / "both.json").write_text("mine")
    comparison = vestige.compare([first, second], out=tmp_path / "both.html")
    assert comparison.rows[1].change.verdict in ("no change", "unclear")
    assert "jpeg" not in comparison.page.read_text()
    assert (tmp_path / "both.json").read_text() == "mine" and comparison.record.name == "both-2.json"


def test_runs_of_data_that_has_changed_are_judged_alike(patterns, command):
    patterns.audit(out="before")
    np.savez("private", images=patterns.images[3:], labels=patterns.labels[3:])
    patterns.audit(out="after", classes=[0, 2], settings={"linear.steps": 1})
    done = command("compare before after --out both.html")
    change = json.loads(Path("both.json").read_text())["rows"][1]["change"]
    assert "one new judge" in done.out and "attack settings" in done.out
    assert (change["classes"], list(change["figures"])) == (2, ["pictured"])
    Path("private.npz").rename("moved.npz")
    assert "Give --private and --public" in command("compare before after --out both.html").err
    assert command("compare before after --out both.html --private moved.npz").code == 0
    shutil.rmtree("before/reconstructions/linear/0")
    assert "lacks some of its recon" in command("compare before after --out both.html --private moved.npz").err
    assert "has no results.json" in command("compare before nowhere --out both.html").err


def test_runs_of_membership_alone_show_its_verdict_and_no_count_of_classes(tmp_path, monkeypatch, command):
    monkeypatch.setattr("vestige.membership.references.FEWEST_STEPS", 2)
    labels = np.arange(200) % 10
    private = {"images": photos(FACES[labels], rng=RNG), "labels": labels, "split": np.arange(200) >= 100}
    run = vestige.audit(model_of(FACES), private=private, threat="membership", effort="quick", out=tmp_path / "run")
    printed = command("compare", run.folder, run.folder, "--out", tmp_path / "both.html").out
    assert printed.splitlines()[2].split()[2:7] == ["-", "-", "-", "-", "inconclusive"]
    cleared, leaking = (
        replace(run.record, membership=replace(run.record.membership, verdict=verdict))
        for verdict in ("not_detected", "leaks")
    )
    assert change_between(cleared, leaking).verdict == "worse"
