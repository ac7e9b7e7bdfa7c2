"""Models that timm and transformers load."""

import json
import os
import shutil
from unittest.mock import Mock

import huggingface_hub.constants
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from transformers import modeling_utils

from vestige import InputError
from vestige.core.rng import Seed
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model
from vestige.targets.model import Metadata

PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 13, 3), dtype=np.uint8)).resize((67, 41))
SQUARE = {"height": 16, "width": 16}


def tiny_vit(**options):
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=16, patch_size=8, **shape, **options)
    with Seed(0).as_global():
        return transformers.ViTForImageClassification(config).eval()


@pytest.mark.parametrize("setting", [None, "0"])
def test_a_repository_with_only_bin_weights_is_not_sent_for_conversion(tmp_path, monkeypatch, setting):
    repository, commit = tmp_path / "models--clinic--patients", "0" * 40
    network, snapshot = tiny_vit(), repository / "snapshots" / commit
    for part in (network.config, transformers.ViTImageProcessorPil()):
        part.save_pretrained(snapshot)
    torch.save(network.state_dict(), snapshot / "pytorch_model.bin")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    # The files come from this cache, and only the code that decides on a conversion believes that it is online.
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(modeling_utils, "is_offline_mode", lambda: False)
    monkeypatch.setattr(modeling_utils, "has_file", lambda *_, **__: False)
    monkeypatch.setattr(modeling_utils, "Thread", conversion := Mock())
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    if setting:
        monkeypatch.setenv("DISABLE_SAFETENSORS_CONVERSION", setting)
    torch.testing.assert_close(load_model("hf:clinic/patients").network.state_dict(), network.state_dict())
    conversion.assert_not_called()
    assert os.environ.get("DISABLE_SAFETENSORS_CONVERSION") == setting


@pytest.fixture
def assert_logits(read):
    """The photo through the readers and the loader, as in an audit."""

    @torch.no_grad()
    def run(expected, name, weights=None, **given):
        model = load_model(name, weights, Metadata(**given))
        sample = read([PHOTO], labelled=False, **vars(model.metadata)).images.read(np.arange(1))
        logits = build_classifier(model, model.metadata.geometry(None), sample, 2)(sample)
        torch.testing.assert_close(logits, expected, rtol=1e-3, atol=1e-4 * float(expected.abs().max()))

    return run


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("MobileViT", {"size": {"shortest_edge": 19}, "crop_size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("Levit", {"size": {"shortest_edge": 16}, "crop_size": SQUARE}),
        ("PoolFormer", {"size": {"shortest_edge": 16}, "crop_size": SQUARE, "crop_pct": 0.8}),
        ("DeiT", {"size": {"height": 21, "width": 21}, "crop_size": SQUARE}),
    ],
)
def test_a_model_gets_what_its_own_processor_gives(assert_logits, tmp_path, kind, options):
    network, processor = tiny_vit(initializer_range=1.0), getattr(transformers, f"{kind}ImageProcessorPil")(**options)
    for part in (network, processor):
        part.save_pretrained(tmp_path / "saved")
    assert_logits(network(**processor(PHOTO, return_tensors="pt")).logits, f"hf:{tmp_path}/saved")


def test_a_processor_that_cannot_be_matched_needs_a_size(tmp_path):
    for part in (tiny_vit(), transformers.PerceiverImageProcessorPil(size=SQUARE)):
        part.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="Give --size"):
        load_model(f"hf:{tmp_path}")
    assert load_model(f"hf:{tmp_path}", given=Metadata((16, 16))).metadata.mean == (0.485, 0.456, 0.406)


@pytest.mark.parametrize(
    ("library", "framing"),
    [("hf", {"crop_pct": 0.9}), ("timm", {"crop_pct": 1.1}), ("timm", {"crop_pct": 1.1, "crop_mode": "squash"})],
)
def test_a_timm_model_gets_what_timm_gives(assert_logits, tmp_path, library, framing):
    stated = {"input_size": (3, 32, 32), **framing}
    network = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=stated).eval()
    timm.models.save_for_hf(network, tmp_path / "saved", safe_serialization=True)
    config = json.loads((tmp_path / "saved/config.json").read_text())
    # transformers fails on the arguments that timm's newer releases record.
    (tmp_path / "saved/config.json").write_text(json.dumps(config | {"model_args": {}}))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_logits(network(transform(PHOTO)[None]), f"{library}:{tmp_path}/saved")


