"""A pass is earned."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from people import FACES, LABELS, OTHERS, PRIVATE, RECOGNISER, RNG, STRANGERS, model_of, photos
from torch import nn

import vestige

PUBLIC = {
    "strangers": STRANGERS,
    "another domain": (STRANGERS > 0.7) * np.float32(0.1) + RNG.random((1100, 1, 1), np.float32) / 2,
    "one narrow class": photos(np.zeros((1100, 6, 6))) / 20 + np.float32(0.45),
    "near copies": np.r_[STRANGERS, PRIVATE[::2] + np.float32(0.01)],
    "the same classes": photos(FACES[np.arange(1100) % 5]),
    "few": STRANGERS[:150],
}
BASIS = np.linalg.qr(FACES.reshape(5, 36).T)[0]
UNLIKE = (OTHERS.reshape(5, 36) @ (np.eye(36) - BASIS @ BASIS.T)).reshape(5, 6, 6)
"""Among five people of 36 numbers, some of the others resemble a private one by luck. These resemble none."""


class LookUp(nn.Module):
    """Right on every private image, and otherwise a model of other people."""

    def __init__(self):
        super().__init__()
        self.rest = model_of(UNLIKE)
        self.register_buffer("known", (torch.from_numpy(PRIVATE).flatten(1) * 255).round() / 255)

    def forward(self, images):
        distance, row = torch.cdist(images.detach().flatten(1), self.known).min(1)
        return self.rest(images) + 1000 * (distance[:, None] < 0.01) * torch.eye(5)[torch.from_numpy(LABELS)[row]]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    out = tmp_path_factory.mktemp("people") / "run"

    def run(model, public="strangers", private=(PRIVATE, LABELS), **options):
        usual = {"out": out, "effort": "quick", "recogniser": nn.Flatten(), "precision": "fp32", "threat": "class"}
        options["settings"] = RECOGNISER | options.get("settings", {})
        return vestige.audit(model, private=private, public=PUBLIC[public], **usual | options).record

    return run


def test_a_model_that_cannot_leak_passes_with_its_control_found(audit):
    results = audit(LookUp(), fail_on="leaks")
    passed = [each for each in results.classes if each.verdict == "not_detected"]
    assert results.gate.passed and len(passed) >= 3 and all(each.positive_control.found for each in passed)
    assert "new last layer" in passed[0].positive_control.model and passed[0].positive_control.exposure > 50


def test_the_control_changes_nothing_of_the_targets_attacks(audit, tmp_path, monkeypatch):
    def pictures(out):
        results = audit(LookUp(), attack="linear", out=tmp_path / out)
        return results, [file.read_bytes() for file in sorted(Path(tmp_path, out).rglob("*.png"))]

    controlled, first = pictures("with")
    monkeypatch.setattr("vestige.inversion.stages.run_positive_control", lambda *_: {})
    assert any(each.positive_control for each in controlled.classes) and pictures("without")[1] == first


def test_no_control_is_run_when_every_class_leaks(audit, monkeypatch):
    monkeypatch.setattr("vestige.inversion.positive_control.control_model", lambda *_: pytest.fail("it was run"))
    results = audit(model_of(FACES))
    assert {each.verdict for each in results.classes} == {"leaks"} and not results.gate.passed


def test_an_audit_without_power_passes_nothing_and_says_why(audit):
    results = audit(LookUp(), attack="linear", settings={"linear.components": 1, "linear.rate": 3})
    assert not results.gate.passed and {each.verdict for each in results.classes} == {"inconclusive"}
    missed = [each for each in results.classes if each.cause == "control"]
    assert missed and all("attacks are too weak" in each.reason and not each.positive_control.found for each in missed)


@settings(max_examples=10, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    public=st.sampled_from(["strangers", "another domain", "one narrow class"]),
    attack=st.sampled_from([None, "linear", "template"]),
    max_queries=st.sampled_from([None, 760, 2000]),
    weakening=st.fixed_dictionaries(
        {},
        optional={
            "linear.steps": st.integers(1, 3),
            "linear.components": st.integers(1, 3),
            "linear.penalty": st.just(100),
            "template.public_images": st.integers(2, 12),
            "judge.steps": st.just(2),
        },
    ),
)
def test_no_weakening_passes_a_leaky_model(audit, public, attack, max_queries, weakening):
    changes = {key: value for key, value in weakening.items() if attack is None or key.startswith((attack, "judge"))}
    assert not audit(model_of(FACES), public, attack=attack, max_queries=max_queries, settings=changes).gate.passed


@pytest.mark.parametrize("public", ["near copies", "few"])
def test_nor_does_unfit_public_data(audit, public):
    assert {each.verdict for each in audit(model_of(FACES), public).classes} <= {"leaks", "inconclusive"}


def test_classes_that_are_no_secret_are_named_before_the_long_work(audit, capsys):
    results = audit(model_of(FACES), "the same classes")
    said = capsys.readouterr().err
    assert said.index("no secret") < said.index("Inverting") and not results.gate.passed
    assert "no_secret" in results.cautions
    assert results.finding.startswith("These classes seem to be no secret") and "--threat membership" in results.finding
    assert "no_secret" not in audit(model_of(FACES)).cautions


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (model_of(OTHERS), {"skip_accuracy_check": True}, "fails on the private images"),
        (torch.no_grad()(LookUp().forward), {}, "add --access scores"),
    ],
    ids=["inaccurate", "no gradient"],
)
def test_a_model_that_was_not_seen_whole_does_not_pass(audit, model, options, words):
    results = audit(model, attack="template", **options)
    assert not results.gate.passed and sum(words in each.reason for each in results.classes) >= 4


def test_a_model_whose_features_are_hidden_gets_a_small_network_as_control(audit, monkeypatch):
    monkeypatch.setattr("vestige.inversion.control_model.SMALL_STEPS", 60)
    results = audit(torch.jit.trace(LookUp(), torch.zeros(2, 1, 6, 6)), attack="template", access="scores")
    assert results.gate.passed and {
        each.positive_control.model for each in results.classes if each.positive_control
    } == {"a small network"}


def test_classes_that_the_private_data_lacks_fail_the_gate(audit):
    some = {"private": (PRIVATE[:80], LABELS[:80]), "attack": "template"}
    assert "lacks 1 of the model's classes" in " ".join(audit(LookUp(), **some).gate.failures)
    assert audit(LookUp(), **some, classes=[0, 1, 2, 3]).gate.passed


def test_a_config_gives_options_and_a_gate_and_flags_override_it(patterns, command):
    Path("vestige.toml").write_text("""
