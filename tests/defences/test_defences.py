"""Each defence against a worked answer, and as `vestige train` runs it."""

import math
import re
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch import nn

from vestige import InputError
from vestige.attacks.distilling import _is_censored
from vestige.commands.train import train_model
from vestige.defences.adversarial import perturbed
from vestige.defences.bido import coco, gaussian_gram, hsic
from vestige.defences.mid import divergence
from vestige.defences.outputs import OutputDefence
from vestige.defences.smoothing import NegativeSmoothing, smoothed_loss
from vestige.options import TrainOptions
from vestige.targets.loading import load_model
from vestige.targets.task import OneClass


def weights_of(folder):
    return safetensors.torch.load_file(folder / "weights.safetensors")


def test_the_gaussian_kernel_scales_with_the_dimension():
    assert gaussian_gram(torch.tensor([[0.0, 0], [6, 8]]))[0, 1] == pytest.approx(math.exp(-100 / (2 * 25 * 2)))


def test_dependence_measures():
    same, crossed = (torch.tensor(y)[:, None].eq(torch.tensor(y)).double() for y in ([0, 0, 1, 1], [0, 1, 0, 1]))
    assert hsic(same, same) == pytest.approx(1, abs=1e-3)  # The rank of the centred kernel.
    assert coco(same, same) == pytest.approx(math.sqrt(4) / 4)  # Its one eigenvalue is 2.
    assert hsic(same, crossed) == pytest.approx(0, abs=1e-6) and coco(same, crossed) == pytest.approx(0, abs=1e-6)


def test_mids_divergence_is_torchs():
    mu, sigma = torch.tensor([[0.5, -2]]), torch.tensor([[0.1, 3]])
    expected = torch.distributions.kl_divergence(
        torch.distributions.Normal(mu, sigma), torch.distributions.Normal(0, 1)
    )
    torch.testing.assert_close(divergence(mu, sigma), expected.sum(1))


def test_negative_smoothing():
    loss = smoothed_loss(torch.tensor([[0.8, 0.2]]).log(), torch.tensor([0]), -0.1)
    assert loss == pytest.approx(-1.05 * math.log(0.8) + 0.05 * math.log(0.2))
    schedule = [NegativeSmoothing(alpha=-0.1).alpha_at(progress) for progress in (0, 0.5, 0.7, 0.75)]
    assert schedule == pytest.approx([0, 0, -0.04, -0.1])


@pytest.mark.parametrize("steps", [1, 7])
def test_a_linear_models_worst_case_is_a_corner(steps):
    weights = torch.tensor([[1.0, -1, 1], [0, 0, 0]])
    found = perturbed(lambda x: x @ weights.T, torch.tensor([[0.5, 0.5, 0.05]]), torch.tensor([0]), 0.1, steps)
    torch.testing.assert_close(found, torch.tensor([[0.4, 0.6, 0]]))


@pytest.mark.parametrize(
    ("name", "changes"), [("mid", {}), ("dp-sgd", {}), ("bido", {"bido.measure": "coco"})], ids=str
)
def test_a_defence_changes_the_model_and_is_audited(tiny_audit, digits, tmp_path, name, changes):
    recipe = {"arch": "cnn3", "epochs": 12 if name == "dp-sgd" else 6, "pretrained": str(digits.model)}
    if name == "dp-sgd":
        changes = {"dp-sgd.batch": 64, "dp-sgd.epsilon": 500, "dp-sgd.public_start": True}
    saved = train_model(
        digits.few_private, tmp_path / "defended", TrainOptions(defence=name, **recipe, settings=changes)
    )
    train_model(digits.few_private, tmp_path / "plain", TrainOptions(**recipe))
    assert not torch.equal(weights_of(tmp_path / "defended")["0.weight"], weights_of(tmp_path / "plain")["0.weight"])
    assert saved.train_accuracy > 0.6
    result = tiny_audit(tmp_path / "defended")
    assert result.results["run"]["models"][0]["defence"]["name"] == name
    assert f"<td>{name} (" in result.report.read_text()


def test_adversarial_training_makes_a_model_robust(digits, tmp_path):
    def robust_accuracy(clean_share):
        options = TrainOptions(defence="adversarial", epochs=3, rate=0.005, augment=False, size=14, overwrite=True)
        changes = {"adversarial.method": "fgsm", "adversarial.epsilon": 0.2, "adversarial.clean_share": clean_share}
        return train_model(digits.private, tmp_path / "model", replace(options, settings=changes)).defence["measured"][
            "pgd_accuracy"
        ]

    assert robust_accuracy(0) > robust_accuracy(0.99) + 0.1


