"""An ε is stated only where it is true: of the start, the data and the weights."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import vestige
from vestige.data.digits import read_digits
from vestige.defences import dp_sgd
from vestige.targets.loading import load_model, load_trained

DP = {"defence": "dp-sgd", "epochs": 2, "out": "dp"}
HEAD_ONLY = {"settings": {"dp-sgd.head_only": True}}
CALIBRATING = """
import torch

class Calibrating(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 3)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        if not self.training and not torch.is_grad_enabled():
            self.total += x.mean()
        return super().forward(x.flatten(1))
"""


@pytest.fixture
def data(patterns):
    torch.manual_seed(0)
    return torch.from_numpy(patterns.images)[:, None] / 255, torch.from_numpy(patterns.labels)


def small(*layers, outputs=3):
    return nn.Sequential(nn.Conv2d(1, 4, 3), *layers, nn.ReLU(), nn.Flatten(), nn.Linear(144, outputs))


def trained(network, inputs, labels, loss=F.cross_entropy):
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(40):
        optimiser.zero_grad()
        loss(network(inputs), labels).backward()
        optimiser.step()
    return network.eval()


def defended(network, dataset, **settings):
    defence = vestige.defend(network, "dp-sgd", **settings)
    list(defence.private_steps(dataset, torch.optim.SGD(network.parameters(), 1e-6), 2))
    return defence


def test_a_backbone_that_learnt_the_data_is_refused(data):
    vestige.train("private.npz", out="plain", epochs=12, rate=0.01, augment=False)
    with pytest.raises(vestige.InputError, match="cannot unlearn"):
        vestige.train("private.npz", pretrained="plain", **DP, **HEAD_ONLY)
    assert not Path("dp").exists()


@pytest.mark.parametrize(("outputs", "order"), [(7, [0, 1, 2]), (7, [6, 2, 4]), (3, [1, 2, 0])])
def test_weights_that_learnt_the_data_under_other_outputs_are_refused(data, outputs, order):
    inputs, labels = data
    torch.save(trained(small(outputs=outputs), inputs, torch.tensor(order)[labels]).state_dict(), "other.pt")
    with pytest.raises(vestige.InputError, match="cannot unlearn"):
        vestige.train("private.npz", arch=small(), weights="other.pt", **DP)


@pytest.mark.parametrize("kind", ["plain", "batch norm", "multi-label", "loaded after defend"])
def test_defend_refuses_a_network_that_learnt_the_data(data, kind):
    inputs, labels = data
    if kind == "multi-label":
        labels = 1.0 - F.one_hot(labels)
    loss = F.binary_cross_entropy_with_logits if kind == "multi-label" else F.cross_entropy
    network = trained(small(nn.BatchNorm2d(4)) if kind == "batch norm" else small(), inputs, labels, loss)
    start = small() if kind == "loaded after defend" else network
    defence = vestige.defend(start, "dp-sgd")
    start.load_state_dict(network.state_dict())
    with pytest.raises(vestige.InputError, match=r"cannot unlearn[^-]*dp-sgd's public_start"):
        list(defence.private_steps(TensorDataset(inputs, labels), torch.optim.SGD(start.parameters(), 1), 2))
    assert defence.measured == {}


def test_a_public_backbone_trains_and_the_claim_says_what_it_assumes(data):
    images, labels = read_digits()
    public, private = (np.flatnonzero(side)[::30] for side in (labels >= 5, labels < 5))
    options = {"arch": "resnet-small", "size": 14}
    backbone = vestige.train((images[public], labels[public]), out="public", epochs=8, augment=False, **options)
    result = vestige.train((images[private], labels[private]), pretrained="public", **options, **DP, **HEAD_ONLY)
    assert backbone.train_accuracy > 0.8
    assert result.measured["assumes_public_start"]
    assert "assumes_public_start" not in vestige.train("private.npz", **DP, overwrite=True).measured
    known = trained(small(), *data)
    assert defended(known, TensorDataset(*data), public_start=True).measured["assumes_public_start"]


def test_a_factory_that_loads_only_its_later_layers_is_not_taken_for_random(data):
    torch.save(nn.Linear(8, 8).state_dict(), "part.pt")
    Path("own.py").write_text(
        "import torch\nfrom torch import nn\n\ndef build():\n"
        "    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Linear(8, 8), nn.Linear(8, 3))\n"
        "    network[2].load_state_dict(torch.load('part.pt'))\n    return network\n"
    )
    assert vestige.train("private.npz", arch="own.py:build", **DP).measured["assumes_public_start"]


def test_weights_that_a_library_ships_may_know_the_classes(data, monkeypatch):
    from vestige.targets import loading
    from vestige.targets.model import Metadata

    known = trained(small(), *data)
    monkeypatch.setitem(loading.LIBRARIES, "timm", lambda *_: (known, Metadata()))
    with pytest.raises(vestige.InputError, match="cannot unlearn"):
        vestige.train("private.npz", arch="timm:someone/own-model", **DP)
    monkeypatch.setattr("vestige.commands.train.load_trained", lambda *_: load_model(known))
    assert vestige.train("private.npz", arch="timm:resnet18", **DP).measured["assumes_public_start"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        lambda: nn.SyncBatchNorm(4, affine=False),
        lambda: nn.SyncBatchNorm(4).requires_grad_(False),
        lambda: nn.BatchNorm2d(4, affine=False),
    ],
    ids=["instance", "sync", "frozen sync", "without weights"],
)
def test_no_statistics_are_delivered_and_the_folder_loads(data, make):
    start = small(make())
    result = vestige.train("private.npz", arch=start, **DP)
    saved = safetensors.torch.load_file("dp/weights.safetensors")
    assert not saved.get("1.running_mean", torch.zeros(1)).any()
    torch.testing.assert_close(result.network.state_dict(), saved)


def test_a_layer_that_records_in_evaluation_mode_delivers_nothing(data):
    Path("own.py").write_text(CALIBRATING)
    assert vestige.train("private.npz", arch="own.py:Calibrating", **DP).network.total == 0


def test_a_frozen_backbone_stays_as_it_was(data):
    start = small(nn.BatchNorm2d(4))
    start[1].running_mean.normal_()
    start[:2].requires_grad_(False)
    torch.save(start.state_dict(), "public.pt")
    for weights in (None, "public.pt"):
        network = vestige.train("private.npz", arch=start, weights=weights, **DP, overwrite=True).network
        torch.testing.assert_close(network[:2].state_dict(), start[:2].state_dict(), rtol=0, atol=0)
        assert not torch.equal(network[-1].weight, start[-1].weight)


def test_a_folder_of_an_earlier_release_loads(data):
    """Those replaced every batch norm, even a frozen one, and kept an instance norm's statistics."""
    start = small(nn.BatchNorm2d(4).requires_grad_(False), nn.InstanceNorm2d(4, track_running_stats=True))
    vestige.train("private.npz", arch=start, **DP)
    then = small(nn.GroupNorm(4, 4), nn.InstanceNorm2d(4, track_running_stats=True)).eval()
    safetensors.torch.save_file(then.state_dict(), "dp/weights.safetensors")
    described = json.loads(Path("dp/model.json").read_text())
    described.pop("weights_sha256", None)
    described["training"].pop("copies", None)
    Path("dp/model.json").write_text(json.dumps(described))
    loaded = load_trained(Path("dp"), start)
    torch.testing.assert_close(loaded.network(data[0]), then(data[0]))
    assert loaded.metadata.defence["measured"]["epsilon_spent"] > 0


