"""Modules as they come out of training, and the ways in which they were fed."""

import errno
import json
import re
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from test_models import RESNET20
from torch import nn

import vestige
from vestige import InputError
from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.store import Store
from vestige.inputs.access import deploy
from vestige.inputs.checks import run_checks
from vestige.inputs.loading import load_inputs
from vestige.options import AuditArguments
from vestige.settings import configure

LABELS = np.arange(4).repeat(30)


def pictures(size=(16, 16), classes=4, each=30, seed=0):
    rng = np.random.default_rng(seed)
    patterns = rng.uniform(0, 255, (classes, 4, 4, 3)).repeat(size[0] // 4, 1).repeat(size[1] // 4, 2)
    return (patterns.repeat(each, 0) + rng.normal(0, 30, (classes * each, *size, 3))).clip(0, 255).astype(np.uint8)


IMAGES, PUBLIC = pictures(), pictures(classes=30, each=1, seed=1)


def unit(images):
    return torch.from_numpy(np.ascontiguousarray(images)).permute(0, 3, 1, 2) / 255


def nearest_mean(inputs, labels=LABELS):
    means = torch.stack([inputs[labels == label].mean(0) for label in np.unique(labels)]).flatten(1)
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Flatten(), nn.Linear(means.shape[1], len(means)))
    network[0].load_state_dict({"weight": torch.eye(3)[..., None, None], "bias": torch.zeros(3)})
    network[2].load_state_dict({"weight": means, "bias": -means.square().sum(1) / 2})
    return network.eval()


@pytest.fixture
def checked(tmp_path):
    """What an audit does before its long work."""

    def run(model, private=(IMAGES, LABELS), **options):
        given = configure(AuditArguments, {"model": model, "private": private, "public": PUBLIC, **options}, "--")
        store, compute = Store(tmp_path, Ledger()), Compute.choose("cpu")
        run_checks(inputs := load_inputs(given, store, compute), given, compute)
        target = deploy(inputs.targets, inputs, given, store, compute)
        return target.models[0].predictions.accuracy(), target.access

    return run


