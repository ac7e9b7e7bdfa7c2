"""Checkpoints as people save them."""

import argparse
import collections
import os
import pathlib
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from vestige import InputError
from vestige.core.compute import Compute
from vestige.data.splits import RecordedSplit
from vestige.nets.architectures import ARCHITECTURES
from vestige.priors.dcgan.frozen import DcganPrior
from vestige.priors.dcgan.published import load_published_gan
from vestige.targets.loading import load_model
from vestige.targets.model import Metadata


def small(classes=3):
    parts = {"conv": nn.Conv2d(1, 2, 3), "bn": nn.BatchNorm2d(2), "flat": nn.Flatten(), "fc": nn.Linear(8, classes)}
    return nn.Sequential(collections.OrderedDict(parts))


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.fixture
def loaded(tmp_path):
    def run(saved, model=None, given=None, **options):
        torch.save(saved, tmp_path / "saved.tar", **options)
        return load_model(model or small(), tmp_path / "saved.tar", given or Metadata()).network.eval()

    return run


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w: w,
        lambda w: {"state_dict": prefixed("module.", w), "best_prec1": np.float64(91.7)},
        lambda w: {"model_state_dict": prefixed("model._orig_mod.", w), "optimizer_state_dict": {"state": {}}},
        lambda w: {"model": prefixed("_orig_mod.module.", w), "args": argparse.Namespace(out=pathlib.Path("a"))},
        lambda w: {"my_net": w, "epoch": 3, "history": collections.defaultdict(list, loss=[0.5])},
        lambda w: {"state_dict": prefixed("backbone.", w), "pytorch-lightning_version": "2.5", "callbacks": {}},
        lambda w: {key: value for key, value in w.items() if "num_batches" not in key},
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_containers_and_prefixes(loaded, wrap, zipped):
    weights = small(classes=5).state_dict()
    network = loaded(wrap(weights), _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_safetensors_are_audited_on_a_cpu(tiny_audit, network, tmp_path, dtype):
    safetensors.torch.save_file(network.to(dtype).state_dict(), tmp_path / "half.bin")
    for options in ({}, {"weights": tmp_path / "half.bin"}):
        result = tiny_audit(network, mean=0.5, std=0.5, device="cpu", **options)
        assert result.results["run"]["models"][0]["accuracy"] > 0.9


def test_saved_on_a_gpu(tmp_path, monkeypatch):
    weights = small().state_dict()
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
    torch.save(weights, tmp_path / "gpu.pt")
    assert b"cuda:3" in zipfile.ZipFile(tmp_path / "gpu.pt").read("gpu/data.pkl")
    torch.testing.assert_close(load_model(small(), tmp_path / "gpu.pt").network.state_dict(), weights)


@pytest.mark.parametrize("function", [os.mkdir, pathlib.Path.touch])
def test_nothing_in_a_checkpoint_runs(loaded, tmp_path, function):
    class Trap:
        def __reduce__(self):
            return function, (tmp_path / "ran",)

    try:
        loaded({"state_dict": small().state_dict(), "extra": Trap()})
    except InputError as error:
        assert "without running code" in str(error)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w: {k: v for k, v in w.items() if k != "bn.bias"}, "lacks bn.bias"),
        (lambda w: w | {"fc2.weight": torch.ones(1)}, "no place for fc2.weight"),
        (lambda w: w | {"conv.weight": torch.ones(2, 3, 3, 3)}, r"conv.weight \(\(2, 3, 3, 3\) against"),
        (lambda w: {"student": w, "teacher": w}, "several sets of weights: student, teacher"),
        (lambda _: small(), "whole model"),
    ],
)
def test_a_mismatch_is_named(loaded, change, words):
    with pytest.raises(InputError, match=words):
        loaded(change(small().state_dict()))


@pytest.mark.parametrize(("content", "words"), [(b"version https://git-lfs.github.com", "LFS"), (b"", "not a check")])
def test_files_that_are_not_weights(tmp_path, content, words):
    (tmp_path / "w.pt").write_bytes(content)
    with pytest.raises(InputError, match=words):
        load_model(small(), tmp_path / "w.pt")


