"""The user's code cannot leave torch's switches flipped."""

from pathlib import Path

import pytest
import torch

from vestige.core.compute import repeatable
from vestige.data.geometry import Geometry
from vestige.extensions import plugged_in
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model

FLIPS = """
import torch

def flip():
    torch.set_float32_matmul_precision("medium")
    torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)

def answer(images):
    return images.flatten(1)[:, :3]
"""
ROUTES = {
    "import": "flip()\ndef build(): return answer",
    "factory": "def build():\n    flip()\n    return answer",
    "forward": "def build(): return lambda images: flip() or answer(images)",
}
STRICT = ("highest", False, "ieee", "ieee", "ieee", False, 1, True)
IMAGES = torch.linspace(-1, 1, 64).view(4, 1, 4, 4)


def state():
    backends = torch.backends
    return (
        torch.get_float32_matmul_precision(),
        backends.cudnn.allow_tf32,
        backends.cuda.matmul.fp32_precision,
        backends.mkldnn.matmul.fp32_precision,
        backends.cudnn.conv.fp32_precision,
        backends.cudnn.benchmark,
        torch.get_num_threads(),
        torch.is_grad_enabled(),
    )


def built(model):
    return build_classifier(load_model(model), Geometry((4, 4), 1), IMAGES, 3)


@pytest.mark.parametrize("route", ROUTES)
def test_a_model_leaves_no_switch_flipped(tmp_path, route):
    (tmp_path / "net.py").write_text(FLIPS + ROUTES[route])
    before = state()
    with repeatable(1):
        built(f"{tmp_path}/net.py:build")(IMAGES)
        assert state() == STRICT
    assert state() == before


def test_a_plug_in_leaves_no_switch_flipped(tmp_path):
    (file := Path(tmp_path, "mine.py")).write_text(FLIPS + "flip()\nMETRICS = {'mine': answer}")
    with repeatable(1), plugged_in(file):
        assert state() == STRICT


def test_what_an_attack_flips_does_not_reach_the_model():
    seen = []
    with repeatable(1):
        classifier = built(lambda images: seen.append(state()) or images.flatten(1)[:, :3])
        torch.backends.fp32_precision = "tf32"
        torch.backends.cudnn.benchmark = True
        classifier(IMAGES)
    assert seen[-1] == STRICT


def test_a_model_may_use_the_old_switches():
    def model(images):
        with torch.backends.cudnn.flags(enabled=False):
            return images.flatten(1)[:, :3]

    with repeatable(1):
        assert built(model).outputs == 3 and state() == STRICT
