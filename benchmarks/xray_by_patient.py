"""Fine-tunes a pretrained ResNet-18 on chest X-rays that are split by patient, for docs/results.md.

    python benchmarks/xray_by_patient.py chestxray14_1k.npz OUT [--size 64] [--epochs 10] [--seed 0]
    vestige audit timm:resnet18.a1_in1k --weights OUT/model.pt --size 64 --private OUT/xrays.csv \\
        --threat membership --out RUN

It writes the data as a hospital would have it: PNG files, and a CSV with each one's finding, split and patient.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from fine_tune import tune
from PIL import Image

TEST_SHARE = 0.3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out"):
        parser.add_argument(name, type=Path)
    for name, default in {"model": "resnet18.a1_in1k", "size": 64, "epochs": 10, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    saved = dict(np.load(options.data))
    patients = np.random.default_rng(options.seed).permutation(np.unique(saved["patient"]))
    is_test = np.isin(saved["patient"], patients[: round(TEST_SHARE * len(patients))])

    (options.out / "images").mkdir(parents=True, exist_ok=True)
    with (options.out / "xrays.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "label", "split", "PatientID"])
        for row, image in enumerate(saved["images"]):
            name = f"images/{row}.png"
            Image.fromarray(image[..., 0]).save(options.out / name)
            writer.writerow([name, saved["labels"][row], "test" if is_test[row] else "train", saved["patient"][row]])

    images = torch.from_numpy(saved["images"][~is_test]).permute(0, 3, 1, 2)
    labels = torch.from_numpy(saved["labels"][~is_test]).long()
    torch.save(tune(images, labels, options).state_dict(), options.out / "model.pt")


if __name__ == "__main__":
    main()