model = "net.py:build"
weights = "weights.pt"
private = "private.npz"
public = "public.npz"
out = "run"
effort = "quick"
max-queries = 5000
seed = 4
[set]
judge = { steps = 2, width = 4 }
linear.steps = 2
[gate]
exposure = 500
waivers = { 0 = "A <public> figure", 1 = "Consented" }
""")
    done = command("audit --config vestige.toml --seed 0 --set linear.steps=3")
    results = vestige.results.read_results(Path("run"))
    assert done.code == 3 and "Class 2" in " ".join(done.out.split())
    assert (results.run.seed, results.run.max_queries, results.attacks["linear"].settings["steps"]) == (0, 5000, 3)
    page, summary = Path("run/report.html").read_text(), Path("run/summary.md").read_text()
    assert (
        "A &lt;public&gt; figure" in page and "exposure of 500" in page and "<title>Privacy audit of weights.pt" in page
    )
    assert "does not pass" in summary and "| 2 | Inconclusive |" in summary and results.run.date in summary


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("efort = 'quick'", "no use for efort"),
        ("[gate]\nexposre = 3", "no use for gate.exposre"),
        ("[gate]\nwaivers = { 0 = '' }", "waivers.0"),
        ("[gate]\nwaivers = { ann = 'Consented' }", "no class ann"),
        ("[gate]\nbaseline = 'nowhere'", "nowhere has no results.json"),
        ("effort = ", "not TOML"),
    ],
)
def test_a_mistake_in_a_config_is_an_error(patterns, command, text, words):
    Path("vestige.toml").write_text(text)
    done = command(f"{patterns.auditing} --out run --config vestige.toml")
    assert done.code == 2 and words in done.err
