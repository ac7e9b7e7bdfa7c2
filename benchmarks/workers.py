"""Times one search in one process and on `--ray local`, at a thread each. Run it on an idle machine.

python benchmarks/workers.py
"""

import tempfile
import time
from pathlib import Path

import torch
from speed_cases import CLASSES, target_of, trained
from torchvision.models import resnet18

from vestige.attacks.base import Adversary
from vestige.attacks.linear import Linear
from vestige.cluster.engine import engine_for
from vestige.core.compute import Compute, repeatable
from vestige.core.ledger import Ledger
from vestige.core.progress import console
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.geometry import Geometry
from vestige.data.images import ImageSet, to_pixels
from vestige.inversion.search import run_attack

ATTACK = Linear(steps=20)


def search(ray, network, pixels, folder):
    compute, store, start = Compute.choose("cpu"), Store(folder, Ledger()), time.perf_counter()
    public = ImageSet.write(store.pixels("public"), [(pixels, torch.zeros(len(pixels), dtype=torch.long))])
    adversary = Adversary(target_of(network, Geometry((64, 64), 3), compute), public, compute, store, Seed(0))
    with engine_for(ray, 1) as engine:
        # A first, short search makes every worker import torch.
        run_attack("first", Linear(steps=1), adversary, range(CLASSES), range(CLASSES), engine=engine)
        ready = time.perf_counter()
        outcome = run_attack("linear", ATTACK, adversary, range(CLASSES), range(CLASSES), engine=engine)
        seconds = time.perf_counter() - ready - outcome.preparing.seconds
    print(f"{len(set(outcome.workers))} of them: ready in {ready - start:.0f} s, searched in {seconds:.1f} s")
    return seconds, outcome.reconstructions.fingerprint


if __name__ == "__main__":
    console.quiet = True
    torch.manual_seed(0)
    inputs = trained(resnet18(num_classes=CLASSES), 64, "cpu"), to_pixels(torch.rand(100, 3, 64, 64))
    with repeatable(1), tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
        (alone, images), (together, same) = search(None, *inputs, Path(here)), search("local", *inputs, Path(there))
    print(f"{alone / together:.2f} times as fast, with {'the same' if images == same else 'OTHER'} images")
