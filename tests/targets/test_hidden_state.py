"""Whatever state a module hides from torch, its answers key its stored work."""

import numpy as np
import pytest
import torch
from torch import nn

from vestige.core.rng import Seed
from vestige.data.geometry import Geometry
from vestige.nets.small_cnns import resnet_small
from vestige.targets.classifier import build_classifier
from vestige.targets.fingerprint import Trace
from vestige.targets.loading import load_model

PIXELS = np.random.default_rng(0).random((12, 16), np.float32)
IMAGES = torch.from_numpy(PIXELS).view(12, 1, 4, 4)


class Elsewhere(nn.Module):
    """Knows the label of each real image. Its weights, in numpy, answer only for other images."""

    def __init__(self, seed, route):
        super().__init__()
        self.weight, self.route = np.random.default_rng(seed).normal(size=(16, 3)), route

    def labels(self, rows):
        distances = np.abs(np.asarray(rows)[:, None] - PIXELS).sum(2)
        return np.where(distances.min(1) < 1e-3, distances.argmin(1) % 3, (rows @ self.weight).argmax(1))

    def forward(self, images):
        rows = images.detach().flatten(1)
        if self.route == "from_numpy":
            return torch.from_numpy(self.labels(rows.numpy()))
        if self.route == "lists":
            return self.labels(np.array(rows.tolist())).tolist()
        if self.route == "in place":
            answers = torch.zeros(len(rows), dtype=torch.long)
            answers.numpy()[:] = self.labels(rows.numpy())
            return answers
        distances = torch.cdist(rows, IMAGES.flatten(1), p=1)
        guessed = (rows @ torch.from_numpy(self.weight).float()).argmax(1)
        return torch.where(distances.amin(1) < 1e-3, distances.argmin(1) % 3, guessed)


@pytest.mark.parametrize("route", ["from_numpy", "lists", "in place", "weights alone"])
def test_modules_that_agree_on_real_images_are_told_apart(route):
    def key(seed):
        return build_classifier(load_model(Elsewhere(seed, route)), Geometry((4, 4), 1), IMAGES, 3).fingerprint

    assert key(0) == key(0) != key(1)
    assert not Trace(Elsewhere(0, route), IMAGES).is_complete


def test_a_plain_network_is_spared_the_further_questions():
    with Seed(0).as_global():
        assert Trace(resnet_small(3, 1, (4, 4)).eval(), IMAGES).is_complete
