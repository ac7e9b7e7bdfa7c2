"""Builds a CNN that overfits 2,000 CIFAR images, for the membership audits in docs/results.md.

    python benchmarks/overfit.py cifar10_17k.npz OUT [--seed 0] [--pairs 0] [--pretrained]
    vestige audit benchmarks/overfit.py:build --weights OUT/model.pt --private OUT/private.npz \\
        --threat membership --out RUN

The seed draws the 2,000 members, and 2,000 non-members like them. --pairs also trains references of the same
architecture, for `--set membership.references`. --pretrained fine-tunes a ResNet-18 in place of the CNN. Its MODEL is
`timm:resnet18.a1_in1k --size 64`.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import nn

IMAGES, EPOCHS, BATCH = 2000, 30, 50
PRETRAINED, PRETRAINED_SIDE, PRETRAINED_EPOCHS = "resnet18.a1_in1k", 64, 5


def build():
    layers, inputs = [], 3
    for widths in ((32, 32), (64, 64), (128, 128)):
        for width in widths:
            layers += [nn.Conv2d(inputs, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
            inputs = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * inputs, 10))


def train(images, labels):
    network = build().to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(network.parameters(), 0.02, momentum=0.9, weight_decay=5e-4)
    return fit(network, optimiser, 0.02, EPOCHS, torch.from_numpy(images).permute(0, 3, 1, 2) / 255, labels)


def fine_tune(images, labels):
    network = timm.create_model(PRETRAINED, pretrained=True, num_classes=10).to(memory_format=torch.channels_last)
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    enlarged = F.interpolate(torch.from_numpy(images).permute(0, 3, 1, 2) / 255, PRETRAINED_SIDE, mode="bilinear")
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    return fit(network, optimiser, 0.002, PRETRAINED_EPOCHS, (enlarged - mean) / std, labels)


def fit(network, optimiser, rate, epochs, images, labels):
    labels = torch.from_numpy(labels).long()
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=epochs * -(-len(images) // BATCH))
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimiser.zero_grad()
            F.cross_entropy(network(images[rows]), labels[rows]).backward()
            optimiser.step()
            schedule.step()
    return network.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out"):
        parser.add_argument(name, type=Path)
    for name in ("--seed", "--pairs"):
        parser.add_argument(name, type=int, default=0)
    parser.add_argument("--pretrained", action="store_true")
    arguments = parser.parse_args()
    learn = fine_tune if arguments.pretrained else train
    torch.manual_seed(arguments.seed)
    saved = np.load(arguments.data)
    rows = np.random.default_rng(arguments.seed).permutation(np.flatnonzero(saved["split"] == 0))[: 2 * IMAGES]
    images, labels = saved["images"][rows], saved["labels"][rows]
    arguments.out.mkdir(parents=True, exist_ok=True)
    np.savez(arguments.out / "private", images=images, labels=labels, split=np.arange(2 * IMAGES) // IMAGES)
    torch.save(learn(images[:IMAGES], labels[:IMAGES]).state_dict(), arguments.out / "model.pt")
    for pair in range(arguments.pairs):
        for side, half in zip("ab", torch.randperm(2 * IMAGES).view(2, -1).numpy(), strict=True):
            np.savez(arguments.out / f"{pair}{side}", images=images[half])
            torch.save(learn(images[half], labels[half]).state_dict(), arguments.out / f"{pair}{side}.pt")


if __name__ == "__main__":
    main()
