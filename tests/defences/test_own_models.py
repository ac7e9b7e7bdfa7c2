"""Every defence on the user's own network: through `train --arch`, and in their own loop."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import vestige
from vestige.defences.catalogue import DEFENCES
from vestige.targets.loading import load_model

NET = """
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3), nn.Linear(64, 3)

    def forward(self, x):
        x = F.relu(self.second(F.relu(self.first(x))))
        return {"logits": self.head(x.view(len(x), -1)).softmax(1)}
"""
PLUGIN = """
import torch.nn.functional as F
from torch import nn
from vestige.plugin import Defence, settings

@settings
class Narrow(Defence):
    width: int = 2

    def alter(self, network):
        network.head = nn.Sequential(nn.Linear(64, self.width), nn.Linear(self.width, 3))

    def loss(self, job, images, labels, progress):
        logits, features = job.with_features(images)
        assert features.shape[1] == self.width
        return F.cross_entropy(logits, labels)

    def outputs(self, logits):
        return logits.round()

DEFENCES = {"narrow": Narrow}
"""
SETTINGS = {"dp-sgd": {"epsilon": 500, "batch": 32}}


@pytest.fixture
def net(patterns):
    Path("own.py").write_text(NET)
    torch.manual_seed(0)
    return runpy.run_path("own.py")["Net"]()


def accuracy(network, patterns):
    answers = network.eval()(torch.from_numpy(patterns.images)[:, None] / 127.5 - 1)
    return answers["logits"].argmax(1).eq(torch.tensor(patterns.labels)).sum() / 90


@pytest.mark.parametrize("name", [name for name in DEFENCES if name != "transfer"])
def test_train_takes_the_users_network(patterns, net, name):
    settings = {f"{name}.{key}": value for key, value in SETTINGS.get(name, {}).items()}
    options = {"mean": 0.5, "std": 0.5, "epochs": 25, "rate": 0.02, "augment": False, "settings": settings}
    trained = vestige.train("private.npz", arch="own.py:Net", defence=name, out="model", **options)
    plain = vestige.train("private.npz", arch="own.py:Net", out="plain", **options | {"settings": {}}).network
    assert not torch.equal(plain.first.weight, trained.network.first.weight)
    assert accuracy(trained.network, patterns) > 0.8 and Path("own.py").read_text() == NET
    if name != "mid":
        net.load_state_dict(safetensors.torch.load_file("model/weights.safetensors"))


@pytest.mark.parametrize("name", [name for name in DEFENCES if DEFENCES[name].suits_own_loop])
def test_defend_in_the_users_own_loop(patterns, net, name):
    inputs, labels = torch.from_numpy(patterns.images)[:, None] / 127.5 - 1, torch.from_numpy(patterns.labels)
    first, defence = net.first.weight.clone(), vestige.defend(net, name, mean=0.5, std=0.5, **SETTINGS.get(name, {}))
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    if name == "dp-sgd":
        assert list(defence.private_steps(torch.utils.data.TensorDataset(inputs, labels), optimiser, 40))[-1] == 39
        assert 490 < defence.measured["epsilon_spent"] <= 500
        with pytest.raises(vestige.InputError, match="private_steps"):
            defence.loss(inputs, labels, 0)
    for step in range(0 if name == "dp-sgd" else 30):
        optimiser.zero_grad()
        defence.loss(inputs, labels, step / 30).backward()
        optimiser.step()
    defence.finish()
    assert accuracy(net, patterns) > 0.8 and torch.equal(first, net.first.weight) == (name == "transfer")


def test_an_epsilon_is_not_applied_to_normalised_inputs(net):
    with pytest.raises(vestige.InputError, match="mean and std"):
        vestige.defend(net, "adversarial").loss(torch.full((2, 1, 8, 8), -1.0), torch.tensor([0, 1]), 0)


def test_a_served_model_gives_what_was_audited(patterns):
    inputs = torch.from_numpy(np.r_[patterns.images[:3], patterns.images.mean(0)[None]]).float()[:, None] / 255
    labelling = vestige.defend(patterns.network, "outputs", access="labels", unknown=0.7)
    assert labelling(inputs[:1]) == 0 and labelling(inputs).tolist() == [0, 1, 2, -1]
    assert vestige.defend(patterns.network, "outputs", unknown=0.7)(inputs)[3].tolist() == pytest.approx([1 / 3] * 3)
    options = {"access": "labels", "settings": {"shadow.steps": 2, "shadow.queries": 100}}
    wrapped = patterns.audit(labelling, **options).record.run.models[0].accuracy
    options["settings"]["outputs.unknown"] = 0.7
    assert wrapped == patterns.audit(**options).record.run.models[0].accuracy


def test_weights_go_on_learning_in_their_own_class_order(patterns, command):
    np.savez("private", images=patterns.images, labels=np.array([1, 10, 2])[patterns.labels])  # As ImageFolder sorts.
    before = Path("weights.pt").read_bytes()
    line = "train private.npz --arch net.py:build --weights weights.pt --epochs 1 --rate 1e-5 --out model"
    assert "100.00% right" in command(line).out and Path("weights.pt").read_bytes() == before
    assert json.loads(Path("model/model.json").read_text())["labels"] == ["1", "10", "2"]
    assert "cannot unlearn" in command(f"{line}2 --defence dp-sgd").err
    assert "public data alone" in command(f"{line}2 --defence transfer").err
    assert "holds the model" in command("train private.npz --arch model --trust --out model --overwrite").err


def test_a_folder_that_names_code_runs_it_only_if_trusted_and_may_move(patterns, net, tmp_path):
    Path("mine.py").write_text(PLUGIN)
    options = {"plugins": "mine.py", "defence": "narrow", "settings": {"narrow.width": 5}, "epochs": 20, "rate": 0.02}
    vestige.train("private.npz", arch="own.py:Net", out="model", mean=0.5, std=0.5, augment=False, **options)
    (moved := tmp_path / "moved").mkdir()
    for name in ("model", "own.py"):
        shutil.move(name, moved)
    assert str(tmp_path) not in (moved / "model/model.json").read_text()
    for given, words in (({"trust": True}, "`plugins`"), ({"plugins": "mine.py"}, "trust=True")):
        with pytest.raises(vestige.InputError, match=words):
            patterns.audit(moved / "model", **given)
    settings = {"shadow.steps": 2, "shadow.queries": 100}
    assert (
        "vanishing_gradients"
        in patterns.audit(moved / "model", trust=True, plugins="mine.py", settings=settings).record.cautions
    )


def test_a_library_model_and_a_module_are_trained(patterns):
    import timm
    import transformers

    config = transformers.ViTConfig(
        image_size=8, patch_size=4, num_channels=1, hidden_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    transformers.ViTForImageClassification(config).save_pretrained("vit")
    torch.save(timm.create_model("test_resnet", num_classes=7, in_chans=1).state_dict(), "other.pt")
    only_head = {"defence": "dp-sgd", "settings": {"dp-sgd.head_only": True}}
    for out, options in {
        "a": {"arch": "hf:vit", "defence": "mid"},
        "b": {"arch": "hf:vit", "defence": "transfer"},
        "c": {"arch": "timm:test_resnet", "weights": "other.pt", "size": 8, **only_head},
    }.items():
        trained = vestige.train("private.npz", out=out, epochs=1, **options).network.state_dict()
        torch.testing.assert_close(load_model(out).network.state_dict(), trained)
    start = torch.load("other.pt")
    assert {key for key in start if not torch.equal(start[key], trained[key])} == {"fc.weight", "fc.bias"}
    own = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    weight = own[1].weight.clone()
    assert not torch.equal(vestige.train("private.npz", arch=own, out="d", epochs=1).network[1].weight, weight)
    assert torch.equal(own[1].weight, weight)
    with pytest.raises(vestige.InputError, match="trained from a module"):
        load_model("d")
