"""What is served is what was audited, for every kind of model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import vestige
from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.store import Store
from vestige.hardening.candidates import Candidate
from vestige.hardening.delivery import Delivery
from vestige.hardening.original import Original
from vestige.hardening.screening import accuracy_of
from vestige.options import HardenArguments

OTHER_MODELS = """
import numpy as np, torch
from torch import nn
from net import build

def trained():
    network = build()
    network.load_state_dict(torch.load("weights.pt"))
    return network.eval()

def outside():
    network = trained()
    def answer(images):
        odds = np.exp(network(images).detach().numpy())
        return odds / odds.sum(1, keepdims=True)
    return answer

def one_logit():
    last = nn.Linear(3, 1)
    last.load_state_dict({"weight": torch.tensor([[-1.0, 1, 0]]), "bias": torch.zeros(1)})
    return nn.Sequential(trained(), last).eval()
"""
LOAD_ALL = """
import sys, torch, vestige
images = torch.load("images.pt")
torch.save({name: vestige.load_served(f"{name}/served")(images) for name in sys.argv[1:]}, "answers.pt")
"""


@pytest.fixture
def deliver(patterns):
    """Saves a model as harden does. Returns the object that harden would audit, and its accuracy."""
    Path("others.py").write_text(OTHER_MODELS)

    def run(name, model, labels=patterns.labels, rows=slice(None), access="labels", **more):
        private = {"images": patterns.images[rows], "labels": labels[rows], "split": (np.arange(90) >= 45)[rows]}
        options = HardenArguments(model=model, private=private, threat="membership", trust=True, **more)
        Path(name, "work").mkdir(parents=True)
        original = Original.load(options, Store(Path(name, "work"), Ledger()), Compute.choose("cpu"))
        delivery = Delivery(original, Path(name))
        served = delivery.save_and_load(Candidate(name=name, access=access, max_queries=None, outputs={"unknown": 0.6}))
        delivery.finish(keeps_last=True)
        return served, accuracy_of(served, original)

    return run


def unit(images):
    return torch.from_numpy(images).float()[:, None] / 255


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_every_kind_gives_the_audited_answers_in_a_fresh_process(patterns, deliver):
    import timm

    network = patterns.network
    example = (torch.zeros(2, 1, 8, 8),)
    torch.export.save(torch.export.export(network, example), "model.pt2")
    torch.jit.save(torch.jit.trace(network, example), "model.script")
    torch.onnx.export(network, example, "model.onnx", dynamo=False)
    vestige.train((patterns.images, patterns.labels), out="trained", arch="net.py:build", epochs=60, rate=0.05)
    torch.save(timm.create_model("test_resnet", num_classes=3, in_chans=1).state_dict(), "timm.pt")
    flags = np.c_[np.eye(3)[patterns.labels], patterns.labels > 0].astype(int)
    findings = nn.Sequential(network, nn.Linear(3, 4, bias=False)).eval()
    findings[1].weight.data = torch.tensor([[2.0, -2, -2], [-2, 2, -2], [-2, -2, 2], [-2, 2, 2]]) * 2 + 1
    embedder = nn.Sequential(nn.Flatten(), nn.Linear(64, 32)).eval()
    embedder[1].bias.data = -0.5 * embedder[1].weight.data.sum(1)
    unchecked = {"skip_accuracy_check": True}
    delivered = {
        "factory": deliver("factory", "net.py:build", weights="weights.pt", access="scores"),
        "folder": deliver("folder", "trained"),
        "onnx": deliver("onnx", "model.onnx"),
        "pt2": deliver("pt2", "model.pt2"),
        "script": deliver("script", "model.script"),
        "module": deliver("module", network),
        "callable": deliver("callable", lambda images: network(images).softmax(1)),
        "outside": deliver("outside", "others.py:outside"),
        "one-logit": deliver("one-logit", "others.py:one_logit", rows=patterns.labels < 2),
        "embeddings": deliver("embeddings", embedder, embeddings=True, **unchecked),
        "multi-label": deliver("multi-label", findings, flags, **unchecked),
        "timm": deliver("timm", "timm:test_resnet", weights="timm.pt", size=8, access="scores", **unchecked),
    }
    assert all(accuracy > 0.85 for name, (_, accuracy) in delivered.items() if name != "timm"), delivered
    images = unit(np.r_[patterns.images, patterns.images.mean(0)[None]])
    audited = {name: served(images) for name, (served, _) in delivered.items()}
    assert audited["module"].tolist() == [*patterns.labels, -1]
    assert audited["multi-label"].dtype == torch.bool and (audited["multi-label"].sum(1) > 1).any()

    torch.save(images, "images.pt")
    for file in ("model.onnx", "model.pt2", "model.script", "timm.pt", "trained/weights.safetensors"):
        Path(file).unlink()
    subprocess.run([sys.executable, "-c", LOAD_ALL, *delivered], check=True)
    for name, answers in torch.load("answers.pt").items():
        torch.testing.assert_close(answers, audited[name], msg=name)


def test_a_folder_is_private_and_outlives_its_checkpoint(patterns, deliver):
    deliver("out", "net.py:build", weights="weights.pt")
    Path("weights.pt").unlink()
    assert vestige.load_served("out/served")(unit(patterns.images)).tolist() == patterns.labels.tolist()
    saved = [file for file in Path("out/served").rglob("*") if file.is_file() and file.name != ".gitignore"]
    assert len(saved) == 3 and all(file.stat().st_mode & 0o077 == 0 for file in saved)


def test_a_folder_whose_code_or_format_changed_is_refused(patterns, deliver):
    deliver("out", "net.py:build", weights="weights.pt")
    Path("net.py").write_text(Path("net.py").read_text().replace("3))", "3), nn.Tanh())"))
    with pytest.raises(vestige.InputError, match="does not answer as it did"):
        vestige.load_served("out/served")
    description = Path("out/served/served.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format": 2}))
    with pytest.raises(vestige.InputError, match="newer vestige"):
        vestige.load_served("out/served")
    with pytest.raises(vestige.InputError, match="no finished result"):
        vestige.load_served("out")


class OneLogit(nn.Module):
    def forward(self, images):
        return 10 * images.mean((1, 2, 3))[:, None] - 5


def from_outside(images):
    odds = OneLogit()(images).exp().numpy()
    return odds.repeat(2, 1) ** [0, 1] / (1 + odds)


def grey(*levels):
    return torch.tensor(levels).view(-1, 1, 1, 1).expand(-1, 1, 8, 8)


@pytest.mark.parametrize("model", [OneLogit(), nn.Sequential(OneLogit(), nn.Sigmoid()), from_outside])
@pytest.mark.parametrize("first", [1.0, 0.59])
def test_a_wrapped_answer_depends_on_no_other_query(model, first):
    served = vestige.defend(model, "outputs", access="labels", unknown=0.95)
    served(grey(first))
    levels = 0.0, 0.45, 0.599, 0.7, 1.0
    assert served(grey(*levels)).tolist() == [int(served(grey(each))) for each in levels] == [0, -1, -1, -1, 1]


def test_one_number_from_outside_torch_must_be_declared():
    def model(images):
        return from_outside(images)[:, 1:]

    with pytest.raises(vestige.InputError, match="returns="):
        vestige.defend(model, "outputs")(grey(0.6))
    served = vestige.defend(model, "outputs", returns="probabilities")
    assert served(grey(0.6))[0].tolist() == pytest.approx(from_outside(grey(0.6))[0], abs=1e-4)
