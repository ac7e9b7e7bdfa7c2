"""The step of DP-SGD: what it computes, which networks it trains, and that nothing else changes them."""

import copy
import io
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import kstest, norm
from torch import nn
from torch.utils.data import TensorDataset

import vestige
from vestige.defences import dp_sgd

INPUTS = torch.randn(40, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(40) % 3
DATASET = TensorDataset(INPUTS, LABELS)


@pytest.fixture(autouse=True)
def noise(monkeypatch):
    """The noise multiplier is 0 unless a test sets it, so that a step has one right answer."""
    torch.manual_seed(0)
    setting = SimpleNamespace(multiplier=0.0)
    monkeypatch.setattr(dp_sgd, "noise_for", lambda *_: (setting.multiplier, 1.0))
    return setting


def small(*layers):
    return nn.Sequential(nn.Conv2d(3, 4, 3), *layers, nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(144, 3))


def flat(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


def update_of(network, dataset=DATASET, steps=1, **settings):
    """Gives what steps of SGD at a rate of 1 take from the weights."""
    defence = vestige.defend(network, "dp-sgd", **settings)
    before = flat(network)
    list(defence.private_steps(dataset, torch.optim.SGD(network.parameters(), 1), steps))
    return before - flat(network)


def mean_clipped_gradient(network, inputs, labels, clip):
    gradients = []
    for image, label in zip(inputs, labels, strict=True):
        loss = F.cross_entropy(network(image[None]), label[None])
        gradient = torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(network.parameters()))])
        gradients.append(gradient * min(1, clip / gradient.norm()))
    return torch.stack(gradients).mean(0)


class Calls(nn.Module):
    """A layer that does `work(self, x)` as it runs."""

    def __init__(self, work):
        super().__init__()
        self.work = work
        self.register_buffer("total", torch.zeros(()))
        self.scale = nn.Parameter(torch.ones(()))
        self.array = np.zeros(1)
        self.seen = []
        self.meter = SimpleNamespace(last=None)

    def forward(self, x):
        result = self.work(self, x)
        return self.scale * (result if torch.is_tensor(result) and result.shape == x.shape else x)


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_step_is_that_of_opacus():
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    ours = small(nn.GroupNorm(2, 4))
    ours[2].inplace = False
    theirs = GradSampleModule(copy.deepcopy(ours))
    sgd = torch.optim.SGD(theirs.parameters(), 1)
    optimiser = DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=7, expected_batch_size=len(INPUTS))
    F.cross_entropy(theirs(INPUTS), LABELS).backward()
    norms = torch.cat([weight.grad_sample.flatten(1) for weight in theirs.parameters()], 1).norm(dim=1)
    assert norms.min() < 7 < norms.max()
    optimiser.step()
    update_of(ours, clip=7)
    torch.testing.assert_close(flat(ours), flat(theirs))


@pytest.mark.parametrize("batch", [1, 20])
def test_noise_is_added_once_and_divided_by_the_expected_batch(noise, batch):
    noise.multiplier = 1000.0
    network = nn.Sequential(nn.Flatten(), nn.Linear(192, 100))
    for _ in range(4):  # The true size varies, and a third of the batches of 1 are empty.
        assert update_of(network, clip=0.5, batch=batch).std() == pytest.approx(500 / batch, rel=0.04)


def test_the_noise_is_normal_and_new_in_each_block_and_step(monkeypatch):
    from vestige.defences import secret_randomness

    monkeypatch.setattr(secret_randomness, "BLOCK", 3000)
    source = secret_randomness.SecretNoise(10_000, torch.device("cpu"))
    values = torch.cat([source.draw(), source.draw()])
    assert len(values) == 20_000 and len(values.unique()) > 19_900
    assert kstest(values, "norm").pvalue > 1e-9


def vit():
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(8, 4, num_classes=3, embed_dim=8, depth=1, num_heads=2)


def convnext():
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    return ConvNeXt([CNBlockConfig(8, 8, 1), CNBlockConfig(8, None, 1)], num_classes=3, layer_scale=0.5)


def swin():
    """It folds its windows into the batch, and calls its attention's weights as functions."""
    from torchvision.models import SwinTransformer

    return SwinTransformer([2, 2], 8, [2], [1], [2, 2], stochastic_depth_prob=0, num_classes=3)


def shared_layer():
    layer = nn.Conv2d(4, 4, 1)
    return small(layer, layer)


NETWORKS = {
    "vit": vit,
    "convnext": convnext,
    "swin": swin,
    "prelu": lambda: small(nn.PReLU()),
    "a layer used twice": shared_layer,
    "mixing the batch": lambda: small(Calls(lambda _, x: x + x.mean(0))),
    "branching on a value": lambda: small(Calls(lambda _, x: x if x.sum() > 0 else -x)),
    "large": lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 2800), nn.Linear(2800, 3)),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_each_image_has_a_clipped_gradient_of_its_own(kind):
    network = NETWORKS[kind]()
    expected = mean_clipped_gradient(network, INPUTS[:6], LABELS[:6], 0.5)
    update = update_of(network, TensorDataset(INPUTS[:6], LABELS[:6]), clip=0.5)
    torch.testing.assert_close(update, expected)


def test_an_image_with_no_finite_gradient_counts_for_nothing():
    network = small()
    expected = mean_clipped_gradient(network, INPUTS[1:], LABELS[1:], 1) * 39 / 40
    inputs = INPUTS.clone()
    inputs[0] = math.inf
    torch.testing.assert_close(update_of(network, TensorDataset(inputs, LABELS)), expected)