def test_frozen_layers_learn_nothing_not_even_statistics(digits, tmp_path):
    options = TrainOptions(arch="cnn3", defence="transfer", pretrained=str(digits.model), epochs=2)
    with pytest.raises(InputError, match="already know the private classes"):
        train_model(digits.few_private, tmp_path / "model", options)
    train_model(digits.few_private, tmp_path / "model", replace(options, settings={"transfer.public_start": True}))
    before, after = weights_of(digits.model), weights_of(tmp_path / "model")
    assert {key.split(".")[0] for key in before if torch.equal(before[key], after[key])} == {"0", "1", "4", "5"}


def test_mid_draws_noise_at_inference(digits, tmp_path):
    train_model(digits.few_private, tmp_path / "model", TrainOptions(defence="mid", epochs=1))
    network, images = load_model(tmp_path / "model").network.eval(), torch.zeros(2, 1, 28, 28)
    assert not torch.equal(network(images), network(images))


def test_dp_sgd_reports_its_epsilon_and_keeps_its_noise_secret(command, digits, tmp_path):
    flags = ["--defence", "dp-sgd", "--set", "dp-sgd.epsilon=3", "--set", "dp-sgd.batch=2", "--epochs", "0.3"]
    for name in "ab":
        done = command("train", digits.few_private, *flags, "--arch", "resnet-small", "--out", tmp_path / name)
        assert 2.9 < float(re.search(r"epsilon_spent: (.*)", done.out)[1]) <= 3
    assert not torch.equal(weights_of(tmp_path / "a")["0.weight"], weights_of(tmp_path / "b")["0.weight"])
    assert not any(isinstance(part, nn.BatchNorm2d) for part in load_model(tmp_path / "a").network.modules())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--defence magic", "no defence 'magic'"),
        ("--defence transfer", "needs --pretrained"),
        ("--defence nls --set nls.alpha=0.1", "nls.alpha"),
        ("--defence mid --set bido.measure=coco", "settings only for mid"),
        ("--set mid.beta=1", "no --defence"),
        ("--arch cnn5 --pretrained MODEL", "does not fit cnn5"),
        ("--defence dp-sgd --set dp-sgd.epsilon=1e-6", "accountant cannot prove"),
    ],
)
def test_a_bad_defence_is_refused_before_training(command, digits, tmp_path, flags, words):
    flags = [digits.model if flag == "MODEL" else flag for flag in flags.split()]
    done = command("train", digits.few_private, *flags, "--out", tmp_path / "model")
    assert done.code == 2 and words in done.err and not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("defence", "expected"),
    [({"top": 2}, [0.26, 0, 0.64, 0]), ({"decimals": 1}, [0.3, 0, 0.6, 0.1]), ({"top": 9}, [0.26, 0.04, 0.64, 0.06])],
)
def test_output_defences(defence, expected):
    served = OutputDefence(**defence).served(torch.tensor([[0.26, 0.04, 0.64, 0.06]]).log())
    assert served.exp()[0].tolist() == pytest.approx(expected, abs=1e-3)
    assert _is_censored(served.log_softmax(1)) == (0 in expected)


def test_rounding_keeps_the_label_and_noise_has_its_deviation():
    assert OutputDefence(decimals=0).served(torch.tensor([[0.3, 0.3, 0.4]]).log()).argmax() == 2
    assert OutputDefence(noise=0.05).served(torch.zeros(5000, 2)).exp().std() == pytest.approx(0.05, rel=0.1)


def test_an_output_defence_stands_between_the_model_and_the_attack(tiny_audit, tmp_path):
    def audit(out, **defence):
        settings = {"shadow.steps": 3, "shadow.queries": 100} | {f"outputs.{k}": v for k, v in defence.items()}
        result = tiny_audit(settings=settings, out=tmp_path / out, access=None if defence else "scores")
        return result.results["run"], (result.folder / "reconstructions/linear/0/0.png").read_bytes()

    (plain, plain_picture), (noisy, noisy_picture) = audit("run"), audit("run", noise=0.4)
    assert noisy["access"] == "scores" and noisy["models"][0]["accuracy"] < plain["models"][0]["accuracy"]
    assert plain_picture != noisy_picture == audit("fresh", noise=0.4)[1]
    with pytest.raises(InputError, match="served model"):
        tiny_audit(access="white-box", settings={"outputs.top": 1})


def test_an_unsure_model_names_no_class_and_gives_nothing_else_away():
    served = OutputDefence(unknown=0.6, noise=0.1).served(torch.tensor([[0.5, 0.4, 0.1], [0.01, 0.98, 0.01]]).log())
    assert OneClass().best(served).tolist() == [-1, 1] and len(served[0].unique()) == 1
    assert OneClass().named(served).tolist() == [[False] * 3, [False, True, False]]
