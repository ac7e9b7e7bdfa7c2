"""From a leaky model to a confirmed defence."""

import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from people import STRANGERS, model_of, photos

import vestige
from vestige.attacks.linear import Linear
from vestige.attacks.transfer import TransferSettings
from vestige.extractors.base import Extractor
from vestige.extractors.loading import EXTRACTORS
from vestige.hardening.attempts import Patient
from vestige.judging.judge import JudgeSettings

GUIDE = (Path(__file__).parents[2] / "docs/hardening.md").read_text(encoding="utf-8")
NET = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8))
"""
COSMETIC = """
from vestige.plugin import Defence, settings

@settings
class Small(Defence):
    def outputs(self, logits):
        return logits / 1000

@settings
class Rounded(Defence):
    def outputs(self, logits):
        return (8 * logits).round() / 8

DEFENCES = {"small": Small, "rounded": Rounded}
"""
INPUTS = {"weights": "checkpoint.pt", "private": "private.npz", "public": "public.npz", "effort": "quick"}


@pytest.fixture(autouse=True)
def leaky(tmp_path, monkeypatch):
    """Eight people whom the model is surer of than of any stranger, and audits that take few steps."""
    monkeypatch.chdir(tmp_path)
    rng, labels = np.random.default_rng(2), np.arange(256) % 8
    faces = rng.standard_normal((8, 6, 6))
    np.savez("private", images=photos(faces[labels], 0.3, rng), labels=labels, split=np.arange(256) >= 160)
    np.savez("public", images=STRANGERS)
    torch.save({key: value / 5 for key, value in model_of(faces).state_dict().items()}, "checkpoint.pt")
    Path("net.py").write_text(NET)
    pixels = Extractor("pixels", "pixels", lambda images: (images.flatten(1) - 0.5,) * 2, (6, 6))
    monkeypatch.setitem(EXTRACTORS, "dinov2", lambda _: pixels)
    monkeypatch.setattr("vestige.membership.references.FEWEST_STEPS", 5)
    monkeypatch.setattr("vestige.inversion.control_model.HEAD_STEPS", 30)
    monkeypatch.setattr("vestige.inversion.control_model.SMALL_STEPS", 30)
    monkeypatch.setitem(Linear.presets, "quick", {"steps": 12})
    monkeypatch.setitem(JudgeSettings.presets, "quick", {"steps": 20, "width": 4})
    monkeypatch.setitem(TransferSettings.presets, "quick", {"steps": 5, "queries": 200, "candidates": 1, "arch": "cnn"})


def test_the_guide(command):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    (block,) = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
    lines = [re.sub(r"(?<= )(private|public)", r"\1.npz", line) for line in block.splitlines()]
    audited, hardened, compared = (command(*shlex.split(line)[1:]) for line in lines)
    assert f"To try defences: {lines[1].replace(' --effort quick', '')}" in audited.out
    assert "What now" in Path("before/report.html").read_text() and "unknown-3: better" in compared.out
    found = json.loads(Path("hardened/harden.json").read_text())
    tried, best = {each["name"]: each for each in found["tried"]}, found["recommended"]
    assert list(tried) == ["labels", "unknown-1.5", "unknown-3", "nls", "bido", "adversarial"]
    assert "has none" in tried["bido"]["objection"] and tried["nls"]["objection"] == "It leaks about as much."
    assert best["name"].startswith("unknown") and best["change"]["figures"]["leaking"]["after"] <= 0.25
    assert json.loads(Path(f"hardened/runs/{best['name']}-confirmed/results.json").read_text())["run"]["seed"] == 1
    assert found["code"] in hardened.out and found["finding"].split(",")[0] in Path("hardened/report.html").read_text()
    assert {file: file.read_bytes() for file in before} == before and not list(Path("hardened").rglob("*.pixels"))

    (model := runpy.run_path("net.py")["build"]()).load_state_dict(torch.load("checkpoint.pt"))
    exec(found["code"], names := {"vestige": vestige, "model": model})
    data = np.load("private.npz")
    answers = names["served"]((torch.from_numpy(data["images"][160:])[:, None] * 255).round() / 255).numpy()
    assert (answers == data["labels"][160:]).mean() == pytest.approx(best["accuracy"]) and best["accuracy"] >= 0.97


def test_what_only_hinders_the_attacks_is_never_recommended():
    Path("mine.py").write_text(COSMETIC)
    options = {"plugins": "mine.py", "defence": ["small", "rounded"], "threat": "class", "fail_on": "leaks"}
    with pytest.raises(vestige.GateFailed):
        vestige.harden("net.py:build", **INPUTS, **options, out="hardened")
    found = json.loads(Path("hardened/harden.json").read_text())
    assert found["recommended"] is None and found["finding"].startswith("No defence")
    assert [each["objection"][:11] for each in found["tried"]] == ["It leaks ab", "It hides th"]


def test_a_threshold_costs_new_images_no_more_than_was_allowed():
    rng = np.random.default_rng(0)
    costs = [Patient(None, None, sorted(rng.random(99)), 99, None).threshold_for(0.03) for _ in range(2000)]
    assert 0.028 < np.mean(costs) < 0.031  # Sureness is uniform, so a threshold is its own cost.


def test_bad_input_is_refused_at_once():
    data = np.load("private.npz")
    for options, words in (
        ({"private": (data["images"], data["labels"])}, "takes 30 test images"),
        ({"defence": "outputs", "access": "white-box"}, "not its weights"),
        ({"defence": "magic"}, "no defence 'magic'"),
        ({"defence": "nls", "settings": {"nls.alpha": 1}}, "nls.alpha"),
    ):
        with pytest.raises(vestige.InputError, match=words):
            vestige.harden("net.py:build", **INPUTS | options, out="hardened")
        assert not Path("hardened").exists()
