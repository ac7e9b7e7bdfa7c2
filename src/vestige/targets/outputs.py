"""Finding the logits in whatever a model returns."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vestige.core.compute import calling_model
from vestige.errors import InputError, some_of
from vestige.targets.task import LEAST_PROBABILITY, UNKNOWN, MultiLabel, OneClass, Task

LEAST_SQUASHED = 1e-6
"""What fp32 can still tell from 0 after a second softmax."""
TOLERANCE = 1e-3
ACTIVATIONS = frozenset(("softmax", "log_softmax", "sigmoid"))


class _Activations(TorchFunctionMode):
    """Remembers what went into each softmax or sigmoid of `count` values, whose output may have underflowed."""

    def __init__(self, count: int | None = None) -> None:
        super().__init__()
        self.count, self.calls = count, list[tuple[Tensor, Tensor]]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").split(".")[0] in ACTIVATIONS and self.count in (None, result.numel()):
            self.calls.append((args[0] if args else kwargs["input"], result))
        return result


@dataclass(frozen=True)
class OutputReader:
    position: int = 0
    kind: Literal["logits", "probabilities", "sigmoids", "labels"] = "logits"
    """Log-probabilities are logits too."""
    width: int = 0
    """The scores for each image, or the classes of a model that gives labels."""
    total: float = 1.0
    """What the probabilities add up to."""
    is_squashed: bool = False
    """Whether the logits are themselves probabilities, as after a second softmax."""
    shares: tuple[float, ...] = ()
    """Where the output is made of the model's softmaxes or sigmoids, the part that each has in it."""

    @classmethod
    def probe(
        cls, network: Callable[..., Any], inputs: Tensor, classes: int, name: str, task: Task = OneClass()
    ) -> "OutputReader":
        with calling_model(inputs.device), _Activations() as seen:
            output = network(inputs)
        candidates = _candidates(output)
        if len(candidates) == 1 and _is_labels(candidates[0], len(inputs)):
            return cls(0, "labels", max(classes, int(candidates[0].max()) + 1))
        position = _position_of_scores(candidates, len(inputs), classes, name)
        rows = candidates[position].reshape(len(inputs), -1).float()
        calls = [call for call in seen.calls if call[1].numel() == rows.numel()]
        if task == MultiLabel():
            are_sigmoids, shares = bool(rows.min() >= 0 and rows.max() <= 1), _shares_in(rows, calls)
            is_one_sigmoid = sum(map(bool, shares)) == 1
            return cls(
                position, "sigmoids" if are_sigmoids else "logits", rows.shape[1], shares=shares * is_one_sigmoid
            )
        total = _total_of_probabilities(rows)
        reader = cls(position, "probabilities" if total else "logits", rows.shape[1], total or 1.0)
        logits = reader._read(rows)
        least = _as_probabilities(logits).amin(1) * rows.shape[1]
        is_softmax = (logits.logsumexp(1).abs() < TOLERANCE).all()
        is_squashed = bool(is_softmax and least.min() > -TOLERANCE * rows.shape[1] and least.median() < 0.25)
        return replace(reader, is_squashed=is_squashed, shares=_shares_in(rows, calls))

    def as_served(self) -> "OutputReader":
        """Reads only what the model returns, as a black-box adversary must."""
        return replace(self, shares=())

    def logits(self, network: Callable[..., Any], inputs: Tensor) -> Tensor:
        seen = _Activations(len(inputs) * self.width)
        with calling_model(inputs.device), seen if self.shares else nullcontext():
            scores = _candidates(network(inputs))[self.position]
        if self.kind == "labels":
            return self._one_hot(scores.flatten().to(inputs.device, torch.long))

        def rows(tensor: Tensor) -> Tensor:
            return tensor.reshape(len(inputs), -1).to(inputs.device, torch.float32)

        if not self.shares or len(seen.calls) != len(self.shares):
            logits = self._read(rows(scores))
        else:
            terms = [(share, rows(call[0])) for share, call in zip(self.shares, seen.calls, strict=True) if share]
            mixed = (_of_two_or_more(each).log_softmax(1) + math.log(share) for share, each in terms)
            logits = terms[0][1] if len(terms) == 1 else torch.stack(list(mixed)).logsumexp(0)
        return _of_two_or_more(logits)

    def _read(self, scores: Tensor) -> Tensor:
        if self.kind == "sigmoids":
            return MultiLabel().logits(scores)
        if self.kind == "probabilities":
            scores = scores / self.total
            scores = scores.logit(1e-7) if self.width == 1 else scores.clamp_min(LEAST_PROBABILITY).log()
        return _as_probabilities(scores).clamp_min(LEAST_SQUASHED).log() if self.is_squashed else scores

    def _one_hot(self, labels: Tensor) -> Tensor:
        if len(outside := labels[(labels < UNKNOWN) | (labels >= self.width)]):
            raise InputError(
                f"The model answered with the label {int(outside[0])}, and the private data has 0 to "
                f"{self.width - 1}. For a model that gives only labels, the data must reach its last class."
            )
        return F.one_hot(labels - UNKNOWN, self.width + 1)[:, 1:].float()