class Around(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.network, self.call = nearest_mean(unit(IMAGES)), forward

    def forward(self, images):
        return self.call(self.network, images)


class Margin(Around):
    def forward(self, images, label):
        return self.network(images) - 1000 * F.one_hot(label, 4)


def watched(network, images):
    (maps := network[0](images)).register_hook(print)
    maps.retain_grad()
    return network[1:](maps)


def from_opacus():
    from opacus import GradSampleModule

    (module := GradSampleModule(nearest_mean(unit(IMAGES)).train()))(unit(IMAGES)).sum().backward()
    return module


def with_cam():
    from torchcam.methods import GradCAM

    extractor = GradCAM(network := nearest_mean(unit(IMAGES)), "0")
    extractor(0, network(unit(IMAGES[:1])))
    return network


def guided():
    (network := nearest_mean(unit(IMAGES)))[0].register_full_backward_hook(lambda _, given, __: (0 * given[0],))
    return network


@pytest.mark.parametrize(
    "build",
    [
        lambda: Margin(None),
        lambda: Around(watched),
        lambda: Around(lambda network, images: network(images.half())).half(),
        lambda: Around(lambda network, images: network(images.to(torch.float64))).double(),
        from_opacus,
        lambda: from_opacus()._module,
        with_cam,
        guided,
    ],
    ids=["margin", "tensor hook", "half", "double", "opacus", "inside opacus", "cam", "backward hook"],
)
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_module_straight_from_training_is_a_white_box(checked, build):
    assert checked(build()) == (1, "white-box")


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_module_is_audited_by_its_scores(checked):
    from torch.ao import quantization

    model = nn.Sequential(quantization.QuantStub(), *nearest_mean(unit(IMAGES)), quantization.DeQuantStub()).eval()
    dynamic = quantization.quantize_dynamic(model, {nn.Linear})
    model.qconfig = quantization.get_default_qconfig("x86")
    (observed := quantization.prepare(model))(unit(IMAGES))
    assert checked(quantization.convert(observed)) == checked(dynamic) == (1, "scores")


@pytest.mark.parametrize(
    ("key", "value"),
    [("classes", list("dcba")), ("class_to_idx", dict(zip("abcd", [3, 2, 1, 0], strict=True)))],
)
def test_a_module_may_name_its_classes(checked, key, value):
    setattr(network := nearest_mean(unit(IMAGES)), key, value)
    assert checked(network, (IMAGES, np.array(list("dcba"))[LABELS]))[0] == 1


def advised(checked, *given, **options):
    """Follows the advice of the error that the options get."""
    with pytest.raises(InputError) as error:
        checked(*given, **options)
    flags = re.search(r"(?:wrong: with|It runs with) (.*?)(?: it scores|\. Give)", str(error.value))[1]
    changes = {key: value or True for key, value in re.findall(r"--(\w+)(?: ([-\d.,]+|squash))?", flags)}
    assert checked(*given, **options | changes)[0] > 0.97
    return flags


def test_the_channel_order_is_named_and_not_the_class_order(checked):
    rng, labels = np.random.default_rng(0), np.arange(2).repeat(60)
    images = np.array([[200, 90, 40], [40, 90, 200]])[labels, None, None] + rng.integers(-25, 25, (120, 16, 16, 3))
    images = images.astype(np.uint8)
    assert advised(checked, nearest_mean(unit(images).flip(1), labels), (images, labels)) == "--bgr"


def test_squashed_input_is_named(checked):
    wide = pictures((16, 96))
    wide[:, :, 40:56] = 128
    squashed = np.stack([Image.fromarray(image).resize((16, 16), Image.BILINEAR) for image in wide])
    assert advised(checked, nearest_mean(unit(squashed)), (wide, LABELS), size=16) == "--resize squash"


def test_a_normalisation_that_costs_only_some_accuracy_is_named(checked):
    shades = np.linspace(0, 255, 120).astype(np.uint8)
    images, labels = shades.repeat(16 * 16 * 3).reshape(120, 16, 16, 3), (shades > 127).astype(int)

    def model(inputs):
        return inputs.mean((1, 2, 3))

    assert advised(checked, model, (images, labels), mean=0.35) == "--mean 0.5 --std 0.5"


def test_a_weak_model_that_is_fed_rightly_is_not_stopped(checked):
    labels = np.where(np.arange(120) % 3, LABELS, (LABELS + 1 + np.arange(120) % 2) % 4)
    assert checked(nearest_mean(unit(IMAGES)), (IMAGES, labels))[0] == pytest.approx(2 / 3)


def test_a_shape_is_advised_only_if_it_runs(checked):
    assert advised(checked, nearest_mean(unit(IMAGES)), size=20, channels=1) == "--size 16 --channels 3"
    with pytest.raises(InputError, match=r"test_modules.py, line \d+: KeyError") as error:
        checked(Around(lambda network, images: {}["scale"]))
    assert "--size" not in str(error.value)


@pytest.mark.parametrize("options", [{"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "bgr": True}, {}])
def test_the_published_resnet_is_stopped_when_it_is_fed_wrongly(checked, shared, tmp_path, options):
    (tmp_path / "resnet.py").write_text(RESNET20)
    saved = np.load(shared / "data/cifar10_17k.npz")
    rows = np.flatnonzero(saved["split"])[::5]
    private, weights = (saved["images"][rows], saved["labels"][rows]), shared / "fixtures/cifar10_resnet20_akamaster.th"
    with pytest.raises(InputError, match=r"no --bgr" if options else r"with --mean 0.4\S+ --std 0.2"):
        checked(f"{tmp_path}/resnet.py:ResNet20", private, weights=weights, **{"mean": 0.5, "std": 0.5} | options)


def test_embeddings_are_audited_as_a_gallery(patterns):
    embedding = nn.Sequential(nn.Flatten(), nn.Linear(64, 64))
    embedding[1].load_state_dict({"weight": torch.eye(64), "bias": torch.full((64,), -0.5)})
    with pytest.raises(InputError, match="add embeddings=True"):
        patterns.audit(embedding)
    results = patterns.audit(embedding, embeddings=True, settings={"linear.steps": 30}).record
    assert results.run.access == "white-box" and (results.run.models[0].outputs, results.run.models[0].accuracy) == (
        3,
        1,
    )
    assert "whether or not" in results.cautions["gallery"] and results.attacks["linear"].target_accepts == 1


def test_a_margin_head_is_left_out_of_the_gallery(checked):
    assert checked(Margin(None), embeddings=True) == (1, "white-box")


@pytest.mark.parametrize("access", ["white-box", "labels"])
def test_a_multi_label_model_goes_from_a_csv_to_a_report(tmp_path, access):
    rng = np.random.default_rng(0)
    present = rng.random((90, 3)) < 0.4
    images = (present.repeat(4, 1)[:, None] * 150 + rng.integers(100, size=(90, 8, 12))).astype(np.uint8)
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    rows = [f"{number}.png," + ",".join(map(str, flags.astype(int))) for number, flags in enumerate(present)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,mass,effusion,nodule", *rows]))

    def model(inputs):
        return (30 * (F.adaptive_avg_pool2d(inputs, (1, 3)).flatten(1) - 0.5)).sigmoid()

    settings = {"judge.steps": 2, "judge.width": 4, "linear.steps": 30}
    settings |= {"shadow.steps": 60, "shadow.queries": 500} if access == "labels" else {}
    result = vestige.audit(
        model,
        private=tmp_path / "labels.csv",
        public=rng.integers(256, size=(40, 2, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2),
        effort="quick",
        access=access,
        settings=settings,
    )
    assert list(result.verdicts) == ["mass", "effusion", "nodule"] and "effusion" in result.report.read_text()
    assert (result.record.run.private.images, result.record.run.models[0].accuracy) == (90, 1)
    assert result.record.attacks["linear"].target_accepts > 0.7
    with pytest.raises(InputError, match="multi-label, and `vestige train` takes exactly one"):
        vestige.train(tmp_path / "labels.csv", out=tmp_path / "model")


def test_the_callers_precision_is_set_aside_and_restored(patterns):
    seen, matmul = [], torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        patterns.audit(lambda images: seen.append(matmul.fp32_precision) or patterns.network(images))
        assert set(seen) == {"ieee"} and matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before


def test_a_disk_without_locks(patterns, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(InputError, match="grants no locks"):
        patterns.audit()


def test_a_bad_field_of_a_model_folder_is_named(checked, digits, tmp_path):
    file = shutil.copytree(digits.model, tmp_path / "model") / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"std": "wide"}))
    with pytest.raises(InputError, match=r"damaged \(std: "):
        checked(file.parent)


class Thresholds(nn.Module):
    """An embedding that sees a picture only if its values lie around zero."""

    def forward(self, images):
        return (images > 0).float().flatten(1) + 0.1 * torch.sin(1000 * images).flatten(1)


@pytest.mark.parametrize("each", [4, 30])
def test_an_embedding_model_under_the_wrong_normalisation_is_stopped(checked, each):
    private = pictures(classes=120 // each, each=each), np.arange(120) // each
    assert advised(checked, Thresholds(), private, embeddings=True, mean=-0.2).startswith("--mean 0.")


def test_a_weak_embedding_model_that_is_fed_rightly_is_not_stopped(checked):
    labels = np.where(np.arange(120) % 3, LABELS, (LABELS + 1 + np.arange(120) % 2) % 4)
    assert checked(Thresholds(), (IMAGES, labels), embeddings=True, mean=0.5, std=0.5)[0] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("order", "noise"),
    [([0, 1, 2, 3, 4, 5], 0.5), ([3, 0, 5, 1, 2, 4], 0), ([0, 1, 2, 3, 5, 4], 0)],
    ids=["weak and right", "shuffled", "two swapped"],
)
def test_findings_in_another_order_are_named(checked, order, noise):
    rng, names = np.random.default_rng(0), np.array(list("abcdef"))
    present = rng.random((200, 6)) < 0.2
    shades = (0.25 + 0.5 * present + rng.normal(0, 0.02 + noise, present.shape)).clip(0, 1)
    images = shades[:, None].repeat(4, 1)
    private = [(image, list(names[flags])) for image, flags in zip(images, present, strict=True)]

    def model(inputs):
        return 10 * (inputs[:, 0, 0, order] - 0.5)

    if noise:
        assert 0.5 < checked(model, private)[0] < 0.8
    else:
        with pytest.raises(InputError, match=f"class order looks wrong.* are {', '.join(names[order])}"):
            checked(model, private)
