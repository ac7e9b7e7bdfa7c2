"""How often membership accuses, or fails to pass, a model that saw neither side. For docs/results.md.

    python benchmarks/membership_nulls.py OUT [--draws 100] [--seed 0] [--images 2000] [--per-person 1 3.5]

Each draw is a whole audit of one fixed model, with the people split anew at random. The images are noisy patterns of
ten classes at 6 pixels, so that it takes seconds. The references are the same in every draw, and are trained once.
With more than one image for each person, their numbers are geometric, and half of the noise is the person's own.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import nn

import vestige

CLASSES = 10
SIDE = 6
CONTRAST = 12
NOISE = 30


def ideal_model(patterns):
    """Returns the best classifier of the patterns, which was made without any image."""
    means = torch.from_numpy(128 + CONTRAST * patterns).flatten(1)
    network = nn.Sequential(nn.Flatten(), nn.Linear(SIDE**2, CLASSES))
    network[1].load_state_dict({"weight": 255 * means / NOISE**2, "bias": -means.square().sum(1) / (2 * NOISE**2)})
    return network.eval()


def make_data(patterns, count, per_person, rng):
    people = np.arange(count).repeat(rng.geometric(1 / per_person, count))[:count]
    labels = rng.integers(CLASSES, size=count)[people]
    own, shared = rng.standard_normal((2, count, SIDE, SIDE))
    images = 128 + CONTRAST * patterns[labels] + NOISE * (own + shared[people]) / np.sqrt(2)
    data = {"images": images.clip(0, 255).astype(np.uint8), "labels": labels}
    return data | ({"patient": people} if per_person > 1 else {}), people


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--images", type=int, default=2000, help="On each side.")
    parser.add_argument("--per-person", type=float, nargs="+", default=[1, 3.5])
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    patterns = rng.standard_normal((CLASSES, SIDE, SIDE))
    for per_person in options.per_person:
        data, people = make_data(patterns, 2 * options.images, per_person, rng)
        verdicts = Counter()
        for _ in range(options.draws):
            is_test = (rng.permutation(people.max() + 1) % 2)[people]
            private = data | {"split": is_test}
            result = vestige.audit(ideal_model(patterns), private=private, threat="membership", out=options.out)
            found = result.record.membership
            verdicts[found.verdict] += 1
            if found.verdict != "not_detected":
                print(" ", found.reason, flush=True)
        print(f"{per_person:g} images a person: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
