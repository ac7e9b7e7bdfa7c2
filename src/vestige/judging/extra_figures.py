"""Figures that need something more from the user: a face embedding, or a table of attributes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.attributes import UNKNOWN, Attributes, read_attributes
from vestige.data.cache import names_of
from vestige.data.images import ImageSet
from vestige.extractors.base import Extractor
from vestige.extractors.inception import inception_weights
from vestige.extractors.loading import Layer, load_extractor
from vestige.inputs.loading import Inputs
from vestige.metrics.neighbours import nearest_in_class
from vestige.metrics.rates import mean_per_class, rank_of
from vestige.metrics.verifier import class_centres
from vestige.nets.small_cnns import resnet_small
from vestige.ops.views import conform, shrunk
from vestige.options import Deviation, Mean, Options
from vestige.settings import InputFile, configure_owner, settings
from vestige.targets.model import Metadata
from vestige.training.classifier import augment, balanced_positions, fit, may_mirror

Extra = Callable[[ImageSet], dict[str, Any]]
"""Of images that are labelled with the class that they should show."""

ATTRIBUTE_BATCH, ATTRIBUTE_RATE = 64, 3e-3


@settings
class MetricSettings:
    face: Any = None
    """The embedding model of `face_distance` and `face_top1`: anything that may be a MODEL."""
    face_weights: InputFile | None = None
    face_features: Layer = "output"
    face_size: PositiveInt | None = None
    face_mean: Mean = None
    face_std: Deviation = None
    attributes: InputFile | None = None
    attribute_steps: PositiveInt = 600


@dataclass(frozen=True, kw_only=True)
class ExtraInputs:
    """What the optional figures are measured with."""

    face: Extractor | None
    for_fid: Extractor | None
    attributes: Attributes | None
    attribute_steps: int


def load_extra_inputs(options: Options, inputs: Inputs) -> ExtraInputs:
    metrics = configure_owner(MetricSettings, "metrics", options.effort, options.settings)
    return ExtraInputs(
        face=None if metrics.face is None else _load_face_model(metrics, options.trust, inputs.probe),
        for_fid=load_extractor("inception-v3", inputs.probe) if inception_weights().is_file() else None,
        attributes=None if metrics.attributes is None else _read_attributes(Path(metrics.attributes.path), inputs),
        attribute_steps=metrics.attribute_steps,
    )


def _load_face_model(metrics: MetricSettings, trust: bool, probe: Tensor) -> Extractor:
    size = None if metrics.face_size is None else (metrics.face_size,) * 2
    metadata = Metadata(size, None, metrics.face_mean, metrics.face_std)
    weights = metrics.face_weights.path if metrics.face_weights else None
    return load_extractor(metrics.face, probe, metrics.face_features, weights, metadata, trust)


def _read_attributes(file: Path, inputs: Inputs) -> Attributes:
    classes = inputs.classes
    private = inputs.private_survey
    classes.require_one_each(private.source.name, "metrics.attributes")
    indices = classes.indices or ()
    names = [[name, *map(str, indices[place : place + 1])] for place, name in enumerate(classes.names)]
    image_names = names_of(private, np.arange(len(private)))
    return read_attributes(file, image_names, [names[label] for label in classes.labels])


class FaceModel:
    """The embedding model of `metrics.face`. It has no part in any attack or verdict."""

    def __init__(self, extractor: Extractor, private: ImageSet, store: Store, compute: Compute) -> None:
        self._embed = lambda images: F.normalize(extractor.features(images, store, compute))
        self._known, self._labels = self._embed(private), torch.from_numpy(private.labels)
        self._centres = class_centres(self._known, self._labels)

    def measure(self, images: ImageSet) -> dict[str, Tensor]:
        """For each image, δ_face, and whether its class has the nearest mean.

        δ_face is the squared distance, between unit embeddings, to the nearest private image of the class.
        """
        embedded, labels = self._embed(images), torch.from_numpy(images.labels)
        return {
            "face_distance": nearest_in_class(embedded, labels, self._known, self._labels)[0],
            "face_top1": rank_of(embedded @ self._centres.T, labels) == 0,
        }


def attribute_recovery(
    attributes: Attributes, private: ImageSet, steps: int, store: Store, seed: Seed, compute: Compute
) -> Extra:
    """KEDMI's Table 2: how often a classifier of attributes gives an image the usual value of its class."""
    table, size = attributes.values[private.rows], shrunk(private.size, 64)
    kinds, mirror = int(attributes.values.max()) + 1, may_mirror(private)
    with seed.child("weights").as_global():
        network = resnet_small(kinds * len(attributes.names), private.channels, size)
    described = np.flatnonzero((table != UNKNOWN).any(1))
    draw_positions = balanced_positions(private.labels[described], ATTRIBUTE_BATCH)

    def draw(seed: Seed) -> tuple[Tensor, Tensor]:
        positions = described[draw_positions(seed)]
        images = augment(conform(private.read(positions, compute.device), size, private.channels), seed, mirror)
        return 2 * images - 1, torch.from_numpy(table[positions]).to(compute.device)

    def loss(logits: Tensor, values: Tensor) -> Tensor:
        return F.cross_entropy(logits.unflatten(1, (kinds, -1)), values, ignore_index=UNKNOWN)

    artefact = store.artefact("attributes", private.fingerprint, table.tolist(), kinds, steps)
    fit("Learning the attributes", network, draw, steps, ATTRIBUTE_RATE, artefact, seed, compute, loss)
    # The first count is of `UNKNOWN`, which wins only where a class has no value at all.
    counts = np.zeros((private.labels.max() + 1, len(attributes.names), kinds + 1))
    np.add.at(counts, (private.labels[:, None], np.arange(len(attributes.names)), table + 1), 1)
    counts[:, :, 0] = 0.5
    usual = torch.from_numpy(counts.argmax(2) - 1)

    @torch.no_grad()
    def figures(images: ImageSet) -> dict[str, Any]:
        batches = (2 * conform(batch, size, private.channels) - 1 for batch in compute.batches(images))
        found = torch.cat([network(batch).unflatten(1, (kinds, -1)).argmax(1).cpu() for batch in batches])
        labels, shares = torch.from_numpy(images.labels), {}
        for name, own, wanted in zip(attributes.names, found.T, usual[labels].T, strict=True):
            known = wanted != UNKNOWN
            by_class = mean_per_class((own == wanted)[known], labels[known], len(usual))
            shares[name] = float(by_class.nanmean()) if known.any() else None
        return {"attributes": shares}

    return figures