@pytest.mark.parametrize(("name", "channels"), [(name, 1) for name in ARCHITECTURES] + [("cnn", 3), ("resnet18", 3)])
def test_every_architecture_gives_a_logit_per_class(name, channels):
    side = ARCHITECTURES[name].side
    with torch.device("meta"):
        network = ARCHITECTURES[name].build(7, channels, (side, side))
        assert network(torch.empty(2, channels, side, side)).shape == (2, 7)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("vgg16-kedmi", {"feature.40.weight": (512, 512, 3, 3), "bn.weight": (2048,), "fc_layer.weight": (9, 2048)}),
        ("ir152", {"feature.body.49.res_layer.3.weight": (512, 512, 3, 3), "output_layer.3.weight": (512, 8192)}),
        ("face-evolve", {"feature.body.21.shortcut_layer.0.weight": (512, 256, 1, 1), "fc_layer.bias": (9,)}),
        ("face-evolve112", {"feature.input_layer.2.weight": (64,), "feature.output_layer.3.weight": (512, 25088)}),
        ("resnest101", {"layer3.22.conv2.fc2.weight": (512, 128, 1, 1), "layer2.0.downsample.2.bias": (512,)}),
    ],
)
def test_published_key_names(name, shapes):
    with torch.device("meta"):
        weights = ARCHITECTURES[name].build(9, 3, (ARCHITECTURES[name].side,) * 2).state_dict()
    assert {key: tuple(weights[key].shape) for key in shapes} == shapes


def test_kedmis_classifier_layout(loaded):
    original, images = ARCHITECTURES["vgg16-kedmi"].build(9, 3, (64, 64)).eval(), torch.rand(2, 3, 64, 64)
    network = loaded({"state_dict": prefixed("module.", original.state_dict())}, "vestige:vgg16-kedmi")
    torch.testing.assert_close(network(images), original(images))


def test_ppas_inception_with_its_auxiliary_head(loaded):
    from torchvision.models import inception_v3

    original, images = inception_v3(init_weights=False).eval(), torch.rand(1, 3, 96, 96)
    original.fc = nn.Linear(2048, 9)
    network = loaded({"model_state_dict": prefixed("model.", original.state_dict())}, "vestige:inception-v3")
    torch.testing.assert_close(network(images), original(images))


def named(**parts):
    return nn.Sequential(collections.OrderedDict(parts))


def published_generator(width):
    def up(inputs, outputs, bias=False):
        return nn.ConvTranspose2d(inputs, outputs, 5, 2, 2, 1, bias=bias)

    blocks = [nn.Sequential(up(2 * w, w), nn.BatchNorm2d(w), nn.ReLU()) for w in (4 * width, 2 * width, width)]
    return named(
        l1=nn.Sequential(nn.Linear(100, 128 * width, bias=False), nn.BatchNorm1d(128 * width), nn.ReLU()),
        shape=nn.Unflatten(1, (-1, 4, 4)),
        l2_5=nn.Sequential(*blocks, up(width, 3, True), nn.Sigmoid()),
    )


def stage(inputs, outputs, kernel=5):
    convolution = nn.Conv2d(inputs, outputs, kernel, 2, kernel // 2)
    return nn.Sequential(convolution, nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU(0.2))


@pytest.mark.parametrize("kind", ["gmi", "kedmi"])
def test_published_gans(tmp_path, kind):
    generator, z = published_generator(2).eval(), torch.randn(3, 100)
    images = generator(z)
    if kind == "gmi":
        first = nn.Conv2d(3, 2, 5, 2, 2), nn.LeakyReLU(0.2)
        other = named(ls=nn.Sequential(*first, stage(2, 4), stage(4, 8), stage(8, 16), nn.Conv2d(16, 1, 4)))
        weights, expected = other.state_dict(), -other(images).flatten()
    else:
        other = named(layer1=stage(3, 2), layer2=stage(2, 4), layer3=stage(4, 8), layer4=stage(8, 8, 3))
        tensor, head, features = 0.01 * torch.randn(128, 6, 5), nn.Linear(134, 4), other(images).flatten(1)
        vectors = (features @ tensor.flatten(1)).view(3, 6, 5)
        closeness = (-(vectors[:, None] - vectors).abs().sum(3)).exp().sum(1) - 1
        weights = other.state_dict() | {"mbd1.T": tensor} | prefixed("fc_layer.", head.state_dict())
        expected = -head(torch.cat([features, closeness], 1)).logsumexp(1).sigmoid().log()
    for file, saved in (("G.tar", generator.state_dict()), ("D.tar", weights)):
        torch.save({"state_dict": prefixed("module.", saved)}, tmp_path / file)
    prior = DcganPrior(load_published_gan(tmp_path / "G.tar", tmp_path / "D.tar"), Compute(torch.device("cpu")))
    torch.testing.assert_close(prior.render(z), images, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(prior.prior_loss(images), expected, rtol=1e-3, atol=1e-4)


def test_a_model_folder_of_format_1():
    model = load_model(pathlib.Path(__file__).parents[1] / "fixtures/model-format-1")
    labels = "dark", "light top"
    recorded = {"accuracy": 1.0, "test_accuracy": 1.0, "split": RecordedSplit("by-class", 0, 36, 4)}
    assert replace(model.metadata, weights=None) == Metadata((8, 8), 1, (0.5,), (0.5,), labels=labels, **recorded)
    logits = model.network.eval()(torch.linspace(-1, 1, 64).view(1, 1, 8, 8))
    assert logits[0].tolist() == pytest.approx([1.0316, -0.8591], abs=1e-3)
