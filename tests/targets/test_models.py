"""Models of other libraries give their own library's logits, with no preprocessing flags."""

import re

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn

from vestige import InputError
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model

RESNET20 = """
from torch import nn
import torch.nn.functional as F

class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.extra = width - inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, width // inputs, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)

    def forward(self, x):
        shortcut = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.extra // 2, self.extra // 2)) if self.extra else x
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + shortcut)

class ResNet20(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(max(16, w // 2), w), Block(w, w), Block(w, w)) for w in (16, 32, 64)
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        x = self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x))))))
        return self.linear(x.mean((2, 3)))
"""


@pytest.fixture
def photo():
    noise = np.random.default_rng(0).integers(256, size=(30, 45, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((401, 277))


@pytest.fixture
def our_logits(read, photo):
    """The photo through the readers and the loader, as in an audit."""

    @torch.no_grad()
    def run(name, weights=None):
        model = load_model(name, weights)
        images = read([photo], labelled=False, **vars(model.metadata)).images
        sample = images.read(np.arange(1))
        return build_classifier(model, model.metadata.geometry(None), sample, 2)(sample)

    return run


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4 * float(theirs.detach().std()))


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "test_vit.r160_in1k"])
def test_timm_with_a_new_head(our_logits, photo, tmp_path, name):
    network = timm.create_model(name, num_classes=7).eval()
    torch.save(network.state_dict(), tmp_path / "tuned.pt")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_same(our_logits(f"timm:{name}", tmp_path / "tuned.pt"), network(transform(photo)[None]))


def test_a_timm_folder_with_label_names(our_logits, photo, tmp_path):
    network = timm.create_model("test_resnet.r160_in1k", num_classes=2).eval()
    timm.models.save_for_hf(network, tmp_path / "saved", {"label_names": ["b", "a"]}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_same(our_logits(f"timm:{tmp_path}/saved"), network(transform(photo)[None]))
    assert load_model(f"timm:{tmp_path}/saved").metadata.labels == ("b", "a")


def test_torchvision_with_a_new_head(our_logits, photo, tmp_path):
    network = torchvision.models.resnet18(num_classes=7).eval()
    torch.save(network.state_dict(), tmp_path / "tuned.pt")
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    assert_same(our_logits("torchvision:resnet18", tmp_path / "tuned.pt"), network(transform(photo)[None]))


def small_transformer(kind, names):
    labels = {"id2label": dict(enumerate(names)), "label2id": {name: i for i, name in enumerate(names)}}
    if kind == "vit":
        shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(image_size=32, patch_size=8, **shape, **labels)
        processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], **labels)
        processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 33}, crop_pct=0.875)
    return transformers.AutoModelForImageClassification.from_config(config).eval(), processor


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_transformers_folder(our_logits, tiny_audit, digits, photo, tmp_path, kind):
    names = ["zero", "one", "two", "three", "four"]
    network, processor = small_transformer(kind, names)
    for part in (network, processor):
        part.save_pretrained(tmp_path / "saved")
    assert_same(our_logits(f"hf:{tmp_path}/saved"), network(**processor(photo, return_tensors="pt")).logits)
    private = digits.images, np.array(names)[digits.labels]
    result = tiny_audit(f"hf:{tmp_path}/saved", private=private, skip_accuracy_check=True)
    assert {each["name"]: each["output"] for each in result.results["classes"]} == network.config.label2id


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["fixed batch", "any batch", "torchscript"])
def test_programs_load_only_with_trust(tiny_audit, network, tmp_path, kind):
    example, path = (torch.rand(3, 1, 28, 28),), tmp_path / "model.pt2"
    if kind == "torchscript":
        torch.jit.trace(network, example).save(path)
    else:
        shapes = ({0: torch.export.Dim.AUTO},) if kind == "any batch" else None
        torch.export.save(torch.export.export(network, example, dynamic_shapes=shapes), path)
    with pytest.raises(InputError, match="add trust=True"):
        tiny_audit(path)
    assert tiny_audit(path, trust=True, mean=0.5, std=0.5).results["run"]["models"][0]["accuracy"] > 0.9


@pytest.mark.parametrize(
    "wrap",
    [
        lambda o: (torch.ones(len(o), 64), o),
        lambda o: (o, {"feature": o}),
        lambda o: (torch.ones(len(o), 64), o, torch.ones(len(o), 32), torch.ones(len(o), 32)),
        lambda o: ([torch.ones(len(o), 8, 2, 2)], o),
        lambda o: {"loss": None, "logits": o},
        lambda o: o[..., None, None],
        lambda o: o.log_softmax(1),
        lambda o: o.exp() / o.exp().sum(1, keepdim=True),
    ],
)
def test_outputs(tiny_audit, network, wrap):
    assert tiny_audit(lambda x: wrap(network(2 * x - 1))).results["run"]["models"][0]["accuracy"] > 0.9


@pytest.mark.parametrize("finish", [lambda o: o, lambda o: o[:, None], torch.sigmoid])
def test_a_single_logit_for_two_classes(tiny_audit, network, digits, finish):
    two = digits.labels < 2
    model = lambda x: finish(network(2 * x - 1)[:, :2].diff()[:, 0])  # noqa: E731
    result = tiny_audit(model, private=(digits.images[two], digits.labels[two]))
    assert result.results["run"]["models"][0]["accuracy"] > 0.9


def test_a_model_that_breaks_under_channels_last(tiny_audit, network):
    class Viewed(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1)

    network[next(i for i, part in enumerate(network) if isinstance(part, nn.Flatten))] = Viewed()
    assert len(tiny_audit(network, mean=0.5, std=0.5).verdicts) == 5


def test_a_compiled_model_needs_no_compiler(tiny_audit, network):
    def no_compiler(*_):
        raise RuntimeError("there is no compiler")

    assert len(tiny_audit(torch.compile(network, backend=no_compiler), mean=0.5, std=0.5).verdicts) == 5


def test_a_published_cifar_resnet(shared, command, tmp_path):
    (tmp_path / "resnet.py").write_text(RESNET20)
    np.savez(tmp_path / "public", images=np.random.default_rng(0).integers(256, size=(30, 32, 32, 3)))
    saved = np.load(shared / "data/cifar10_17k.npz")
    kept = (saved["split"] == 1) | (np.arange(len(saved["split"])) % 100 == 0)
    arrays = {key: saved[key][kept] for key in ("images", "labels", "split")}
    np.savez(tmp_path / "private", **arrays, class_names=saved["class_names"])
    done = command(
        *("audit", f"{tmp_path}/resnet.py:ResNet20", "--weights", shared / "fixtures/cifar10_resnet20_akamaster.th"),
        *("--private", tmp_path / "private.npz", "--public", tmp_path / "public.npz", "--out", tmp_path / "run"),
        *("--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225", "--effort", "quick", "--classes", "cat"),
        *("--set", "judge.steps=2", "--set", "linear.steps=2", "--threat", "class"),
    )
    assert done.code == 0 and re.search(r"92\.95% of [\d,]+ test images", " ".join(done.out.split()))
