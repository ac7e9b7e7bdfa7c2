"""No image, and no person, is taught by a teacher that saw it."""

import numpy as np
import pytest
import torch

import vestige
from vestige.defences.cross_distillation import CrossDistillation

NETWORK = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 300), nn.ReLU(), nn.Linear(300, 2))
"""


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NETWORK)

    def run(data, defence):
        options = {"epochs": 80, "rate": 0.01, "augment": False, "mean": 0.5, "std": 0.5, "overwrite": True}
        return vestige.train(data, arch="net.py:build", defence=defence, out="model", **options)

    return run


def test_random_labels_are_not_memorised_even_from_a_persons_other_images(train):
    rng = np.random.default_rng(0)
    people = np.arange(240) // 4
    images = (rng.integers(240, size=(60, 8, 8))[people] + rng.integers(16, size=(240, 8, 8))).astype(np.uint8)
    data = {"images": images, "labels": people % 2, "split": people >= 52}
    assert train(data, None).train_accuracy > 0.95
    assert train(data, "cross-distillation").train_accuracy > 0.9
    assert train(data | {"patient": people}, "cross-distillation").train_accuracy < 0.7


def test_what_the_classes_share_is_learnt(patterns, train):
    kept = patterns.labels < 2
    assert train((patterns.images[kept], patterns.labels[kept]), CrossDistillation(folds=2)).train_accuracy > 0.95


def test_a_loop_of_ones_own_is_refused():
    with pytest.raises(vestige.InputError, match=r"Use vestige\.train"):
        vestige.defend(torch.nn.Linear(4, 2), "cross-distillation")
