"""Sets recovered inputs beside their originals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet, to_pixels
from vestige.errors import InputError
from vestige.inversion.galleries import GALLERY_WIDTH
from vestige.inversion.outcomes import PictureOutcome
from vestige.judging.activation_maps import ActivationMaps
from vestige.judging.judge import Judge
from vestige.metrics.rates import mean_per_class
from vestige.ops import paired
from vestige.results.classes import Paired

MEASURES = {"mse": paired.mse, "psnr": paired.psnr, "ssim": paired.ssim}
IMAGES_IN_MEAN = 5000


@dataclass(frozen=True)
class Pairs:
    """The first few inputs of every class: the originals, and then each attack's reconstructions."""

    pictures: dict[str, ImageSet]
    maps: dict[str, ImageSet]
    why_no_maps: str | None


def paired_figures(originals: ImageSet, found: ImageSet, public: ImageSet, compute: Compute) -> dict[str, Any]:
    """Measures the reconstructions against their originals, and likewise the mean public image as a baseline."""
    sample = public.sample(IMAGES_IN_MEAN, Seed(0))
    mean_image = sum(batch.sum(0) for batch in compute.batches(sample)) / torch.tensor(len(sample))
    labels = torch.from_numpy(originals.labels)

    def figures(guesses: Iterator[Tensor]) -> dict[str, float]:
        batches = zip(guesses, compute.batches(originals), strict=True)
        values = torch.cat([torch.stack([measure(*pair) for measure in MEASURES.values()]) for pair in batches], 1)
        means = (float(mean_per_class(row.cpu(), labels, 1).nanmean()) for row in values)
        return dict(zip(MEASURES, means, strict=True))

    baseline = figures(mean_image.expand_as(batch) for batch in compute.batches(originals))
    return {**figures(compute.batches(found)), "mean_image": Paired(**baseline)}


def pairs_of(outcomes: Mapping[str, PictureOutcome], judge: Judge, store: Store, compute: Compute) -> Pairs | None:
    recovered = {name: (o.originals, o.reconstructions) for name, o in outcomes.items() if o.originals is not None}
    if not recovered:
        return None
    # An attack with fewer inputs has the first ones of an attack with more.
    fewest = min((originals for originals, _ in recovered.values()), key=len)
    place_in_class = np.arange(len(fewest)) - np.searchsorted(fewest.labels, fewest.labels)
    shown = fewest.subset(place_in_class < GALLERY_WIDTH)
    pictures = {"Private input": shown} | {
        f"Rebuilt by {name}": found.subset(np.isin(originals.rows, shown.rows))
        for name, (originals, found) in recovered.items()
    }
    try:
        maps = ActivationMaps(judge, shown.read(np.arange(1), compute.device))
    except InputError as error:
        return Pairs(pictures, {}, str(error))

    def drawn(images: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
        labels = torch.from_numpy(images.labels).split(compute.rows_per_batch(images.size))
        for batch, classes in zip(compute.batches(images), labels, strict=True):
            yield to_pixels(maps.drawn_on(batch, classes.tolist())), classes

    overlays = {
        title: ImageSet.write(store.pixels(f"maps-{number}"), drawn(images))
        for number, (title, images) in enumerate(pictures.items())
    }
    return Pairs(pictures, overlays, None)