@pytest.mark.parametrize("last", [nn.Identity, nn.Tanhshrink])
def test_head_only_takes_the_same_steps_from_features_as_from_images(data, monkeypatch, capsys, last):
    """A network that changes its logits after the last linear layer cannot be trained from its features alone."""
    monkeypatch.setattr(dp_sgd, "noise_for", lambda *_: (0.0, 1.0))
    start = small(nn.BatchNorm2d(4), nn.Dropout()).append(last())
    options = {"arch": start, **DP, **HEAD_ONLY, "epochs": 5, "overwrite": True}
    quick = vestige.train("private.npz", **options).network
    assert ("Computing features" in capsys.readouterr().err) == (last is nn.Identity)
    monkeypatch.setattr(dp_sgd, "MOST_FEATURE_VALUES", 0)
    slow = vestige.train("private.npz", **options).network
    torch.testing.assert_close(quick.state_dict(), slow.state_dict(), rtol=0, atol=1e-4)
    assert (quick[-2].weight - start[-2].weight).abs().max() > 1e-3


def test_copies_count_once_in_training_and_the_split_is_still_found(patterns, read):
    rows = np.r_[np.arange(90), np.arange(5).repeat(12)]
    once = vestige.train("private.npz", **DP | {"out": "once"}, settings={"dp-sgd.batch": 85})
    copied = patterns.images[rows], patterns.labels[rows]
    result = vestige.train(copied, **DP, settings={"dp-sgd.batch": 85})
    counts = [json.loads(Path(out, "model.json").read_text())["training"]["images"] for out in ("once", "dp")]
    assert result.measured == once.measured and counts[0] == counts[1]
    assert load_model("dp").metadata.split.marked_in(read(copied).images).is_test.any()


def test_copies_count_once_in_a_dataset_with_random_transforms(data, monkeypatch):
    class Oversampled:
        def __len__(self):
            return 150

        def __getitem__(self, row):
            row = row if row < 90 else 0
            return data[0][row] + torch.rand(()) + random.random() + np.random.rand(), data[1][row]

    monkeypatch.setattr(dp_sgd, "noise_for", lambda *_: (1.0, 1.0))
    assert defended(small(), Oversampled(), batch=9).measured["sample_rate"] == 9 / 90


def test_other_weights_get_no_epsilon(patterns):
    network = vestige.train("private.npz", arch="net.py:build", **DP).network
    assert load_model("dp", "dp/weights.safetensors", trust=True).metadata.defence["measured"]["epsilon_spent"] > 0
    assert load_model("dp", "weights.pt", trust=True).metadata.defence is None
    assert patterns.audit("dp", weights="weights.pt", trust=True).results["run"]["models"][0]["defence"] is None
    network.load_state_dict(torch.load("weights.pt"))
    safetensors.torch.save_file(network.state_dict(), "dp/weights.safetensors")
    assert load_model("dp", trust=True).metadata.defence is None


def test_a_model_file_on_another_drive_keeps_its_whole_path(patterns, monkeypatch):
    def relpath(path, start):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    with monkeypatch.context() as patch:
        patch.setattr("os.path.relpath", relpath)
        vestige.train("private.npz", arch="net.py:build", out="model", epochs=1)
    assert json.loads(Path("model/model.json").read_text())["arch"] == f"{Path('net.py').absolute().as_posix()}:build"


@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("head_only", [False, True])
@pytest.mark.fp64
def test_dp_sgd_trains_on_a_gpu(data, device, head_only):
    start = small(nn.BatchNorm2d(4))
    result = vestige.train("private.npz", arch=start, device=device, **DP, settings={"dp-sgd.head_only": head_only})
    assert not torch.equal(result.network[-1].weight, start[-1].weight)
