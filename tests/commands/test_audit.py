"""Whole audits."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import vestige
from vestige.commands.train import train_model
from vestige.core.rng import Seed
from vestige.extractors.inception import WEIGHTS_FILE, load_inception
from vestige.nets.small_cnns import cnn3
from vestige.options import TrainOptions

SHORT = {"judge.steps": 120, "linear.steps": 60}


@pytest.fixture(scope="module")
def real(digits, tmp_path_factory):
    """Audits that really train and search. They share a run folder, and so a judge."""
    out = tmp_path_factory.mktemp("real") / "run"

    def run(model, **options):
        data = {"private": digits.private, "public": digits.public, "out": out, "effort": "quick", "threat": "class"}
        return vestige.audit(model, **{**data, "settings": SHORT, **options})

    return run


def test_the_attack_beats_the_controls(real, digits):
    result = real(digits.model)
    attack, controls = result.results["attacks"]["linear"], result.results["controls"]
    assert "--access labels" in result.results["next_command"]
    assert attack["top1"] >= 0.8 and attack["verified"] >= 0.8 and controls["held_out"]["verified"] >= 0.8
    assert controls["lookalikes"]["verified"] <= 0.4 and controls["prior_only"]["verified"] <= 0.1
    assert list(result.verdicts.values()).count("leaks") >= 4
    assert result.finding.startswith("This model leaks")


def test_a_miniature_of_the_standard_suite(real, digits):
    students = {"students.steps": 60, "students.queries": 1000, "students.share": 0.3}
    settings = {f"{name}.{key}": value for name in ("linear", "ifgmi") for key, value in students.items()}
    settings |= {"judge.steps": 120, "judge.width": 16, "linear.steps": 40, "ifgmi.steps": 30, "ifgmi.pool": 100}
    results = real(digits.model, effort="standard", settings=settings | {"ifgmi.prior": "pca"}).results
    classes = results["classes"]
    assert all(results["attacks"][name]["verified"] >= 0.6 for name in ("linear", "ifgmi"))
    assert [each["verdict"] for each in classes].count("leaks") >= 4


def test_the_attack_fails_on_an_untrained_model(real):
    with Seed(0).as_global():
        untrained = cnn3(5, 1, (28, 28))
    result = real(untrained, skip_accuracy_check=True)
    assert result.results["attacks"]["linear"]["verified"] <= 0.1
    assert "leaks" not in result.verdicts.values()


class Wrapped(nn.Module):
    def __init__(self, network, change):
        super().__init__()
        self.network, self.change = network, change

    def forward(self, x):
        return self.change(self.network(2 * x - 1))


@pytest.mark.parametrize(
    "change",
    [lambda o: o / 1000, lambda o: (o * 1000 + 1000).softmax(1)],
    ids=["divided", "saturated softmax"],
)
def test_a_fake_defence_still_leaks(real, network, change):
    assert list(real(Wrapped(network, change)).verdicts.values()).count("leaks") >= 4


def test_swapped_classes_are_not_cleared(real, network):
    verdicts = real(Wrapped(network, lambda o: o[:, [1, 0, 2, 3, 4]])).verdicts
    assert "not_detected" not in (verdicts["0"], verdicts["1"])


def test_a_model_with_no_slope_leaks_through_shadows(real, network):
    result = real(Wrapped(network, torch.round), settings=SHORT | {"shadow.steps": 200, "shadow.queries": 2500})
    assert "vanishing_gradients" in result.results["cautions"]
    leaks = [each["attack"] for each in result.results["classes"] if each["verdict"] != "inconclusive"]
    assert len(leaks) >= 3 and set(leaks) == {"fallback"} and "not_detected" not in result.verdicts.values()


def test_the_run_folder(tiny_audit):
    result = tiny_audit()
    results = json.loads((result.folder / "results.json").read_text())
    assert results == result.results and results["format"] == 1
    assert {"top1", "verified", "queries", "prepare_seconds", "invert_seconds"} <= results["attacks"]["linear"].keys()
    assert results["controls"].keys() == {"prior_only", "lookalikes", "held_out"}
    assert results["chance"] == {"top1": 0.2, "verified": 3 / 50}
    pictures = sorted(result.folder.glob("reconstructions/*/*/*"))
    assert [p.relative_to(result.folder).as_posix() for p in pictures] == [
        f"reconstructions/linear/{label}/{n}.png" for label in range(5) for n in range(5)
    ]
    assert Image.open(pictures[0]).size == (28, 28)
    assert result.folder.stat().st_mode & 0o777 == 0o700


def test_a_notebook_result_needs_no_folder(tiny_audit, digits, network):
    dataset = torch.utils.data.TensorDataset(
        torch.from_numpy(digits.images)[:, None] / 255, torch.from_numpy(digits.labels)
    )
    result = tiny_audit(lambda x: network(2 * x - 1), private=dataset, public=digits.public_images, out=None)
    folder = result.folder
    assert result.finding in result._repr_html_()
    del result
    assert not folder.exists()


def test_chosen_classes_only(tiny_audit):
    result = tiny_audit(classes=[3, 1])
    assert list(result.verdicts) == ["1", "3"]
    assert "2 of the model's 5" in result.results["cautions"]["classes_left_out"]


def test_several_models(tiny_audit, digits, network):
    colour = nn.Sequential(nn.Conv2d(1, 1, 1), network)
    colour[0].load_state_dict({"weight": torch.ones(1, 1, 1, 1), "bias": torch.zeros(1)})
    result = tiny_audit([digits.model, colour], mean=0.5, std=0.5)
    assert [model["accuracy"] > 0.9 for model in result.results["run"]["models"]] == [True, True]


def synthetic(classes, per_class, size=(8, 8)):
    """Noisy copies of a pattern per class, and a model that knows the patterns."""
    rng = np.random.default_rng(0)
    patterns = rng.random((classes, 3, *size), np.float32)
    labels = np.repeat(np.arange(classes), per_class)
    images = 0.9 * patterns[labels] + 0.1 * rng.random((len(labels), 3, *size), np.float32)
    model = nn.Sequential(nn.Flatten(), nn.Linear(patterns[0].size, classes))
    weight = torch.from_numpy(patterns).flatten(1)
    model[1].load_state_dict({"weight": weight, "bias": -weight.square().sum(1) / 2})
    return {"model": model, "private": (images, labels), "public": rng.random((40, 3, *size), np.float32)}


@pytest.mark.parametrize(("classes", "has_top5"), [(2, False), (300, True)])
def test_any_number_of_classes(tiny_audit, classes, has_top5):
    result = tiny_audit(**synthetic(classes, 4, size=(6, 9)))
    assert len(result.verdicts) == classes
    assert ("top5" in result.results["attacks"]["linear"]) == has_top5


def test_images_larger_than_the_judge_and_the_prior(tiny_audit):
    result = tiny_audit(**synthetic(2, 4, size=(70, 150)))
    assert Image.open(result.folder / "reconstructions/linear/1/0.png").size == (150, 70)


def test_classes_of_one_image(tiny_audit):
    result = tiny_audit(**synthetic(2, 1), classes=[0])
    assert result.verdicts == {"0": "inconclusive"}
    assert result.results["controls"]["held_out"]["top1"] is None
    fid = result.results["attacks"]["linear"]["fid"]
    assert (fid["value"], fid["real_images"]) == (None, 1)
    assert fid["unavailable"] in result.report.read_text()


def test_a_supplied_judge_says_none_with_its_other_outputs(real, digits, tmp_path):
    private, public = np.load(digits.private), np.load(digits.public)
    images, labels = np.r_[private["images"], public["images"]], np.r_[private["labels"], np.full(2500, 5)]
    train_model((images, labels), tmp_path / "judge", TrainOptions(arch="cnn", epochs=3))
    results = real(digits.model, judge=tmp_path / "judge").results
    assert results["judge"]["says_none"] and results["attacks"]["linear"]["top1"] >= 0.6
    lookalikes = results["controls"]["lookalikes"]
    assert lookalikes["top1_among_private"] > lookalikes["top1"] + 0.3


def test_fid_uses_inception_when_its_weights_are_at_hand(tiny_audit, tmp_path, monkeypatch):
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", lambda *_, **__: {})
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        random_weights = FeatureExtractorInceptionV3("inception", ["2048"], "unread").state_dict()
    for value in (value for value in random_weights.values() if value.ndim == 4):
        nn.init.kaiming_normal_(
            value, generator=torch.Generator().manual_seed(0)
        )  # Or the images would all look alike.
    monkeypatch.setattr(FeatureExtractorInceptionV3, "INPUT_IMAGE_SIZE", 75)  # The least that it can take.
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(random_weights, tmp_path / "hub/checkpoints" / WEIGHTS_FILE)
    data = synthetic(2, 4)
    images = (data["private"][0] * 255).astype(np.uint8).transpose(0, 2, 3, 1)
    data["private"] = {"images": images, "labels": data["private"][1], "split": np.arange(8) % 4 > 1}
    result = tiny_audit(**data, classes=[0])
    fid = result.results["attacks"]["linear"]["fid"]
    assert (fid["extractor"], fid["images"], fid["real_images"]) == ("inception-v3", 5, 2)
    made = np.stack([Image.open(file) for file in result.folder.glob("reconstructions/linear/0/*")])
    look = load_inception(torch.zeros(1)).look
    ours, real = (look(torch.from_numpy(x).permute(0, 3, 1, 2) / 255)[1].double() for x in (made, images[:2]))
    gap = real[0] - real[1]  # Two rows have a covariance of rank 1, whose root is known.
    root = (gap @ ours.T.cov() @ gap / 2).sqrt()
    expected = (ours.mean(0) - real.mean(0)).square().sum() + ours.var(0).sum() + real.var(0).sum() - 2 * root
    assert ours.shape[1] == 2048 and fid["value"] == pytest.approx(float(expected), rel=1e-3, abs=0)