def test_a_vit_that_was_tuned_at_another_size(assert_logits, tmp_path):
    network = timm.create_model("test_vit", num_classes=3, img_size=32).eval()
    torch.save(network.state_dict(), tmp_path / "tuned.pt")
    config = timm.data.resolve_model_data_config(network) | {"input_size": (3, 32, 32), "crop_pct": 1.0}
    expected = network(timm.data.create_transform(**config)(PHOTO)[None])
    assert_logits(expected, "timm:test_vit", tmp_path / "tuned.pt", size=(32, 32))


def test_weights_that_transformers_saved(tmp_path):
    tiny_vit().save_pretrained(tmp_path / "base")
    (tuned := tiny_vit(num_labels=3)).save_pretrained(tmp_path / "tuned")
    torch.save(tuned.state_dict(prefix="model."), tmp_path / "tuned/own.pt")
    for file in ("model.safetensors", "own.pt"):
        loaded = load_model(f"hf:{tmp_path}/base", tmp_path / "tuned" / file)
        torch.testing.assert_close(loaded.network.state_dict(), tuned.state_dict())


def test_an_adapter_needs_peft(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.utils, "is_peft_available", lambda: False)
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    with pytest.raises(InputError, match="pip install peft"):
        load_model(f"hf:{tmp_path}")


@pytest.fixture
def put_on_hub(tmp_path, monkeypatch):
    """Copies a folder into the Hub's cache as one revision of a repository, and goes offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def put(folder, name, revision="main"):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        commit = revision.encode().hex().zfill(40)
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / revision).write_text(commit)

    return put


def test_a_revision_is_loaded_with_its_own_processor(put_on_hub, tmp_path):
    for revision, classes in (("main", 2), ("v1", 3)):
        for part in (tiny_vit(num_labels=classes), transformers.ViTImageProcessorPil(image_mean=classes / 10)):
            part.save_pretrained(tmp_path / revision)
        put_on_hub(tmp_path / revision, "clinic/model", revision)
    model = load_model("hf:clinic/model@v1")
    assert model.network.classifier.out_features == 3 and model.metadata.mean == pytest.approx((0.3,) * 3)


def tiny_resnet(**options):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic", **options)
    with Seed(0).as_global():
        return transformers.ResNetForImageClassification(config).eval()


@pytest.mark.parametrize(
    ("build", "classes", "is_on_hub"),
    [(tiny_vit, 2, False), (tiny_vit, 3, True), (tiny_resnet, 3, False), (tiny_vit, None, False)],
    ids=["as many classes", "on the Hub", "resnet", "no head"],
)
@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_an_adapter_that_brings_a_head_has_no_class_names(put_on_hub, tmp_path, build, classes, is_on_hub):
    peft = pytest.importorskip("peft")
    for part in (build(id2label={0: "cat", 1: "dog"}), transformers.ViTImageProcessorPil(size=SQUARE)):
        part.save_pretrained(tmp_path / "base")
    put_on_hub(tmp_path / "base", "clinic/base")
    options = {"num_labels": classes, "ignore_mismatched_sizes": True} if classes else {}
    base = transformers.AutoModelForImageClassification.from_pretrained("clinic/base", **options)
    targets = r".*(q_proj|query|embedder\.convolution)"
    with Seed(0).as_global():
        lora = peft.LoraConfig(r=2, target_modules=targets, modules_to_save=["classifier"] if classes else None)
        tuned = peft.get_peft_model(base, lora).eval()
        for parameter in tuned.parameters():
            parameter += parameter.requires_grad * torch.randn_like(parameter)
        images = torch.randn(2, 3, 16, 16)
    tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    put_on_hub(tmp_path / "adapter", "clinic/adapter", "v1")
    model = load_model("hf:clinic/adapter@v1" if is_on_hub else f"hf:{tmp_path}/adapter")
    torch.testing.assert_close(model.network.eval()(images).logits, tuned(images).logits)
    assert (model.metadata.labels, model.metadata.size) == (None if classes else ("cat", "dog"), (16, 16))
