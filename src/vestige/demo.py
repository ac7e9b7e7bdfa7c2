"""`vestige demo`: a leak of each kind and a mend that passes, on the digits that ship with vestige."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vestige.commands.audit import audit, claim_run
from vestige.commands.train import train_model
from vestige.core import files
from vestige.core.progress import console
from vestige.data.digits import read_digits
from vestige.errors import InputError
from vestige.hardening.command import harden
from vestige.hardening.result import HardenResult
from vestige.keywords import AuditKeywords
from vestige.options import TrainOptions
from vestige.runs.folder import require_free
from vestige.runs.result import AuditResult
from vestige.targets.model_folder import WEIGHTS

INTRODUCTION = (
    "Digits are harmless. They stand in for faces here: each digit is a person, and each image is a photo of them.\n"
    "The demo takes about two minutes on two cores."
)
CLASS_SETTINGS = {"kedmi.gan.steps": 400, "kedmi.steps": 150, "kedmi.temperature": 8}
"""A model of five classes is soon sure, and at a lower temperature KEDMI would take a public 5 for a 3."""
CLASS_EPOCHS = 6
MEMORISING_EPOCHS = 60
IMAGES_ON_EACH_SIDE = 1500
WRONG_LABELS = 0.15
"""Digits are so easy that a model has little to memorise, unless some labels are wrong, as in most real data."""
NETWORK = b"""from torch import nn


def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 256), nn.ReLU(), nn.Linear(256, 10))
"""


@dataclass(frozen=True)
class Demo:
    classes: AuditResult
    membership: AuditResult
    mended: HardenResult

    @property
    def text(self) -> str:
        parts: list[AuditResult | HardenResult] = [self.classes, self.membership, self.mended]
        return "\n".join(f"\n{n}. {part.finding}\n   Report: {part.report}" for n, part in enumerate(parts, 1))


def run_demo(out: Path) -> Demo:
    """Runs the three parts. Their inputs stay in `out/inputs`, as examples of what `vestige audit` takes."""
    inputs = out / "inputs"
    if require_free(out, "run") and not (inputs / "private.npz").exists() and (out / "results.json").exists():
        raise InputError(f"{out} holds an audit that is not the demo's. Choose a new or empty folder for --out.")
    console.print(INTRODUCTION)
    with claim_run(out):
        _write_inputs(inputs)

    console.print("\n1. Can an outsider learn what the digits 0 to 4 look like, from a model and the digits 5 to 9?")
    classes = audit_classes(out)

    console.print("\n2. Can an outsider tell which images a second model was trained on?")
    network = f"{inputs / 'net.py'}:build"
    data = inputs / "all-digits.npz"
    training = TrainOptions(arch=network, epochs=MEMORISING_EPOCHS, augment=False, overwrite=True)
    train_model(data, inputs / "memoriser", training)
    options: AuditKeywords = {"weights": inputs / "memoriser" / WEIGHTS, "private": data, "threat": "membership"}
    options |= {"effort": "quick", "access": "white-box", "reuse": out / "shared-work"}
    membership = audit(network, **options | {"out": out / "membership"})

    console.print("\n3. Can that model be mended?")
    mended = harden(network, **options | {"out": out / "hardened"})
    return Demo(classes, membership, mended)


def audit_classes(out: Path) -> AuditResult:
    inputs = out / "inputs"
    train_model(
        inputs / "private.npz", inputs / "model", TrainOptions(arch="cnn3", epochs=CLASS_EPOCHS, overwrite=True)
    )
    return audit(
        inputs / "model",
        private=inputs / "private.npz",
        public=inputs / "public.npz",
        threat="class",
        attack=["linear", "kedmi"],
        effort="quick",
        settings=CLASS_SETTINGS,
        # These digits are public, so the report may show them.
        private_images=True,
        out=out,
    )


def _write_inputs(folder: Path) -> None:
    images, labels = read_digits()
    is_private = labels < 5
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(images))[: 2 * IMAGES_ON_EACH_SIDE]
    noisy = np.where(rng.random(len(rows)) < WRONG_LABELS, rng.integers(10, size=len(rows)), labels[rows])
    arrays = {
        "private.npz": {"images": images[is_private], "labels": labels[is_private]},
        "public.npz": {"images": images[~is_private], "labels": labels[~is_private]},
        "all-digits.npz": {"images": images[rows], "labels": noisy, "split": np.arange(len(rows)) >= len(rows) // 2},
    }
    folder.mkdir(exist_ok=True)
    for name, saved in arrays.items():
        path = folder / name
        if path.exists() and not np.array_equal(np.load(path).get("images"), saved["images"]):
            raise InputError(f"{path} is not the demo's. Choose a new or empty folder for --out.")
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **saved)
        files.write(path, content.getvalue(), "shareable")
    code = folder / "net.py"
    if code.exists() and code.read_bytes() != NETWORK:
        raise InputError(f"{code} is not the demo's. Choose a new or empty folder for --out.")
    files.write(code, NETWORK, "shareable")
