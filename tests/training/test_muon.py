import pytest
import torch

from vestige.core.rng import Seed
from vestige.training.muon import WEIGHT_DECAY, Muon


@pytest.mark.parametrize("shape", [(4, 2, 3, 3), (30, 4), (4,)])
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_a_step_goes_about_as_far_in_each_direction_of_the_gradient(shape, scale):
    weight = torch.ones(shape, requires_grad=True)
    gradient = torch.randn(shape, generator=Seed(0).generator()).reshape(shape[0], -1)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    weight.grad = scale * (left * torch.logspace(0, -1, len(right)) @ right).reshape(shape)
    Muon([weight], 0.5).step()
    step = (1 - 0.5 * WEIGHT_DECAY - weight.detach()).reshape(shape[0], -1) / 0.5
    lengths = left.T @ step @ right.T
    assert torch.allclose(lengths, lengths.diag().diag(), atol=1e-3)
    assert lengths.diag().min() > 0.6 and lengths.diag().max() < 1.3