def _of_two_or_more(logits: Tensor) -> Tensor:
    return torch.cat([-logits / 2, logits / 2], dim=1) if logits.shape[1] == 1 else logits


def _total_of_probabilities(rows: Tensor) -> float | None:
    """1, 100 for percentages, or the size of an ensemble. None for logits, even those with a large offset."""
    if not rows.min() >= 0:
        return None
    if rows.shape[1] == 1:
        return 1.0 if rows.max() <= 1 else None
    sums, total = rows.sum(1), float(rows.sum(1).median())
    if ((sums - 1).abs() < 0.02).all():
        return 1.0
    is_constant = len(rows) > 2 and ((sums - total).abs() < 0.02 * total).all()
    return float(f"{total:.3g}") if is_constant and rows.amin(1).median() < 0.5 * rows.mean() else None


def _as_probabilities(logits: Tensor) -> Tensor:
    """Shifted to add up to 1, which undoes a softmax of probabilities."""
    return logits - logits.mean(1, keepdim=True) + 1 / logits.shape[1]


def _shares_in(scores: Tensor, calls: list[tuple[Tensor, Tensor]]) -> tuple[float, ...]:
    """The weights by which the activations' outputs add up to `scores`, through any that merely squash others."""
    wanted = scores.flatten().cpu().double().numpy()
    outputs = [after.flatten().cpu().double().numpy() for _, after in calls]
    if not calls or not np.isfinite([wanted, *outputs]).all():
        return ()
    weights = np.linalg.lstsq(basis := np.stack(outputs, 1), wanted, rcond=1e-5)[0]
    weights[np.abs(weights) < TOLERANCE * np.abs(weights).max()] = 0
    if not np.linalg.norm(basis @ weights - wanted) < TOLERANCE * np.linalg.norm(wanted) or weights.min() < 0:
        return ()
    used = np.flatnonzero(weights)
    if len(used) == 1 and (earlier := _shares_in(calls[used[0]][0], calls[: used[0]])):
        return earlier + (0.0,) * (len(calls) - len(earlier))
    if len(used) > 1 and basis[:, used].min() < 0:  # A sum of log-probabilities is logits already.
        return ()
    return tuple((weights / weights.sum()).round(4).tolist())


def _candidates(output: Any) -> list[Tensor]:
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else list(output.values())
    output = getattr(output, "logits", output)
    if isinstance(output, list) and all(np.isscalar(row) or _is_row(row) for row in output):
        output = np.array(output)
    parts = output if isinstance(output, tuple | list) else [output]
    numbers = (part for part in parts if not isinstance(part, np.ndarray) or part.dtype.kind in "biuf")
    return [torch.as_tensor(part) for part in numbers if isinstance(part, Tensor | np.ndarray)]


def _is_row(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(score, float) for score in value)


def _is_labels(tensor: Tensor, rows: int) -> bool:
    return not tensor.is_floating_point() and tensor.numel() == rows


def _position_of_scores(candidates: list[Tensor], rows: int, classes: int, name: str) -> int:
    """Of several tensors, the narrowest that has room for the classes: the others are features."""
    widths = {
        position: tensor[0].numel()
        for position, tensor in enumerate(candidates)
        if tensor.is_floating_point() and tensor.shape[:1] == (rows,) and tensor[0].squeeze().ndim <= 1
    }
    if not widths:
        found = some_of([f"{tuple(tensor.shape)} {tensor.dtype}" for tensor in candidates]) or "no tensor"
        raise InputError(f"For {rows} images, {name} returns {found}. It must return scores or a label for each.")
    roomy = {position: width for position, width in widths.items() if max(width, 2) >= classes} or widths
    narrowest = [position for position, width in roomy.items() if width == min(roomy.values())]
    predictions = [candidates[position].reshape(rows, -1).argmax(1) for position in narrowest]
    if not all(torch.equal(predictions[0], other) for other in predictions[1:]):
        raise InputError(f"{name} returns several tensors that could be its logits. Make it return one.")
    return narrowest[0]
