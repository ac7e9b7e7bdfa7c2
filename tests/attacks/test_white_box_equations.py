"""IF-GMI's projection, its paper's metrics, and the checks on a model's gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from prdc import compute_prdc

from vestige import InputError
from vestige.core.rng import Seed, normal
from vestige.data.attributes import read_attributes
from vestige.data.geometry import Geometry
from vestige.inputs.gradients import gradient_fault
from vestige.metrics.manifolds import manifold_figures
from vestige.ops import projection
from vestige.ops.views import random_crops
from vestige.targets.classifier import build_classifier
from vestige.targets.model import Model


def test_projection_by_hand():
    x, centre = torch.tensor([[4.0, -1, 1.5], [1.2, 1, 0.9]]), torch.ones(2, 3)
    expected = torch.tensor([[3.0, 0, 1], [1.2, 1, 0.9]])
    torch.testing.assert_close(projection.onto_l1_ball(x, centre, 3), expected)


@given(st.integers(0, 1000), st.integers(1, 200), st.floats(0.01, 100))
def test_projection_is_the_nearest_point_of_the_ball(seed, size, radius):
    rng = Seed(seed).generator()
    x, centre, other = (normal(rng, 3, size).double() for _ in range(3))
    found = projection.onto_l1_ball(x, centre, radius)
    lengths = (x - centre).abs().sum(1)
    torch.testing.assert_close((found - centre).abs().sum(1), lengths.clamp_max(radius), rtol=1e-3, atol=0)
    inside = centre + radius * other / other.abs().sum(1, keepdim=True)
    assert (((x - found) * (inside - found)).sum(1) <= 1e-3).all()
    ways = projection._threshold_by_sorting, projection._threshold_by_shrinking
    torch.testing.assert_close(*(way((x - centre).abs(), radius).relu() for way in ways), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("shift", [0, 0.7, 5])
def test_manifold_figures_are_prdcs(shift):
    rng = Seed(0).generator()
    real, made = normal(rng, 40, 6), 0.8 * normal(rng, 25, 6) + shift
    assert manifold_figures(real, made) == pytest.approx(compute_prdc(real.numpy(), made.numpy(), 3))


def test_a_crop_shows_its_share_of_the_area():
    ramp = torch.arange(100.0).expand(50, 1, 100, 100)
    crops = random_crops(ramp, Seed(0).generator(), (0.25, 0.25))
    assert (crops[..., -1] - crops[..., 0]).flatten().tolist() == pytest.approx([49.5] * 5000, abs=0.3)
    assert crops[:, 0, 0, 0].std() > 5


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        (lambda net, x: net(x), None),
        (lambda net, x: net(x) + 5 * torch.randn(len(x), 5), None),
        (lambda net, x: net(x) / 1e20, None),
        (lambda net, x: (1000 * net(x)).softmax(1), None),
        (lambda net, x: net((8 * x).round() / 8), "vanishing"),
        (lambda net, x: (1e6 * net(x)).tanh(), "vanishing"),
        (lambda net, x: net(x.detach() + (x - x.detach()) * torch.randn_like(x)), "random"),
        (lambda net, x: net(2 * x.detach() - x), "misleading"),
    ],
)
def test_gradient_faults(network, digits, model, fault):
    images = torch.from_numpy(digits.images[::8, None]) / 255
    given = Model("model", lambda x: model(network, 2 * x - 1))
    assert gradient_fault(build_classifier(given, Geometry((28, 28), 1), images, 5), images) == fault


def test_face_distance_is_between_unit_embeddings(tiny_audit):
    def constant(images):
        return torch.tensor([3.0, 4, 0]).expand(len(images), -1)

    def pixels(images):
        return 100 * images.flatten(1)

    same, own = (tiny_audit(settings={"metrics.face": face}).results for face in (constant, pixels))
    assert same["attacks"]["linear"]["face_distance"] == 0
    assert 0 < own["controls"]["held_out"]["face_distance"] < own["controls"]["prior_only"]["face_distance"] < 2
    assert same["controls"]["held_out"]["face_top1"] == 0  # A tie names nobody.
    assert own["controls"]["held_out"]["face_top1"] > 0.5 > own["controls"]["prior_only"]["face_top1"]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_attribute_recovery(tiny_audit, tmp_path, delimiter):
    rows = [["class", "round", "stroke"], *([n, "yes" if n == 0 else "no", n == 1] for n in range(5))]
    (table := tmp_path / "table.csv").write_text("\r\n".join(delimiter.join(map(str, r)) for r in rows), "utf-8-sig")
    settings = {"metrics.attributes": table, "metrics.attribute_steps": 40 if delimiter == "," else 1}
    shares = tiny_audit(settings=settings).results["controls"]["held_out"]["attributes"]
    assert shares.keys() == {"round", "stroke"} and (delimiter != "," or np.mean([*shares.values()]) > 0.85)


def test_attributes_as_spreadsheets_spell_them(tmp_path):
    (table := tmp_path / "table.csv").write_text("name,glasses\nA\u00a0B,\uff10\nC,0\nD,1\n", "utf-8")
    read = read_attributes(table, ["1.png", "2.png", "3.png"], [["A B"], ["C"], ["D"]])
    assert read.values.tolist() == [[0], [0], [1]]


def test_a_table_of_other_classes_is_refused(tiny_audit, tmp_path):
    (table := tmp_path / "table.csv").write_text("class,round\ncat,yes\ndog,no\n")
    with pytest.raises(InputError, match=r"table\.csv"):
        tiny_audit(settings={"metrics.attributes": table})
