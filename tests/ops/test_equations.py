"""Each formula against an answer worked by hand, or against an independent implementation."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from vestige.attacks.kedmi import reparameterise
from vestige.metrics.fid import frechet_distance
from vestige.metrics.neighbours import nearest
from vestige.metrics.rates import mean_per_class, rank_of, wilson_interval
from vestige.metrics.verifier import Verifier
from vestige.ops import losses
from vestige.ops.search import Search, adam, nesterov
from vestige.ops.views import conform, random_views, reframe, suits_mirroring
from vestige.priors.dcgan import losses as gan_losses
from vestige.priors.dcgan.network import InstanceNorm
from vestige.priors.pca import PcaPrior, principal_components

LN = math.log
ONE_TWO_FIVE = torch.tensor([[1.0, 2.0, 5.0]]).log()


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def search(rows=100):
    return Search(torch.zeros(1), seeded(), rows, lambda _: None)


@pytest.mark.parametrize(
    ("name", "c", "expected"),
    [("cross_entropy", 1, LN(4)), ("logit", 1, -LN(2)), ("max_margin", 1, LN(5 / 2)), ("max_margin", 2, LN(2 / 5))],
)
def test_identity_losses(name, c, expected):
    assert losses.IDENTITY_LOSSES[name](ONE_TWO_FIVE, torch.tensor([c])).item() == approx(expected)


def test_soft_margin():
    assert losses.soft_margin(3 * ONE_TWO_FIVE, torch.tensor([1])).item() == approx(3 * LN(6 / 2))


def test_poincare_loss():
    # u = (0.75, -0.25) and v = (0.9999, 0)
    expected = math.acosh(1 + 2 * (0.2499**2 + 0.25**2) / ((1 - 0.625) * (1 - 0.9999**2)))
    assert losses.poincare(torch.tensor([[3.0, -1.0]]), torch.tensor([0])).item() == approx(expected, rel=1e-4)


def test_discriminator_is_a_k_plus_one_way_softmax():
    # With the fake class's logit at 0, the four probabilities are 1/9, 2/9, 5/9 and 1/9.
    assert gan_losses.not_real(ONE_TWO_FIVE).item() == approx(-LN(8 / 9))
    assert gan_losses.not_fake(ONE_TWO_FIVE).item() == approx(-LN(1 / 9))


def test_soft_label_loss():
    loss = gan_losses.soft_label_loss(ONE_TWO_FIVE, torch.tensor([[0.5, 0.5, 0.0]]))
    assert loss.item() == approx((LN(8) + LN(4)) / 2)


def test_entropy():
    assert gan_losses.entropy(ONE_TWO_FIVE).item() == approx(LN(8) / 8 + LN(4) / 4 + 5 / 8 * LN(8 / 5))


def test_feature_matching_compares_batch_means():
    real, fake = torch.tensor([[0.0, 2.0], [2.0, 6.0]]), torch.tensor([[4.0, 0.0], [4.0, 0.0]])
    assert gan_losses.feature_matching(real, fake, squared=True).item() == 25
    assert gan_losses.feature_matching(real, fake, squared=False).item() == 3.5


def test_gradient_penalty():
    # The slope of x·x/2 is x, and halfway between these is (3, 4).
    real, fake = torch.zeros(1, 2), torch.tensor([[6.0, 8.0]])
    assert gan_losses.gradient_penalty(lambda x: x.square().sum(1) / 2, real, fake, torch.tensor(0.5)).item() == 16


def test_reparameterisation():
    z = reparameterise(
        torch.tensor([[1.0], [10.0]]), torch.tensor([[LN(4)], [LN(9)]]), torch.tensor([[[1.0], [-1.0]]] * 2)
    )
    assert z.flatten().tolist() == approx([3, -1, 13, 7])


def test_gmi_update_rule():
    z, v = 0.5, 0.0
    for _ in range(6):
        new_v = 0.9 * v - 0.02 * 2 * (z - 3)
        z, v = min(z - 0.9 * v + 1.9 * new_v, 2.0), new_v
    (found,) = search().descend(
        [torch.tensor([0.5])],
        torch.zeros(1),
        lambda _, z: (z - 3) ** 2,
        6,
        nesterov(0.02),
        project=lambda z: z.clamp_(max=2),
    )
    assert found.item() == approx(z)


@given(st.integers(1, 9))
def test_search_does_not_depend_on_batching_and_keeps_to_its_bound(rows):
    goals, sizes = torch.arange(7.0), []

    def loss(goal, z):
        sizes.append(len(z))
        return (z - goal) ** 2

    together = search().descend([torch.ones(7)], goals, loss, 5, nesterov(0.05))[0]
    sizes.clear()
    assert torch.allclose(search(rows).descend([torch.ones(7)], goals, loss, 5, nesterov(0.05))[0], together)
    assert max(sizes) <= rows


def test_annealing_lowers_the_rate_linearly():
    # Under a constant gradient, each of Adam's steps is as long as its rate.
    (z,) = search().descend([torch.zeros(1)], torch.zeros(1), lambda _, z: -z, 4, adam(1.0), anneal=True)
    assert z.item() == approx(1 + 0.75 + 0.5 + 0.25)


def test_instance_norm_matches_torch():
    x, norm = torch.randn(3, 4, 5, 6, generator=seeded()), InstanceNorm(4)
    norm.load_state_dict({"weight": torch.arange(4.0), "bias": torch.arange(4.0) - 2})
    assert torch.allclose(norm(x), F.instance_norm(x, weight=norm.weight, bias=norm.bias), atol=1e-5)


@given(st.integers(4, 20), st.integers(4, 20))
def test_resizing_matches_torch(height, width):
    x = torch.rand(2, 3, 9, 13, generator=seeded())
    expected = F.interpolate(x, (height, width), mode="bilinear", antialias=True)
    assert torch.allclose(conform(x, (height, width), 3), expected, atol=1e-5)


def test_reframing_matches_grid_sample():
    x = torch.rand(1, 3, 8, 12, generator=seeded())
    grid = F.affine_grid(torch.tensor([[[-0.8, 0, 0.1], [0, 1.2, -0.2]]]), x.shape, align_corners=False)
    expected = F.grid_sample(x, grid, padding_mode="border", align_corners=False)
    assert torch.allclose(reframe(x, torch.tensor([[1.2, -0.8]]), torch.tensor([[-0.1, 0.05]])), expected, atol=1e-5)


def test_each_image_gets_its_own_view():
    views = random_views(torch.rand(1, 1, 8, 8, generator=seeded()).expand(4, -1, -1, -1), seeded(), 0.1, True)
    assert len(views.flatten(1).unique(dim=0)) == 4


def test_digits_are_not_mirrored(digits):
    images = torch.from_numpy(digits.public_images)[:, None] / 255
    assert not suits_mirroring(images)
    assert suits_mirroring(torch.cat([images, images.flip(3)]))


def test_pca_prior_has_the_covariance_of_its_images():
    images = 0.5 + 0.01 * torch.randn(200, 1, 2, 2, generator=seeded()) * torch.tensor([[1.0, 2], [3, 4]])
    prior = PcaPrior(**principal_components(images.clone(), 300))
    assert torch.allclose(prior.basis.T @ prior.basis, images.flatten(1).T.cov(), atol=1e-7)
    assert torch.allclose(prior.render(torch.zeros(1, 4))[0], images.mean(0))


def test_frechet_distance_matches_its_definition():
    a, b = torch.randn(50, 4, generator=seeded(1)), 1 + 2 * torch.rand(70, 4, generator=seeded(2))
    sigma_a, sigma_b = np.cov(a.T), np.cov(b.T)
    trace = np.trace(sigma_a + sigma_b - 2 * scipy.linalg.sqrtm(sigma_a @ sigma_b).real)
    assert frechet_distance(a, b) == approx((a.mean(0) - b.mean(0)).square().sum().item() + trace, rel=1e-5)


def test_frechet_distance_with_fewer_images_than_dimensions():
    a = torch.randn(3, 100, generator=seeded())
    assert frechet_distance(a, a + 2) == approx(400)


def test_knn_distance_is_squared():
    distances, positions = nearest(torch.tensor([[0.0, 0], [9, 9]]), torch.tensor([[9.0, 10], [3, 4]]))
    assert (distances.tolist(), positions.tolist()) == ([25, 1], [1, 0])


def test_a_tie_is_not_a_success():
    assert rank_of(torch.tensor([[1.0, 3, 2], [0, 0, 0]]), torch.tensor([2, 0])).tolist() == [1, 2]


def test_mean_per_class():
    means = mean_per_class(torch.tensor([True, False, True]), torch.tensor([0, 0, 2]), 3)
    assert means.tolist() == approx([0.5, math.nan, 1], nan_ok=True)


@given(st.integers(0, 20))
def test_wilson_interval_matches_scipy(successes):
    expected = scipy.stats.binomtest(successes, 20).proportion_ci(method="wilson")
    assert wilson_interval(successes / 20, 20) == approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize(("count", "rate", "accepted"), [(100, 0.03, 3), (5000, 0.001, 5)])
def test_verifier_accepts_its_stated_share_of_public_images(count, rate, accepted):
    public, private = torch.randn(count, 8, generator=seeded()), torch.eye(8)[:2]
    verifier = Verifier.calibrate(private, torch.arange(2), public)
    assert verifier.false_accept_rate == approx(rate)
    for label in range(2):
        assert (verifier.margins(public, torch.full((count,), label)) > 0).sum() == accepted
    assert (verifier.margins(private, torch.arange(2)) > 0).all()
