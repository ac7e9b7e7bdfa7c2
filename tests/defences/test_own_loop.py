"""`vestige.defend` with each kind of label, and with the mistakes that a training loop can make."""

import copy
import doctest
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import vestige
from vestige.defences import dp_sgd

INPUTS = torch.rand(12, 1, 8, 8, generator=torch.Generator().manual_seed(0))
CLASSES = torch.arange(12) % 3
FLAGS = (torch.arange(12)[:, None] >> torch.arange(3)) % 2
BINARY = (CLASSES[:, None] > 0).float()
PROBABILITIES = 0.7 * F.one_hot(CLASSES) + 0.1
LABELS = {
    "floats": (3, CLASSES.float(), lambda logits: F.cross_entropy(logits, CLASSES)),
    "column": (3, CLASSES[:, None].byte(), lambda logits: F.cross_entropy(logits, CLASSES)),
    "one-hot": (3, F.one_hot(CLASSES), lambda logits: F.cross_entropy(logits, CLASSES)),
    "probabilities": (3, PROBABILITIES, lambda logits: F.cross_entropy(logits, PROBABILITIES)),
    "one logit": (1, BINARY, lambda logits: F.binary_cross_entropy_with_logits(logits, BINARY)),
    "several": (3, FLAGS.float(), lambda logits: F.binary_cross_entropy_with_logits(logits, FLAGS.float())),
}


def small(*layers, outputs=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3), *layers, nn.ReLU(), nn.Flatten(), nn.Linear(144, outputs))


@pytest.mark.parametrize("kind", LABELS)
def test_each_kind_of_label_gets_its_loss(kind, monkeypatch):
    outputs, labels, loss_of = LABELS[kind]
    network = small(outputs=outputs)
    expected = loss_of(network(INPUTS))
    for name, settings in (("bido", {"input_weight": 0, "label_weight": 0}), ("adversarial", {"epsilon": 0})):
        torch.testing.assert_close(vestige.defend(network, name, **settings).loss(INPUTS, labels, 0), expected)
    for name in ("bido", "mid", "transfer"):
        assert vestige.defend(copy.deepcopy(network), name).loss(INPUTS, labels, 0).isfinite()

    monkeypatch.setattr(dp_sgd, "noise_for", lambda *_: (0.0, 1.0))
    (gradient,) = torch.autograd.grad(expected, network[0].weight)
    defence = vestige.defend(network, "dp-sgd", clip=1e6)
    list(defence.private_steps(TensorDataset(INPUTS, labels), torch.optim.SGD(network.parameters(), 0), 1))
    torch.testing.assert_close(network[0].weight.grad, gradient)


def test_rows_stay_multi_label_through_a_batch_with_one_label_each():
    network = small().append(nn.Sigmoid())
    defence = vestige.defend(network, "transfer")
    for labels in (FLAGS, F.one_hot(CLASSES)):
        expected = F.binary_cross_entropy(network(INPUTS), labels.float())
        torch.testing.assert_close(defence.loss(INPUTS, labels, 0), expected)


@pytest.mark.parametrize(
    "labels", [CLASSES + 1, CLASSES - 1, CLASSES / 2, FLAGS[:, :2], 2 * FLAGS, ["cat"] * 12, [[0], [1, 2]] * 6]
)
def test_wrong_labels_are_named_as_the_cause(labels):
    with pytest.raises(vestige.InputError, match="labels"):
        vestige.defend(small(), "bido").loss(INPUTS, labels, 0)
    defence = vestige.defend(network := small(), "dp-sgd")
    with pytest.raises(vestige.InputError, match="labels"):
        list(defence.private_steps(list(zip(INPUTS, labels, strict=True)), torch.optim.Adam(network.parameters()), 1))


def test_a_defence_for_one_class_refuses_several():
    with pytest.raises(vestige.InputError, match="nls needs one class"):
        vestige.defend(small(), "nls").loss(INPUTS, FLAGS, 0)


@pytest.mark.parametrize("has_backbone", [True, False])
def test_an_optimiser_that_lacks_mids_head_is_named(has_backbone):
    network = small() if has_backbone else nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    optimiser = torch.optim.Adam(network.parameters())
    defence = vestige.defend(network, "mid")
    with pytest.raises(vestige.InputError, match="optimiser after you call defend"):
        for _ in range(2):
            optimiser.zero_grad()
            defence.loss(INPUTS, CLASSES, 0).backward()
            optimiser.step()
        assert not has_backbone
        defence.finish()


def test_gradients_may_accumulate_before_the_first_step():
    defence = vestige.defend(network := small(), "mid")
    optimiser = torch.optim.Adam(network.parameters())
    before = network[-1].classify.weight.clone()
    for step in range(6):
        defence.loss(INPUTS, CLASSES, 0).backward()
        if step % 3 == 2:
            optimiser.step()
    defence.finish()
    assert not torch.equal(network[-1].classify.weight, before)


def test_an_early_optimiser_trains_dp_sgds_norms_or_is_named():
    def train(norm):
        optimiser = torch.optim.Adam((network := small(norm)).parameters())
        list(vestige.defend(network, "dp-sgd").private_steps(TensorDataset(INPUTS, CLASSES), optimiser, 2))
        return network[1]

    norm = train(nn.BatchNorm2d(4))
    assert isinstance(norm, nn.GroupNorm) and norm.bias.all()
    with pytest.raises(vestige.InputError, match="optimiser after you call defend"):
        train(nn.BatchNorm2d(4, affine=False))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"name": "dp-sgd", "epsilon": -1}, "^epsilon: "),
        ({"name": "bido", "std": 0}, "^std must"),
        ({"name": "bido", "mean": "imagenet"}, "^mean must"),
        ({"name": "bido", "mean": (0.5, 0.5, 0.5)}, "^mean has 3 values"),
        ({"name": "bido", "access": "labels"}, "^access and returns are for"),
    ],
)
def test_errors_name_keywords(keywords, words):
    with pytest.raises(vestige.InputError, match=words):
        vestige.defend(small(), **keywords).loss(INPUTS, CLASSES, 0)


@pytest.mark.parametrize(
    ("dataset", "steps", "words"),
    [
        (DataLoader(TensorDataset(INPUTS, CLASSES)), 1, "not a DataLoader"),
        ([], 1, "dataset is empty"),
        ([{"image": INPUTS[0]}], 1, "is a dict"),
        ([(INPUTS[0], 0), (INPUTS[1, :, :4], 1)], 1, "Resize"),
        ([(INPUTS[0, :, :4], 0)], 1, "module fails on inputs of shape"),
        (TensorDataset(INPUTS, CLASSES), 0, "steps must"),
    ],
)
def test_private_steps_checks_its_arguments_when_it_is_called(dataset, steps, words):
    defence = vestige.defend(network := small(), "dp-sgd")
    with pytest.raises(vestige.InputError, match=words):
        defence.private_steps(dataset, torch.optim.Adam(network.parameters()), steps)


def test_the_examples_run_as_written(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/defences.md").read_text(encoding="utf-8")
    section = page.partition("## In your own loop")[2].partition("\n## ")[0]
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), names)
    assert 2.9 < names["defence"].measured["epsilon_spent"] <= 3
    for documented in (vestige.defend, type(names["defence"])):
        example = doctest.DocTestParser().get_doctest(documented.__doc__, {}, documented.__name__, None, 0)
        failed, attempted = doctest.DocTestRunner().run(example)
        assert attempted and not failed
