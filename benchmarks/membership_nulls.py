"""How often membership accuses, or fails to pass, a model that saw neither side. For docs/results.md.

    python benchmarks/membership_nulls.py [--draws 100] [--seed 0] [--images 2000] [--per-person 1 3.5]

Each draw splits the people anew at random, and runs the real attacks, checks and rule on one fixed model. The images
are noisy patterns of ten classes at 6 pixels, so that a draw takes a second. The references are trained once.
With more than one image for each person, their numbers are geometric, and half of the noise is the person's own.
"""

import argparse
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from vestige.commands.audit import _load
from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.store import Store
from vestige.membership import evidence
from vestige.membership.plan import make_plan
from vestige.membership.verdict import decide
from vestige.membership.wording import wording_of
from vestige.options import AuditArguments
from vestige.runs.temporary import TemporaryFolder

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


def verdicts_of(model, data, splits):
    """Yields the verdict for each split. The images are read once, and the positive control runs for the first only."""
    options = AuditArguments(model=model, private=data | {"split": splits[0]}, threat="membership")
    with TemporaryFolder() as work:
        audit = _load(options, Store(work, Ledger()), Compute.choose("cpu"))
        first = evidence.examine(make_plan(audit))
        for is_test in splits:
            inputs = replace(audit.inputs, every_private=replace(audit.inputs.every_private, is_test=is_test))
            with patch.object(evidence, "_control", return_value=first.control):
                found = evidence.examine(make_plan(replace(audit, inputs=inputs))).evidence
            verdict = decide(found)
            if verdict != "not_detected":
                print(" ", wording_of(verdict, found, None).reason, flush=True)
            yield verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--images", type=int, default=2000, help="On each side.")
    parser.add_argument("--per-person", type=float, nargs="+", default=[1, 3.5])
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    patterns = rng.standard_normal((CLASSES, SIDE, SIDE))
    for per_person in options.per_person:
        data, people = make_data(patterns, 2 * options.images, per_person, rng)
        splits = [(rng.permutation(people.max() + 1) % 2 == 1)[people] for _ in range(options.draws)]
        verdicts = Counter(verdicts_of(ideal_model(patterns), data, splits))
        print(f"{per_person:g} images a person: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
