"""Notices a model that is fed otherwise than it was trained, by trying the other common ways to feed it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.data.decoding import DEEPEST, decode
from vestige.data.geometry import Geometry
from vestige.data.survey import Survey
from vestige.inputs.accuracy import LEAST_ACCURACY, Predictions
from vestige.targets.classifier import Classifier
from vestige.targets.task import MultiLabel

COMMON_NORMALISATIONS = (
    ((0.0,), (1.0,)),
    ((0.5,), (0.5,)),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.1307,), (0.3081,)),
    ((0.0,), (0.00392157,)),
)
"""None, -1..1, ImageNet's, MNIST's and 0-255."""
RARER_NORMALISATIONS = ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)), ((0.4076, 0.458, 0.485), (0.00392157,))
"""CIFAR's and Caffe's."""
USUAL_CROP = 0.875
LEAST_GAIN, RARE = 0.03, 0.001
SCREENED, CONFIRMED, FINALISTS = 24, 100, 3
"""Wrong answers that every convention is tried on; wrong and right ones, each, for the best few."""


@dataclass(frozen=True)
class Convention:
    fault: str
    flags: str
    model: Classifier


def better_convention(model: Classifier, predictions: Predictions, surveyed: Survey, compute: Compute) -> str | None:
    is_right, order = (
        predictions.predicted == predictions.expected,
        Seed(0).numpy().permutation(len(predictions.images)),
    )
    wrong, right = (order[is_right[order] == side][:CONFIRMED] for side in (False, True))
    recorded = model.metadata.accuracy  # A model folder says how well it did, and how it was fed.
    is_as_recorded = recorded is not None and (predictions.accuracy(test_rows=False) or 1) >= 0.9 * recorded
    if is_as_recorded or 1 - is_right.mean() < LEAST_GAIN or 0.5 ** len(wrong) > RARE:
        return None
    positions = np.r_[wrong, right]
    rows, expected = predictions.images.rows[positions].tolist(), torch.from_numpy(predictions.expected[positions])

    @cache
    def framed(geometry: Geometry) -> Tensor:
        wanted = set(rows)
        items = ((row, item) for row, item in enumerate(surveyed.source.items()) if row in wanted)
        pictures = {row: geometry.fit(decode(item, surveyed.levels)) for row, item in items}
        return torch.from_numpy(np.stack([np.atleast_3d(np.asarray(pictures[row])) for row in rows])).permute(
            0, 3, 1, 2
        )

    @torch.no_grad()
    def hits(each: Classifier, count: int) -> np.ndarray:
        batches = framed(each.geometry)[:count].split(compute.rows_per_batch(each.geometry.size))
        logits, own = torch.cat([each(batch.to(compute.device) / 255).cpu() for batch in batches]), expected[:count]
        scores = logits.gather(1, own[:, None])[:, 0]
        if each.task == MultiLabel():  # Ahead of the output's usual answer to the other classes' images.
            usual = torch.where(own[:, None] == torch.arange(logits.shape[1]), torch.nan, logits).nanquantile(0.75, 0)
            return (scores > usual[own]).numpy()
        return ((each.task.best(logits) == own) & scores.isfinite()).numpy()

    others = [each for each in _conventions(model, surveyed) if _differs(each.model, model, framed)]
    mended = [hits(each.model, min(SCREENED, len(wrong))).mean() for each in others]
    before, best = hits(model, len(rows)), None
    weights = np.r_[
        np.full(len(wrong), (~is_right).mean() / len(wrong)), np.full(len(right), is_right.mean()) / max(len(right), 1)
    ]
    for place in np.argsort(-np.array(mended), kind="stable")[:FINALISTS]:
        change = weights * (hits(others[place].model, len(rows)).astype(int) - before)
        is_clear = change.sum() > stats.norm.isf(RARE) * np.linalg.norm(change)
        if is_clear and change.sum() > (LEAST_GAIN if best is None else best[0] + 1e-9):
            best = change.sum(), others[place]
    if best is None or is_right.mean() + best[0] < LEAST_ACCURACY:
        return None
    accuracy = min(is_right.mean() + best[0], 1)
    return f"The {best[1].fault} looks wrong: with {best[1].flags} it scores about {accuracy:.0%}."


def _differs(other: Classifier, model: Classifier, framed: Callable[[Geometry], Tensor]) -> bool:
    first, second = (
        each.inputs_for(framed(each.geometry)[:SCREENED].to(each.mean.device) / 255) for each in (other, model)
    )
    return not torch.allclose(first, second, atol=1e-3)


def _conventions(model: Classifier, surveyed: Survey) -> Iterator[Convention]:
    """Of two that do equally well, the earlier is named."""
    geometry, is_bgr = model.geometry, bool(model.metadata.is_bgr)
    flipped = replace(model, metadata=replace(model.metadata, is_bgr=not is_bgr))
    order = "no --bgr" if is_bgr else "--bgr"
    yield Convention("channel order", order, flipped)
    sides = {min(geometry.size), round(min(geometry.size) / USUAL_CROP)}
    for name, resize in {"squash": geometry.size, **{str(side): side for side in sorted(sides)}}.items():
        other = replace(geometry, framing=replace(geometry.framing, resize=resize))  # type: ignore[arg-type]
        yield Convention("resizing", f"--resize {name}", replace(model, geometry=other))
    # A model may have learnt from 12-bit images that were divided by the 16 bits' white.
    unscaled = [((0.0,), (round(DEEPEST / surveyed.levels.deep_white, 3),))]
    for mean, std in (*COMMON_NORMALISATIONS, *RARER_NORMALISATIONS, *unscaled):
        if len(mean) <= geometry.channels:
            flags = f"--mean {','.join(map(str, mean))} --std {','.join(map(str, std))}"
            yield Convention("normalisation", flags, model.normalised_by(mean, std))
            if geometry.channels == 3:
                yield Convention("channel order", f"{flags} and {order}", flipped.normalised_by(mean, std))
