"""From a leaky model to a confirmed defence."""

import errno
import json
import re
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from people import STRANGERS, model_of, photos
from safetensors.torch import load_file

import vestige
from vestige.attacks.linear import Linear
from vestige.attacks.transfer import TransferSettings
from vestige.extractors.base import Extractor
from vestige.extractors.loading import EXTRACTORS
from vestige.hardening import audits, by_retraining, training
from vestige.hardening.by_serving import threshold_for
from vestige.hardening.candidates import Candidate
from vestige.hardening.search import Attempt
from vestige.inputs.access import UNDEFENDED
from vestige.judging import decoys
from vestige.judging.judge import JudgeSettings
from vestige.options import TrainOptions
from vestige.results import read_results

DOCS = Path(__file__).parents[2] / "docs"
NET = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8))

def pixels():
    return nn.Flatten()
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
INPUTS |= {"threat": "class", "out": "hardened"}


@pytest.fixture(autouse=True)
def leaky(tmp_path, monkeypatch):
    """Eight people whom the model is surer of than of any stranger, and audits that take few steps."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(2)
    labels = np.arange(256) % 8
    faces = rng.standard_normal((8, 6, 6))
    np.savez("private", images=photos(faces[labels], 0.3, rng), labels=labels, split=np.arange(256) >= 160)
    np.savez("public", images=STRANGERS)
    torch.save({key: value / 5 for key, value in model_of(faces).state_dict().items()}, "checkpoint.pt")
    Path("net.py").write_text(NET)
    pixels = Extractor("pixels", "pixels", lambda images: (images.flatten(1) - 0.5,) * 2, (6, 6))
    monkeypatch.setitem(EXTRACTORS, "dinov2", lambda _: pixels)
    monkeypatch.setattr("vestige.inversion.control_model.HEAD_STEPS", 30)
    monkeypatch.setattr("vestige.inversion.control_model.SMALL_STEPS", 30)
    monkeypatch.setattr(decoys, "ATTACK", replace(decoys.ATTACK, steps=3))
    monkeypatch.setitem(Linear.presets, "quick", {"steps": 12})
    monkeypatch.setitem(JudgeSettings.presets, "quick", {"steps": 20, "width": 4})
    monkeypatch.setitem(TransferSettings.presets, "quick", {"steps": 5, "queries": 200, "candidates": 1, "arch": "cnn"})


def harden(model="net.py:build", **options):
    return vestige.harden(model, **INPUTS | options)


def accuracy_of_code(code):
    names = {"vestige": vestige}
    exec(code, names)
    data = np.load("private.npz")
    images = (torch.from_numpy(data["images"][160:])[:, None] * 255).round() / 255
    return (names["served"](images).numpy() == data["labels"][160:]).mean()


@pytest.mark.slow
def test_the_line_for_an_embedding_model_has_the_accuracy_that_was_reported():
    embedder = model_of(np.random.default_rng(0).standard_normal((32, 6, 6))).eval()
    embedder[1].bias.data = -0.5 * embedder[1].weight.data.sum(1)
    result = harden(embedder, weights=None, embeddings=True, defence="outputs", attack="template")
    confirmed = read_results(Path("hardened/runs", result.recommended.runs[-1]))
    assert accuracy_of_code(result.code) == result.recommended.accuracy == confirmed.run.models[0].test_accuracy > 0.9
    assert confirmed.run.seed == 1 and "linear" in confirmed.attacks
    assert not any("private.npz" in Path("hardened", name).read_text() for name in ("harden.json", "report.html"))


@pytest.mark.slow
def test_classes_that_could_not_be_tested_are_not_mended(monkeypatch):
    monkeypatch.setattr("vestige.inversion.positive_control.control_finds", lambda _: False)
    result = harden(attack="template", defence="outputs")
    assert result.tried and not result.passes and result.recommended is None
    untested = {each.name for each in read_results(Path("hardened/runs/unknown-3")).classes if not each.was_tested}
    assert untested and not untested & set(result.tried[-1].change.better)
    with pytest.raises(vestige.InputError, match="recommended none"):
        vestige.load_served("hardened")


@pytest.mark.slow
def test_what_only_hinders_the_attacks_is_never_recommended():
    Path("mine.py").write_text(COSMETIC)
    with pytest.raises(vestige.GateFailed):
        harden(plugins="mine.py", defence=["small", "rounded"], fail_on="leaks")
    found = json.loads(Path("hardened/harden.json").read_text())
    assert found["recommended"] is None and "No defence" in found["finding"] and found["next_step"]
    assert found["tried"][0]["objection"] and found["tried"][1]["objection"].startswith("It hides")


@pytest.mark.slow
def test_other_weights_in_the_same_folder_stop_it_or_are_retrained():
    options = {"access": "white-box", "defence": "nls", "settings": {"nls.alpha": -0.1}, "attack": "template"}
    harden(**options, epochs=1)
    torch.save({key: 1.1 * value for key, value in torch.load("checkpoint.pt").items()}, "checkpoint.pt")
    with pytest.raises(vestige.InputError, match="overwrite"):
        harden(**options, epochs=1)
    assert not Path("hardened/harden.json").exists()
    assert harden(**options, epochs=1, overwrite=True).tried[0].change


def test_a_full_disk_is_no_finding(monkeypatch):
    def audit_into(work, options, parent, real=audits.audit_into):
        if work.parent.name != "original":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(work, options, parent)

    monkeypatch.setattr(audits, "audit_into", audit_into)
    with pytest.raises(vestige.InputError, match="is full"):
        harden(attack="template")
    assert not Path("hardened/harden.json").exists() and not Path("hardened/.candidate").exists()


def test_the_original_is_audited_at_the_effort_that_was_asked_for():
    waivers = dict.fromkeys("01234567", "Agreed.")
    result = harden(attack="template", effort="standard", gate={"waivers": waivers})
    assert result.passes and not result.tried and read_results(Path("hardened/runs/original")).run.effort == "standard"


@pytest.mark.slow
def test_the_config_of_the_gate_serves_both_commands(command):
    config = re.search(r"```toml\n(.*?)```", (DOCS / "gate.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    Path("vestige.toml").write_text(re.sub(r'"(private|public)"', r'"\1.npz"', config).replace("mayor", '"0"'))
    flags = "--effort quick --threat class --attack template"
    earlier = "net.py:build --weights checkpoint.pt --private private.npz --public public.npz --out last-release"
    assert command(f"audit {earlier} {flags}").code == 0
    audited = command(f"audit --config vestige.toml {flags}")
    before = Path("run/results.json").read_bytes()
    hardened = command(f"harden --config vestige.toml {flags}")
    assert audited.code in (0, 3) and hardened.code in (0, 3) and "Next: " in hardened.out
    assert Path("run-hardened/harden.json").is_file() and Path("run/results.json").read_bytes() == before


def test_a_threshold_costs_new_images_no_more_than_was_allowed():
    rng = np.random.default_rng(0)
    costs = [threshold_for(sorted(rng.random(99)), 99, 0.03) for _ in range(2000)]
    assert 0.028 < np.mean(costs) < 0.031  # Confidence is uniform, so a threshold is its own cost.


def test_ray_is_given_no_particular_gpu(monkeypatch):
    from vestige.core.compute import Compute

    second = replace(Compute.choose("cpu"), device=torch.device("cuda:1"))
    monkeypatch.setattr("vestige.commands.audit.Compute", type("Second", (), {"choose": lambda *_: second}))
    with pytest.raises(vestige.InputError, match="Ray chooses"):
        harden(ray="local")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"private": "untested.npz"}, "takes 30 test images"),
        ({"defence": "outputs", "access": "white-box"}, "not its weights"),
        ({"defence": "magic"}, "no defence 'magic'"),
        ({"defence": "nls", "settings": {"nls.alpha": 1}}, "nls.alpha"),
        ({"settings": {"nls.alpha": -0.1}}, "not asked for"),
        ({"weights": ["checkpoint.pt", "checkpoint.pt"]}, "at most one"),
        ({"weights": "hardened/models/nls/weights.safetensors"}, "holds the model"),
        ({"settings": {"membership.architecture": "own"}}, "only with"),
        ({"dry_run": True}, "no dry run"),
    ],
)
def test_bad_input_is_refused_at_once(options, words):
    data = np.load("private.npz")
    np.savez("untested", images=data["images"], labels=data["labels"])
    with pytest.raises(vestige.InputError, match=words):
        harden(**options)
    assert not Path("hardened").exists()


@pytest.mark.parametrize(("defence", "words"), [("outputs", "file.py:factory"), ("nls", "cannot be done")])
def test_a_function_outside_torch_is_refused_before_any_audit(defence, words):
    weight, bias = (each.numpy() for each in torch.load("checkpoint.pt").values())
    with pytest.raises(vestige.InputError, match=words):
        harden(lambda images: images.flatten(1).numpy() @ weight.T + bias, weights=None, defence=defence)
    assert not Path("hardened/runs").exists()


@pytest.mark.slow
def test_the_guide_takes_classes_from_the_leak_to_the_pass(command):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    block = re.findall(r"```sh\n(.*?)```", (DOCS / "hardening.md").read_text(encoding="utf-8"), re.DOTALL)[0]
    block = re.sub(r"(?<= )(private|public)", r"\1.npz", block).replace("faces.onnx", "net.py:pixels")
    audited, hardened, compared = (
        command(line.removeprefix("vestige ")) for line in block.replace("\\\n", "").splitlines()
    )
    found = json.loads(Path("hardened/harden.json").read_text())
    assert audited.code == 0 and "leaks" in audited.out and "better" in compared.out
    assert [each["name"] for each in found["tried"]] == ["verify"] and found["passes"], found["finding"]
    assert found["max_queries"] == 2000 and "2,000 queries" in found["next_step"] and found["code"] in hardened.out
    assert accuracy_of_code(found["code"]) == found["recommended"]["accuracy"] >= 0.95
    confirmed = read_results(Path("hardened/runs/verify-confirmed"))
    assert {"template", "climb", "linear"} <= confirmed.attacks.keys() and confirmed.run.seed == 1
    assert {each.positive_control.model for each in confirmed.classes if each.is_cleared} == {UNDEFENDED}
    assert all(file.stat().st_mode & 0o077 == 0 for file in Path("hardened/served").glob("served.*"))
    assert {file: file.read_bytes() for file in before} == before and not list(Path("hardened").rglob("*.pixels"))


def test_released_weights_are_told_that_nothing_hides_their_classes(command):
    flags = "--weights checkpoint.pt --private private.npz --public public.npz --threat class --attack template"
    done = command(f"harden net.py:build {flags} --access white-box --fail-on leaks --out hardened")
    (line,) = [each for each in done.out.splitlines() if each.startswith("vestige harden")]
    assert done.code == 3 and "No known defence hides the classes" in done.out and "--recogniser" in done.out
    assert "--access labels" in line and "--max-queries 2000" in line and not Path("hardened/models").exists()
    assert "Do not release this model yet" in Path("hardened/report.html").read_text()


@pytest.mark.parametrize(
    ("leaks_below", "costs_above", "tried", "is_mended"),
    [(1.5, 9, [0, 1, 2], True), (0.3, 0.7, [0, 1, 0.5], True), (-2, -0.5, [0, -1], True), (1.5, 0.5, [0, 1], False)],
)
def test_the_strength_is_tuned_until_it_passes_or_the_accuracy_runs_out(
    monkeypatch, leaks_below, costs_above, tried, is_mended
):
    strengths = []

    def attempt(candidate, screens_membership):
        strengths.append(candidate.training)
        loss_auc = 0.7 if strengths[-1] < leaks_below else None
        return Attempt(candidate=candidate, accuracy=1, is_too_costly=strengths[-1] > costs_above, loss_auc=loss_auc)

    monkeypatch.setitem(by_retraining.REMEDIES, "mine", lambda _, strength: (strength, strength))
    search = SimpleNamespace(attempt=attempt, original=None)
    assert by_retraining._tune(search, Candidate(name="", access=None, max_queries=None), "mine") == is_mended
    assert strengths == tried


@pytest.mark.slow
def test_weights_that_memorised_are_trained_again_from_the_start():
    rng = np.random.default_rng(0)
    labels = np.arange(4000) % 2
    images = photos(0.12 * rng.standard_normal((2, 6, 6))[labels], 1, rng)
    np.savez("private", images=images, labels=labels, split=np.arange(4000) >= 2000)
    Path("net.py").write_text(NET.replace("nn.Linear(36, 8)", "nn.Linear(36, 256), nn.ReLU(), nn.Linear(256, 2)"))
    torch.manual_seed(0)
    network = runpy.run_path("net.py")["build"]()
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    inputs = ((torch.from_numpy(images[:2000]) * 255).round() / 255 - 0.5) / 0.1
    for _ in range(150):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs), torch.from_numpy(labels[:2000])).backward()
        optimiser.step()
    torch.save(network.state_dict(), "checkpoint.pt")
    few = {"membership.pairs": 1, "membership.epochs": 1, "membership.attacks": "loss"}
    result = harden(threat="membership", access="white-box", mean=0.5, std=0.1, epochs=2, settings=few)
    auc = result.recommended.change.figures["membership_auc"]
    assert auc.after < 0.55 < 0.7 < auc.before and len(result.tried) == 1 and result.max_queries is None, result.text
    assert "private" not in result.finding + result.next_step
    network.load_state_dict(load_file(result.weights))
    served = vestige.load_served("hardened")
    torch.testing.assert_close(served(inputs[:9, None] / 10 + 0.5), network(inputs[:9]).softmax(1).detach())


def test_a_module_starts_afresh_but_for_what_is_frozen():
    network = torch.nn.Sequential(torch.nn.Linear(4, 4).requires_grad_(False), torch.nn.Linear(4, 2))
    start = training._from_public_start(TrainOptions(arch=network)).arch
    assert start[0].weight.equal(network[0].weight) and not start[1].weight.equal(network[1].weight)
    named = training._from_public_start(TrainOptions(arch="timm:resnet18", weights="checkpoint.pt"))
    assert (named.arch, named.weights) == ("timm:resnet18", None)
