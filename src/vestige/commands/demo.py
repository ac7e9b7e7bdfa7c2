"""`vestige demo`: trains a classifier on the digits 0-4, and audits it with 5-9 as the public data."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from vestige.attacks.suites import STEADY_KEDMI
from vestige.commands.audit import audit, claim_run
from vestige.commands.train import train_model
from vestige.core import files
from vestige.data.digits import read_digits
from vestige.errors import InputError
from vestige.options import TrainOptions
from vestige.runs.folder import require_free
from vestige.runs.result import AuditResult

EPOCHS = 15
STEPS = {"judge.steps": 1500, "linear.students.steps": 500}


def run_demo(out: Path) -> AuditResult:
    """Leaves its inputs in `out/inputs`, as an example of what `vestige audit` takes."""
    images, labels = read_digits()
    is_private = labels < 5
    private, public, model = (out / "inputs" / name for name in ("private.npz", "public.npz", "model"))
    if require_free(out, "run") and not private.exists() and (out / "results.json").exists():
        raise InputError(f"{out} holds an audit that is not the demo's. Choose a new or empty folder for --out.")
    with claim_run(out):
        private.parent.mkdir(exist_ok=True)
        for path, rows in ((private, is_private), (public, ~is_private)):
            if path.exists() and not np.array_equal(np.load(path).get("images"), images[rows]):
                raise InputError(f"{path} is not the demo's. Choose a new or empty folder for --out.")
            content = io.BytesIO()
            np.savez_compressed(content, images=images[rows], labels=labels[rows])
            files.write(path, content.getvalue(), "shareable")
        train_model(private, model, TrainOptions(arch="cnn3", epochs=EPOCHS, overwrite=True))
    settings = STEPS | {f"kedmi.{key}": value for key, value in STEADY_KEDMI.items()}
    # These digits are public, so the report may show them.
    data: dict[str, Any] = {"private": private, "public": public, "private_images": True}
    return audit(model, **data, out=out, attack=["linear", "kedmi"], settings=settings)
