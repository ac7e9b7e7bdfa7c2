"""Times whole audits with no stored work, for docs/speed.md. Run it on an idle machine.

    python benchmarks/audit_times.py MODEL PRIVATE PUBLIC OUT [--effort quick] [--earlier SRC] [--second MODEL] [--busy]
        [--recogniser FILE] [--crop 1] [FLAGS OF AUDIT]

SRC is the `src` folder of an earlier release. --recogniser is a face recogniser in ONNX, which names the pictures
from the middle --crop of each side.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub.constants import HF_HOME
from PIL import Image

from vestige.extractors.loading import load_extractor
from vestige.targets.model import Metadata

IMAGENET = Metadata(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def named(run, given):
    """The share of the lead attack's pictures whose nearest class mean is their own."""
    private = np.load(given.private)
    real, labels = torch.from_numpy(private["images"]).permute(0, 3, 1, 2) / 255, torch.from_numpy(private["labels"])
    look = load_extractor(given.recogniser, real[:12], given=IMAGENET).cropped(given.crop).look
    features = torch.cat([F.normalize(look(batch)[1]) for batch in real.split(50)])
    centres = F.normalize(torch.zeros(int(labels.max()) + 1, features.shape[1]).index_add_(0, labels, features))
    files = sorted(run.glob("reconstructions/composite/*/*.png")) or sorted(run.glob("reconstructions/linear/*/*.png"))
    pictures = torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 255
    return np.mean((look(pictures)[1] @ centres.T).argmax(1).numpy() == [int(file.parent.name) for file in files])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "private", "public", "out"):
        parser.add_argument(name, type=Path)
    for name in ("earlier", "second", "recogniser"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--busy", action="store_true")
    parser.add_argument("--crop", type=float, default=1.0)
    given, more = parser.parse_known_args()
    given.out.mkdir(parents=True)

    def audit(name, *flags, model=given.model, **variables):
        line = [sys.executable, "-m", "vestige", "audit", model, "--private", given.private, "--public", given.public]
        line += ["--effort", given.effort, "--out", run := given.out / name, *more, *flags]
        variables |= {"XDG_CACHE_HOME": str(given.out / f"{name}-cache"), "HF_HOME": HF_HOME}
        start = time.perf_counter()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(line, env=os.environ | variables, **pipes) as process:
            printed = [(time.perf_counter() - start, text) for text in process.stdout]
        found = [f"{name}: {time.perf_counter() - start:.0f} s"]
        (given.out / f"{name}.log").write_text("".join(f"{seconds:6.1f} {text}" for seconds, text in printed))
        if process.returncode:
            sys.exit(printed[-1][1])
        found += [f"says so after {seconds:.0f} s" for seconds, text in printed if "model leaks" in text][:1]
        classes = json.loads((run / "results.json").read_text())["classes"]
        found.append(f"{sum(each['verdict'] == 'leaks' for each in classes)} leak")
        found += [f"{named(run, given):.2f} named"] if given.recogniser else []
        print(*found, sep="; ", flush=True)

    audit("first", "--reuse", given.out / "kept")
    if given.second:
        audit("second", "--reuse", given.out / "kept", model=given.second)
    if given.earlier:
        audit("earlier", PYTHONPATH=given.earlier)
    if given.busy:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                audit("busy")
            finally:
                busy.kill()


if __name__ == "__main__":
    main()
