"""Any model as a function from 0-1 images to logits."""

import contextlib
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vestige.core.compute import calling_model, is_out_of_memory
from vestige.core.digests import identity_of
from vestige.core.ledger import Ledger
from vestige.core.progress import console
from vestige.core.rng import Seed
from vestige.core.user_code import is_users
from vestige.data.geometry import Geometry
from vestige.errors import InputError, summary_of
from vestige.ops.freezing import frozen_copy
from vestige.ops.views import conform
from vestige.targets import readiness
from vestige.targets.adapters import OnHost, adapted
from vestige.targets.fingerprint import Trace, digest_of
from vestige.targets.model import Metadata, Model
from vestige.targets.outputs import OutputReader
from vestige.targets.programs import exported_for
from vestige.targets.task import OneClass, Task

USUAL_SIDES, MOST_SHAPES_NAMED = (16, 28, 32, 48, 64, 96, 112, 128, 160, 224, 256, 299, 384), 3
LEAVES_AUTOGRAD = re.compile(r"requires? grad|derivative for .* is not implemented|not have been used in the graph")
NEEDS_THE_CPU = re.compile(
    r"same device|weight type|device type tensor to numpy|expected .* on cpu|device mismatch|\bMPS\b", re.I
)
"""The model keeps some tensors on the CPU, or needs an operation that Apple's GPUs lack."""


@dataclass(frozen=True, eq=False)
class Classifier:
    name: str
    network: Callable[..., Any]
    metadata: Metadata
    geometry: Geometry
    mean: Tensor
    std: Tensor
    reader: OutputReader
    ledger: Ledger = field(default_factory=Ledger)
    outputs: int = 0
    fingerprint: str = ""
    dtype: torch.dtype = torch.float32
    layout: torch.memory_format = torch.contiguous_format
    guard: Callable[[Tensor], Tensor] | None = None
    """What a server does to the logits."""
    task: Task = OneClass()

    def inputs_for(self, images: Tensor) -> Tensor:
        images = conform(images, self.geometry.size, self.geometry.channels)
        images = images.flip(1) if self.metadata.is_bgr else images
        # The copy settles the strides of one-channel images, which would otherwise pass for either layout.
        return ((images - self.mean) / self.std).to(self.dtype, memory_format=self.layout, copy=True)

    def __call__(self, images: Tensor) -> Tensor:
        self.ledger.queries += len(images)
        logits = self.reader.logits(self.network, self.inputs_for(images))
        return logits if self.guard is None else self.guard(logits)

    def normalised_by(self, mean: tuple[float, ...], std: tuple[float, ...]) -> "Classifier":
        for flag, values in (("--mean", mean), ("--std", std)):
            if len(values) not in (1, self.geometry.channels):
                raise InputError(
                    f"{flag} has {len(values)} values, and the input is {self.geometry}. "
                    "Give one value, or one per channel."
                )
        mean_, std_ = (torch.tensor(v, device=self.mean.device).float().view(-1, 1, 1) for v in (mean, std))
        return replace(self, mean=mean_, std=std_)

    def gradient(self, images: Tensor) -> Tensor | None:
        """Returns the gradient of the gap between the first two logits, or None if the model gives none."""
        images = images.detach().clone().requires_grad_()
        try:
            logits = self(images)
            return torch.autograd.grad((logits[:, 0] - logits[:, 1]).sum(), images)[0]
        except Exception as error:
            if LEAVES_AUTOGRAD.search(str(error)):
                return None
            if not is_out_of_memory(error):
                raise InputError(
                    f"The gradient of {self.name} fails with {summary_of(error)} Mend that, or use --access scores."
                ) from error
            if len(images) == 1:
                raise
        first, second = map(self.gradient, images.tensor_split(2))
        return None if first is None or second is None else torch.cat([first, second])


