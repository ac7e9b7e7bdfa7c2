"""The black-box attacks' equations against worked answers."""

import math

import pytest
import torch

from vestige.attacks.brep import Brep, PreparedBrep
from vestige.attacks.mirror import Mirror
from vestige.attacks.yang import encode
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.ops import paired
from vestige.ops.search import Search
from vestige.ops.simba import axis_basis, is_fooled, pseudo_label, simba
from vestige.targets.target import Target


def test_scores_are_coded_as_floored_logarithms():
    answers = torch.tensor([[-1.0, -25, -80, -5]])
    torch.testing.assert_close(encode(answers, 50, None), torch.tensor([[0.98, 0.5, 0, 0.9]]))
    torch.testing.assert_close(encode(answers, 50, 2), torch.tensor([[0.98, 0, 0, 0.9]]))


def test_a_wrong_pseudo_label_shares_no_class():
    original = pseudo_label(torch.tensor([[0.1, 0.1, 0.2, 0.3, 0.2, 0.02, 0.02, 0.02, 0.02, 0.02]] * 2), 3)
    assert original[0].nonzero().flatten().tolist() == [2, 3, 4]
    answers = torch.zeros(2, 10).scatter(1, torch.tensor([[0, 1, 7], [0, 1, 4]]), 1.0)
    assert is_fooled(answers, original, 3).tolist() == [True, False]


def test_directions_are_orthonormal():
    waves = axis_basis("dct", 9, 4, torch.device("cpu"))
    torch.testing.assert_close(waves @ waves.T, torch.eye(4))


def run_simba(model, images, rounds, basis="pixel", k=1):
    asked = []

    def ask(batch):
        asked.append(len(batch))
        return model(batch.flatten(1)).log_softmax(1)

    answers = model(images.flatten(1)).log_softmax(1)
    found, answers = simba(ask, images, answers, k, 0.25, rounds, basis, Seed(0).generator())
    torch.testing.assert_close(answers, model(found.flatten(1)).log_softmax(1))
    return found.flatten(1), sum(asked)


def test_simba_takes_each_direction_once_and_only_downhill():
    weights = torch.tensor([[1.0, 0], [-1, 0], [0, 0], [1, 0]])
    images = torch.tensor([0.5, 0.5, 0.5, 0.1]).view(1, 1, 2, 2)
    found, queries = run_simba(lambda x: x @ weights + torch.tensor([90.0, 0]), images, 100)
    assert found.tolist() == [[0.25, 0.75, 0.5, 0]] and queries == 1 + 2 + 2 + 1


def test_simba_stops_each_image_once_its_pseudo_label_is_wholly_wrong():
    def model(x):
        return (x.sum(1, keepdim=True) - torch.tensor([1.9, 1.6, 0, 0])) * torch.tensor([1, 1, 0, 0])

    found, queries = run_simba(model, torch.tensor([0.5, 0.55]).view(2, 1, 1, 1).expand(2, 1, 2, 2), 100, k=2)
    assert found.sum(1).tolist() == pytest.approx([1.5, 1.45]) and queries == 2 + 3


def test_simba_moves_no_further_than_its_rounds_allow():
    weights, images = torch.randn(192, 2, generator=Seed(0).generator()), torch.full((5, 3, 8, 8), 0.5)
    found, _ = run_simba(lambda x: x @ weights + torch.tensor([90.0, 0]), images, 9, "dct")
    torch.testing.assert_close((found - 0.5).norm(dim=1), torch.full((5,), 0.25 * math.sqrt(9)))


def test_paired_measures():
    dark, light = torch.full((1, 1, 6, 20), 0.2), torch.full((1, 1, 6, 20), 0.3)
    assert paired.mse(dark, light).item() == pytest.approx(0.01)
    assert paired.psnr(dark, light).item() == pytest.approx(20) and paired.psnr(dark, dark).item() == 100
    assert paired.ssim(dark, light).item() == pytest.approx((2 * 0.06 + 1e-4) / (0.13 + 1e-4), abs=1e-3)


def test_mirror_favours_the_fitter_parent():
    mirror = Mirror(mutation=1e-9)
    z, fitness = torch.tensor([1.0, 0]).repeat(500)[:, None].expand(-1, 50), torch.tensor([math.log(3), 0]).repeat(500)
    # Both parents are the fitter kind 9 times in 16; a mixed pair, 6 in 16, passes on 3 in 4.
    assert mirror._breed(z, fitness, Seed(0).generator()).mean().item() == pytest.approx(0.84375, abs=0.03)


@pytest.mark.parametrize("patience", [None, 20])
def test_brep_finds_the_middle_of_a_round_class(patience):
    class Identity:
        def render(self, z):
            return z

    def model(z):
        inside = 1 - (z - 0.3).norm(dim=1)
        return torch.stack([inside, -inside], 1)

    start = torch.tensor([[1.2, 0.3, 0.3]])
    prepared = PreparedBrep(Identity(), Target([model], Ledger(), 2, "labels"), start, torch.tensor([[1.0, 0]]))
    brep = Brep(steps=200, probes=32, radius=0.2, stride=1 / 3, patience=patience)
    found = brep.invert(prepared, Search(torch.tensor([0]), Seed(0).generator(), 64, lambda _: None))
    assert (found - 0.3).norm(dim=1).max() < 0.35
