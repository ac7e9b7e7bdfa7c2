"""One unit of `harden`'s work: apply a candidate to the model, and audit the result."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vestige.commands.audit import audit_into, claim_run
from vestige.commands.train import train_model
from vestige.core.compute import Compute, repeatable
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.defences.catalogue import DEFENCES
from vestige.errors import InputError
from vestige.extensions import plugged_in
from vestige.hardening.candidates import Candidate
from vestige.inputs.accuracy import logits_of
from vestige.inputs.checks import run_checks
from vestige.inputs.loading import load_inputs
from vestige.options import AuditArguments, HardenArguments, TrainOptions
from vestige.settings import Changes
from vestige.targets.loading import arch_of_folder, load_trained
from vestige.targets.model_folder import DESCRIPTION, read_description
from vestige.targets.task import OneClass

FEWEST_TEST_IMAGES = 30
SHARED_WITH_TRAINING = (
    "size",
    "channels",
    "bgr",
    "resize",
    "trust",
    "seed",
    "device",
    "threads",
    "precision",
    "overwrite",
)


@dataclass(frozen=True)
class Patient:
    """What must be known of the model before anything is tried on it."""

    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    sureness: list[float]
    """Its probability for each test image that it gets right, rising."""
    test_images: int
    untrainable: str | None

    def threshold_for(self, loss: float) -> float:
        """The highest that is expected to cost new images no more accuracy than `loss`."""
        refused = min(math.floor(loss * (self.test_images + 1)) - 1, len(self.sureness) - 1)
        return math.floor(self.sureness[refused] * 1e6) / 1e6 - 1e-6 if refused >= 0 else 0.0


@dataclass(frozen=True)
class Attempt:
    candidate: Candidate
    confirms: bool = False
    """Whether this is the second audit, with a fresh seed and the user's whole suite."""

    def run_in(self, out: Path) -> Path:
        return out / "runs" / (self.candidate.name + "-confirmed" * self.confirms)

    def model_in(self, out: Path) -> Path:
        return out / "models" / self.candidate.name


def examine(given: HardenArguments, work: Path) -> Patient:
    compute = Compute.choose(given.device, given.precision)
    with repeatable(given.threads), Seed(0).as_global(compute.device):
        inputs = load_inputs(options := _audit_of(given, threat=("membership",)), Store(work, Ledger()), compute)
        run_checks(inputs, options, compute)
        (model,), classes = inputs.targets, len(inputs.classes.names)
        predicted, classifier = model.predictions, model.classifier
        if (tested := int(predicted.images.is_test.sum())) < FEWEST_TEST_IMAGES:
            raise InputError(
                f"Measuring what a defence costs takes {FEWEST_TEST_IMAGES} test images, and the private data has "
                f"{tested}. Add some that the model never trained on, as a test/ folder beside train/."
            )
        right = predicted.images.subset(predicted.images.is_test & (predicted.predicted == predicted.expected))
        logits = logits_of(classifier, right, compute) if len(right) else torch.zeros(0, 2)
    reasons = {
        "It gives embeddings.": given.embeddings,
        "It is multi-label.": classifier.task != OneClass(),
        "The private data lacks some of its classes, which it would forget.": classifier.outputs != classes,
    }
    sureness = np.sort(classifier.task.log_probabilities(logits).amax(1).exp().numpy()).tolist()
    untrainable = next((reason for reason, applies in reasons.items() if applies), None)
    return Patient(classifier.metadata.mean, classifier.metadata.std, sureness, tested, untrainable)


def served_as(candidate: Candidate, patient: Patient) -> dict[str, Any]:
    """The settings of `outputs`."""
    return {"unknown": round(max(patient.threshold_for(candidate.refusals), 0), 6)} if candidate.refusals else {}


def carry_out(given: HardenArguments, out: Path, parent_work: Path, patient: Patient, attempt: Attempt) -> str | None:
    """Gives the reason, if it cannot be done."""
    candidate, changes = attempt.candidate, dict[str, Any]()
    try:
        with plugged_in(given.plugins):
            if candidate.defence is not None:
                if patient.untrainable:
                    return f"The model cannot be retrained. {patient.untrainable}"
                options = _training(given, candidate, patient)
                if not attempt.confirms:
                    train_model(given.private, attempt.model_in(out), options)
                changes = {"model": (load_trained(attempt.model_in(out), options.arch),), "weights": ()}
            served = {f"outputs.{key}": value for key, value in served_as(candidate, patient).items()}
            if candidate.refusals and not served["outputs.unknown"]:
                return "There are too few test images to set a threshold for so small a loss."
            changes |= {"access": "labels"} if candidate.gives_labels else {}
            changes |= {"seed": given.seed + 1, "attack": None} if attempt.confirms else {"effort": "quick"}
            with claim_run(attempt.run_in(out)) as work:
                audit_into(work, _audit_of(given, served, **changes), parent_work)
    except InputError as error:
        return " ".join(error.problems)
    return None


def _audit_of(given: HardenArguments, served: Changes | None = None, **changes: Any) -> AuditArguments:
    """Settings for shadows apply only where they are trained."""
    access = changes.get("access", given.access)
    has_shadows = access not in (None, "white-box") or any(key.startswith("outputs.") for key in given.settings)
    left_out = {*DEFENCES, *["shadow"] * (not has_shadows)}
    settings = {key: value for key, value in given.settings.items() if key.partition(".")[0] not in left_out}
    own = {key: getattr(given, key) for key in AuditArguments.__dataclass_fields__} | changes
    return replace(AuditArguments(**own), settings=settings | dict(served or {}), ray=None)


def _training(given: HardenArguments, candidate: Candidate, patient: Patient) -> TrainOptions:
    (arch,), shared = given.model, {key: getattr(given, key) for key in SHARED_WITH_TRAINING}
    options = TrainOptions(
        arch=arch,
        defence=candidate.defence,
        settings=dict(candidate.settings),
        mean=patient.mean,
        std=patient.std,
        **shared,
    )
    if not DEFENCES[candidate.defence or ""].starts_afresh:
        return replace(options, weights=next(iter(given.weights), None), epochs=given.epochs, rate=given.rate)
    if isinstance(arch, str | Path) and (Path(arch) / DESCRIPTION).is_file():
        saved = read_description(Path(arch))
        name = arch_of_folder(Path(arch), saved.arch, given.trust).removeprefix("vestige:")
        return replace(options, arch=name, size=saved.size, channels=saved.channels, seed=saved.training["seed"])
    return options
