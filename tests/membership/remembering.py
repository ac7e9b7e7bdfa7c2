"""What membership's tests share. The classes are noisy patterns, which a model either learns or memorises."""

import csv

import numpy as np
import torch
from torch import nn

RNG = np.random.default_rng(0)
MEANS = RNG.standard_normal((3, 6, 6))
LABELS = np.arange(900) % 3
IS_TEST = np.arange(900) >= 450


def pictures(labels, noise):
    return (128 + 9 * MEANS[labels] + 30 * noise).clip(0, 255).astype(np.uint8)


IMAGES = pictures(LABELS, RNG.standard_normal((900, 6, 6)))
DATA = {"images": IMAGES, "labels": LABELS, "split": IS_TEST}


class Remembering(nn.Module):
    """The best model of the classes, and surer of the images in `rows`."""

    def __init__(self, rows=slice(0), images=IMAGES, labels=LABELS, bonus=12, last_step=None):
        super().__init__()
        self.weight = nn.Buffer(torch.from_numpy(MEANS).float().flatten(1) * 2.55)
        self.known = nn.Buffer(torch.from_numpy(images[rows]).flatten(1) / 255)
        self.answers = nn.Buffer(torch.eye(3)[labels[rows]])
        self.bonus = bonus
        self.last_step = last_step or nn.Identity()

    def forward(self, images):
        is_known = torch.cdist(images.detach().flatten(1), self.known) < 0.3
        general = (images.flatten(1) - 128 / 255) @ self.weight.T - self.weight.square().sum(1) * 0.007
        return self.last_step(general + self.bonus * is_known.float() @ self.answers)


LAST_STEPS = {
    "argmax": lambda logits: logits.argmax(1),
    "noise": lambda logits: logits.softmax(1) + 0.01 * torch.randn_like(logits),
    "rounded": lambda logits: logits.softmax(1).round(decimals=1),
    "one-hot": lambda logits: torch.eye(3)[logits.argmax(1)],
    "magnified": lambda logits: 1000 * logits,
}


def rows_of(result):
    with (result.folder / "membership.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