def build_classifier(
    model: Model,
    geometry: Geometry,
    sample: Tensor,
    classes: int,
    ledger: Ledger | None = None,
    task: Task = OneClass(),
) -> Classifier:
    """Runs `model` on a sample of real images to learn how to read it. A module is copied, never changed."""
    network, unset = _usable(model.network, model.name, sample.device), sample.new_zeros(())
    classifier = Classifier(
        model.name, network, model.metadata, geometry, unset, unset, OutputReader(), ledger or Ledger(), task=task
    )
    classifier = classifier.normalised_by(model.metadata.mean or (0.0,), model.metadata.std or (1.0,))
    network = adapted(network, example := classifier.inputs_for(sample[:2]))
    if sample.device.type != "cpu" and _needs_host(network, example):
        console.print(f"{model.name} works only on the CPU, so it runs there. That is slower.")
        network = OnHost(adapted(_usable(model.network, model.name, torch.device("cpu")), example.cpu()))
        model = replace(model, rebuild=None)
    classifier = replace(classifier, network=network)
    try:
        with torch.no_grad(), Seed(0).as_global(sample.device):
            with readiness.refusing_training_mode(model.name):
                reader = OutputReader.probe(network, classifier.inputs_for(sample), classes, model.name, task)
            with calling_model(sample.device):
                trace = Trace(network, example)
            classifier.ledger.queries += len(sample) + len(sample[:2])
            classifier = replace(classifier, reader=reader)
            logits = classifier(sample)
            # Any good model is sure of real images, so blends must tell two apart whose insides are hidden.
            # Every model answers a few, since compiled code can hide its state from the trace too.
            is_opaque = not trace.is_complete and model.metadata.file_hash is None
            answers = torch.cat([logits, *map(classifier, _blends(sample, len(sample) - 1 if is_opaque else 1))])
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(
            f"{model.name} fails on input of shape {geometry}{_place_of(error)}: {summary_of(error)}"
            f"{_shape_that_runs(network, geometry, sample.device)}"
        ) from error
    require_finite(logits, model.name)
    with torch.no_grad():
        if model.metadata.file_hash or isinstance(network, torch.jit.ScriptModule):
            readiness.require_no_dropout(trace, model.name)
        readiness.require_independent_answers(classifier, sample, model.name)
        if model.rebuild is not None:
            again = adapted(_usable(model.rebuild(), model.name, sample.device), example)
            rebuilt = replace(classifier, network=again, ledger=Ledger())
            readiness.require_same_when_rebuilt(classifier, rebuilt, sample, model.name)
    # Rounded, because the last bits of an answer vary with the thread count.
    scale = answers.abs().max().clamp_min(1e-30)
    rounded = (answers / scale * (200 if is_opaque else 50)).round() + 0
    numbers = digest_of([classifier.mean, classifier.std, rounded, scale.bfloat16()])
    fingerprint = identity_of(geometry, model.metadata.file_hash, model.metadata.is_bgr, task, trace.digest(), numbers)
    return replace(classifier, outputs=logits.shape[1], fingerprint=fingerprint)


def build_helper(model: Model, sample: Tensor, classes: int = 2) -> Classifier:
    """A model beside the target. It is shown the target's images, resized to its own input."""
    _, channels, height, width = sample.shape
    geometry = Geometry(model.metadata.size or (height, width), model.metadata.channels or channels)
    return build_classifier(model, geometry, sample, classes)


def _usable(network: Callable[..., Any], name: str, device: torch.device) -> Callable[..., Any]:
    try:
        return frozen_copy(exported_for(network, device), device) if isinstance(network, nn.Module) else network
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{name} cannot be copied to {device}: {summary_of(error)}") from error


def _needs_host(network: Callable[..., Any], inputs: Tensor) -> bool:
    device = inputs.device
    try:
        with (
            torch.no_grad(),
            Seed(0).as_global(device),
            readiness.refusing_training_mode("The model"),
            calling_model(device),
        ):
            network(inputs)
    except Exception as error:  # Any other is reported by the caller's own try.
        return bool(NEEDS_THE_CPU.search(str(error))) and not is_out_of_memory(error)
    return False


def require_finite(logits: Tensor, name: str) -> None:
    if not logits.isfinite().all():
        raise InputError(
            f"{name} outputs NaN or infinity, which would look like a model that leaks nothing. "
            "Check its weights, and --mean and --std."
        )


def _place_of(error: Exception) -> str:
    frames = (each for each in traceback.extract_tb(error.__traceback__) if Path(each.filename).is_file())
    own = [f", at {each.filename}, line {each.lineno}" for each in frames if is_users(Path(each.filename).resolve())]
    return "".join(own[-1:])


def _shape_that_runs(network: Callable[..., Any], geometry: Geometry, device: torch.device) -> str:
    """Advice only if it has been tried. Only a module is tried, since a callable may keep what it is shown."""
    if not isinstance(network, nn.Module):
        return ""
    runs = []
    for size in (geometry.size, *((side, side) for side in USUAL_SIDES)):
        for channels in (geometry.channels, 4 - geometry.channels):
            with contextlib.suppress(Exception), torch.no_grad():
                network(torch.zeros(2, channels, *size, device=device))
                sized = [f"--size {size[0]}"] * (size != geometry.size)
                runs.append(" ".join(sized + [f"--channels {channels}"] * (channels != geometry.channels)))
                break
        if runs and (size == geometry.size or len(runs) == MOST_SHAPES_NAMED):
            break
    return f" It runs with {', or '.join(runs)}. Give the shape that it was trained at." if any(runs) else ""


def _blends(sample: Tensor, partners: int) -> Iterator[Tensor]:
    """Yields batches in which each image is mixed with one of `partners` others."""
    for shift in range(1, partners + 1):
        for share in (0.4, 0.45):
            yield torch.lerp(sample, sample.roll(shift, 0), share)