def test_dropout_comes_from_no_seed():
    updates = []
    for _ in range(2):
        torch.manual_seed(0)
        updates.append(update_of(small(nn.Dropout())))
    assert not torch.allclose(*updates)


def test_an_unused_layer_is_named_and_left_alone(noise, capsys):
    noise.multiplier = 1.0
    network = small(Calls(lambda _, x: x))
    network[1].spare = nn.Linear(2, 2)
    before = flat(network[1].spare)
    assert update_of(network).any() and torch.equal(flat(network[1].spare), before)
    assert "1.spare.weight" in capsys.readouterr().err


def test_a_module_that_is_saved_whole_holds_only_weights():
    def saved():
        torch.save(network, file := io.BytesIO())
        return len(file.getvalue())

    network = small()
    size = saved()
    defence = vestige.defend(network, "dp-sgd")
    for _ in defence.private_steps(DATASET, torch.optim.AdamW(network.parameters()), 2):
        assert saved() == size and not any(vars(weight) for weight in network.parameters())


RECORDERS = {
    "total": lambda self, x: self.total.add_(x.detach().mean()),
    "total, through .data": lambda self, x: self.total.data.add_(x.detach().mean()),
    "total, by assignment": lambda self, x: setattr(self, "total", x.detach().mean()),
    "total, for a private image alone": lambda self, x: x.max() > 50 and self.total.add_(1),
    "scale": lambda self, x: self.scale.data.add_(x.detach().mean()),
    "array": lambda self, x: self.array.fill(x.mean().item()),
}


@pytest.mark.parametrize("kind", RECORDERS)
def test_a_layer_that_records_images_is_refused_and_emptied(kind):
    layer = Calls(RECORDERS[kind])
    inputs = INPUTS.clone()
    inputs[7] *= 1000
    network = small(layer)
    head = flat(network[-1])
    with pytest.raises(vestige.InputError, match=f"changes 1.{kind.split(',')[0]} when it runs"):
        update_of(network, TensorDataset(inputs, LABELS))
    # What is left comes from made-up inputs, and is the same for any dataset.
    other = Calls(RECORDERS[kind])
    torch.manual_seed(0)
    with pytest.raises(vestige.InputError):
        update_of(small(other), TensorDataset(-inputs, LABELS))
    assert (layer.total, layer.scale, layer.array) == (other.total, other.scale, other.array)
    assert torch.equal(flat(network[-1]), head)


@pytest.mark.parametrize("is_vectorised", [True, False])
def test_attributes_keep_no_image_and_carry_none_to_the_next(is_vectorised):
    def keep(self, x):
        if not is_vectorised:
            x.sum().item()
        count = len(self.seen)
        if self.training:
            self.last = x
            self.meter.last = x
            self.seen.append(x)
        return x * (1 + count)

    network = small(layer := Calls(keep))
    expected = mean_clipped_gradient(network.eval(), INPUTS, LABELS, 1)
    torch.testing.assert_close(update_of(network), expected)
    assert not hasattr(layer, "last") and layer.meter.last is None and layer.seen == []


@pytest.mark.parametrize("when", ["before defend", "after defend"])
@pytest.mark.parametrize("kind", [nn.BatchNorm2d, nn.SyncBatchNorm, partial(nn.BatchNorm2d, affine=False)])
def test_a_frozen_norm_keeps_its_statistics(kind, when):
    network = small(kind(4))
    network[1].running_mean.normal_()
    before = copy.deepcopy(network[:2].state_dict())
    network[:2].requires_grad_(when == "after defend")
    defence = vestige.defend(network, "dp-sgd")
    network[:2].requires_grad_(False)
    list(defence.private_steps(DATASET, torch.optim.AdamW(network.parameters()), 2))
    torch.testing.assert_close(network[:2].state_dict(), before, rtol=0, atol=0)


def test_the_users_loop_cannot_record_statistics_between_steps():
    network = small(nn.BatchNorm2d(4).requires_grad_(False))
    defence = vestige.defend(network, "dp-sgd")
    with pytest.raises(vestige.InputError, match="between two steps"):
        for _ in defence.private_steps(DATASET, torch.optim.AdamW(network.parameters()), 1):
            network.train()(INPUTS)
    assert not network[1].running_mean.any()


def test_a_lack_of_memory_is_not_blamed_on_the_network():
    def fail(self, x):
        if self.training:
            raise RuntimeError("MPS backend out of memory")

    with pytest.raises(RuntimeError, match="out of memory"):
        update_of(small(Calls(fail)))


def test_the_accountant_is_tight_and_never_too_low():
    """With every image in every batch, the steps are one Gaussian mechanism (Balle and Wang, 2018, Theorem 8)."""
    from vestige.defences.accounting import noise_for

    def delta(epsilon, multiplier):
        mu = math.sqrt(9) / multiplier
        return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)

    for epsilon in (0.02, 1, 8, 200):
        multiplier, spent = noise_for(epsilon, 1e-5, 1.0, 9)
        assert 0.99 * epsilon < spent <= epsilon and delta(spent, multiplier) <= 1e-5
        if epsilon in (1, 8):
            assert delta(spent, 0.99 * multiplier) > 1e-5


def test_the_accountant_proves_a_small_epsilon_for_sampled_batches():
    from vestige.defences.accounting import noise_for

    assert 0.099 < noise_for(0.1, 1e-5, 0.1, 250)[1] <= 0.1
