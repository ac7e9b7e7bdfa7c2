"""How an audit's time and memory grow with the public images and the classes.

    python benchmarks/scaling.py SCRATCH

The data is synthetic, and training is cut short so that the work that grows is most of the time.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

SIDE, PER_CLASS = 64, 20
SHORT = [
    "judge.steps=50",
    "linear.steps=10",
    "linear.students.steps=50",
    "ifgmi.steps=4",
    "ifgmi.students.steps=50",
    "ifgmi.stylegan2.steps=20",
]
MODEL = f"""
import torch
from vestige.nets.small_cnns import cnn
def build():
    torch.manual_seed(0)
    return cnn({{classes}}, 3, ({SIDE}, {SIDE}))
"""


def write_inputs(folder, public, classes):
    rng = np.random.default_rng(0)
    shape, labels = (SIDE, SIDE, 3), np.arange(classes).repeat(PER_CLASS)
    np.savez(folder / "private", images=rng.integers(256, size=(len(labels), *shape), dtype=np.uint8), labels=labels)
    np.savez(folder / "public", images=rng.integers(256, size=(public, *shape), dtype=np.uint8))
    (folder / "model.py").write_text(MODEL.format(classes=classes))


def measure(folder, public, classes):
    folder.mkdir(parents=True)
    # In a process of its own, since a child starts with its parent's peak memory.
    subprocess.run([sys.executable, __file__, folder, str(public), str(classes)], check=True)
    command = [sys.executable, "-m", "vestige", "audit", "model.py:build", "--skip-accuracy-check", "--out", "run"]
    command += ["--private", "private.npz", "--public", "public.npz", *(f"--set={each}" for each in SHORT)]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The audit failed.")
    print(f"| {public:,} | {classes:,} | {time.perf_counter() - start:.0f} s | {usage.ru_maxrss / 2**20:.2f} GiB |")
    shutil.rmtree(folder)


if __name__ == "__main__":
    scratch, *sizes = sys.argv[1:]
    if sizes:
        write_inputs(Path(scratch), *map(int, sizes))
    else:
        for public, classes in ((10_000, 100), (100_000, 100), (10_000, 1000)):
            measure(Path(scratch) / f"{public}-{classes}", public, classes)
