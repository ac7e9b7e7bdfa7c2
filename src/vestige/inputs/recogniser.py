"""An embedding model that an outsider could get. It is tried on real images, and needs no training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.errors import InputError
from vestige.extractors.base import Extractor
from vestige.extractors.loading import EXTRACTORS, Layer, load_extractor
from vestige.inputs.preprocessing import COMMON_NORMALISATIONS
from vestige.ops.views import conform, shrunk
from vestige.options import Deviation, Mean, Size
from vestige.results.classes import RecogniserFacts
from vestige.settings import InputFile, settings
from vestige.targets.loading import LIBRARIES
from vestige.targets.model import Metadata

CROPS = 1.0, 0.8, 0.64, 0.5, 0.4
SMALLEST_CROP = 24
"""In pixels."""
CLEAR_LOSS = 0.12
"""In d′."""
TRIED_CLASSES, TRIED_IMAGES = 20, 80
LEAST_SKILL = 0.2
"""Of the way from chance to no mistake."""
SMOOTH_SIDE = 24


@settings
class RecogniserSettings:
    weights: InputFile | None = None
    size: Size = None
    mean: Mean = None
    std: Deviation = None
    crop: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of each side that it is shown. Like a normalisation that nothing states, it is found by trial."""
    features: Layer | None = None


@dataclass(frozen=True)
class Recogniser:
    extractor: Extractor
    facts: RecogniserFacts


def find_recogniser(
    model: Any,
    settings: RecogniserSettings,
    private: ImageSet,
    probe: Tensor,
    trust: bool,
    store: Store,
    compute: Compute,
) -> Recogniser:
    """Raises `InputError` unless it tells the classes apart."""
    images = _some_of_each(private)
    labels = torch.from_numpy(images.labels)

    def loaded(mean: Mean, std: Deviation) -> Extractor:
        weights = settings.weights.path if settings.weights else None
        given = Metadata(settings.size, None, mean, std)
        return load_extractor(model, probe, settings.features, weights, given, trust).as_fast_as(compute)

    def merit(extractor: Extractor, crop: float) -> float:
        return separation(extractor.cropped(crop).features(images, store, compute), labels)

    crops = [settings.crop] if settings.crop else [c for c in CROPS if c == 1 or c * min(private.size) >= SMALLEST_CROP]
    normalisation = settings.mean, settings.std
    is_stated = isinstance(model, str) and (model in EXTRACTORS or model.partition(":")[0] in LIBRARIES)
    if normalisation == (None, None) and not is_stated:
        merits = {}
        for each in COMMON_NORMALISATIONS:
            try:
                merits[each] = merit(loaded(*each), crops[len(crops) // 2])
            except InputError:  # Three values for a grey model, or an overflow.
                continue
        normalisation = max(merits, key=merits.__getitem__, default=normalisation)
    whole = loaded(*normalisation)
    extractor = whole.cropped(crop := best_crop(crops, lambda each: merit(whole, each)))

    known, chance = extractor.features(images, store, compute), 1 / len(labels.unique())
    if (accuracy := _accuracy(known, known, labels)) < chance + LEAST_SKILL * (1 - chance):
        raise InputError(
            f"The recogniser {whole.name} does not tell the classes apart: it names {accuracy:.0%} of their real "
            f"images, where chance names {chance:.0%}."
        )
    small = shrunk(images.size, round(SMOOTH_SIDE / crop))
    with torch.no_grad():
        blurred = (
            conform(conform(x, small, images.channels), images.size, images.channels) for x in compute.batches(images)
        )
        smooth = torch.cat([extractor.look(batch)[1].cpu() for batch in blurred])
    facts = RecogniserFacts(
        name=whole.name,
        crop=crop,
        mean=normalisation[0],
        std=normalisation[1],
        accuracy=accuracy,
        smooth_accuracy=_accuracy(smooth, known, labels),
    )
    return Recogniser(extractor, facts)


def best_crop(crops: Sequence[float], merit: Callable[[float], float]) -> float:
    """From the widest. Once one has clearly cut into the subject, closer ones are not tried."""
    merits: dict[float, float] = {}
    for crop in crops:
        merits[crop] = merit(crop)
        if merits[crop] < max(merits.values()) - CLEAR_LOSS:
            break
    return max(merits, key=merits.__getitem__)


def separation(features: Tensor, labels: Tensor) -> float:
    """d′ between the cosines of pairs from one class, and of pairs from two."""
    unit, (first, second) = F.normalize(features - features.mean(0)), torch.triu_indices(len(labels), len(labels), 1)
    cosines, same = (unit @ unit.T)[first, second], labels[first] == labels[second]
    spread = ((cosines[same].var() + cosines[~same].var()) / 2).sqrt()
    return float(((cosines[same].mean() - cosines[~same].mean()) / spread).nan_to_num())


def _accuracy(asked: Tensor, known: Tensor, labels: Tensor) -> float:
    """By the nearest class, with each image's own features left out of it."""
    asked, known = (F.normalize(each - known.mean(0)) for each in (asked, known))
    others = (labels[:, None] == labels.unique()).float()[None] * (1 - torch.eye(len(labels)))[:, :, None]
    centres = F.normalize(torch.einsum("ijc,jd->icd", others, known), dim=2)
    return float((labels.unique()[torch.einsum("icd,id->ic", centres, asked).argmax(1)] == labels).double().mean())


def _some_of_each(private: ImageSet) -> ImageSet:
    distinct = private.subset(np.sort(np.unique(private.digests, return_index=True)[1]))
    classes = Seed(0).numpy().permutation(np.flatnonzero(np.bincount(distinct.labels) > 1))[:TRIED_CLASSES]
    if len(classes) < 2:
        raise InputError("Trying a recogniser takes two classes of two different images, or more.")
    return distinct.subset(np.isin(distinct.labels, classes)).per_class(TRIED_IMAGES // len(classes), Seed(0))
