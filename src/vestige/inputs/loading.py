"""Loads everything that an audit is given."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.cache import decode_all
from vestige.data.classes import Classes, classes_of
from vestige.data.images import ImageSet
from vestige.data.opening import open_source
from vestige.data.survey import Survey, sample_shapes, survey
from vestige.errors import InputError, Problems, some_of
from vestige.inputs.accuracy import Predictions, predict
from vestige.options import AuditArguments
from vestige.settings import listed
from vestige.targets.classifier import Classifier, build_classifier, build_helper
from vestige.targets.gallery import with_gallery
from vestige.targets.loading import load_model
from vestige.targets.model import Metadata, Model
from vestige.targets.task import MultiLabel, OneClass

FEWEST_PUBLIC_IMAGES = 20
PROBE_IMAGES = 12
EMBEDDING_WIDTH = 16
"""Of several outputs, a narrower one is not the embedding."""


@dataclass(frozen=True)
class CheckedModel:
    """A model, with its answers on a sample of the private images."""

    classifier: Classifier
    outputs: tuple[int, ...]
    """Its output for each private class."""
    predictions: Predictions


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """The models and the decoded images of an audit."""

    targets: list[CheckedModel]
    judge: CheckedModel | None
    private: ImageSet
    """Labelled by position in `classes.names`. An image with several labels is there once for each."""
    every_private: ImageSet
    """Each once, in its source's order, with or without a label."""
    public: ImageSet
    """Empty, and without a survey, unless a threat needs them."""
    private_survey: Survey
    public_survey: Survey | None
    classes: Classes
    audited: list[int]
    probe: Tensor


def load_inputs(options: AuditArguments, store: Store, compute: Compute, with_public: bool = False) -> Inputs:
    """Loads the models and decodes the images. Raises `InputError` with every fault that it can find at once."""
    flags = Metadata(options.size, options.channels, options.mean, options.std)
    flags = replace(flags, is_bgr=options.bgr or None, resize=options.resize, may_lack_head=options.embeddings or None)
    problems = Problems()
    models = []
    for model, weights in paired_with_weights(options.model, options.weights):
        with problems.gather():
            models.append(load_model(model, weights, flags, options.trust))
    with problems.gather():
        judge_model = None if options.judge is None else load_model(options.judge, trust=options.trust)
    with problems.gather():
        private_survey = survey(open_source(options.private, "private", labelled=True))
        classes = classes_of(private_survey)
        audited = chosen_classes(classes.names, classes.indices, options.classes, private_survey.source.name)
    with problems.gather():
        public_survey = _public(options.public) if with_public else None
    problems.raise_if_any()

    if private_survey.source.normalisation is not None:
        mean, std = private_survey.source.normalisation
        usual = Metadata(mean=mean, std=std)
        models = [replace(each, metadata=usual.overridden_by(each.metadata)) for each in models]
    shapes = cache(lambda: sample_shapes(private_survey))
    geometries = [model.metadata.geometry(shapes) for model in models]
    geometry = max(geometries, key=lambda each: (each.channels, each.size[0] * each.size[1]))
    with problems.gather():
        every_private = decode_all(private_survey, geometry, store, "Reading the private images")
        private = every_private.subset(classes.rows).with_labels(classes.labels).in_canonical_order()
    with problems.gather():
        decoded = decode_all(public_survey, geometry, store, "Reading the public images") if public_survey else None
    problems.raise_if_any()

    sample = private.sample(PROBE_IMAGES, Seed(0))
    probe = sample.read(np.arange(len(sample)), compute.device)
    targets: list[CheckedModel] = []
    for model, own_geometry in zip(models, geometries, strict=True):
        with problems.gather():
            # One query shows an image to all the models, so the first one counts for all.
            ledger = Ledger() if targets else store.ledger
            if options.embeddings:
                classes.require_one_each(private_survey.source.name, "--embeddings")
                built = build_classifier(model, own_geometry, probe, EMBEDDING_WIDTH, ledger)
                gallery = with_gallery(built, private, store, compute)
                targets.append(_checked(gallery, tuple(range(len(classes.names))), private, store, compute))
            else:
                task = MultiLabel() if classes.is_multi_label else OneClass()
                built = build_classifier(model, own_geometry, probe, _fewest(model, classes), ledger, task)
                targets.append(_matched(built, classes, private, store, compute))
    judge = None
    if judge_model is not None:
        with problems.gather():
            built = build_helper(judge_model, probe, _fewest(judge_model, classes))
            judge = _matched(built, classes, private, store, compute)
    problems.raise_if_any()
    return Inputs(
        targets=targets,
        judge=judge,
        private=private,
        every_private=every_private,
        public=private.subset(np.arange(0)) if decoded is None else decoded.in_canonical_order(),
        private_survey=private_survey,
        public_survey=public_survey,
        classes=classes,
        audited=audited,
        probe=probe,
    )


def paired_with_weights(models: Sequence[Any], files: Sequence[Any]) -> list[tuple[Any, Any]]:
    if not models:
        raise InputError("Give a model.")
    if len(models) > 1 and len(files) not in (0, len(models)):
        raise InputError(f"There are {len(models)} models and {len(files)} --weights. Give one for each.")
    return [(models[i % len(models)], file) for i, file in enumerate(files or [None] * len(models))]


def _fewest(model: Model, classes: Classes) -> int:
    """Returns the fewest outputs that have room for the classes."""
    return classes.indices[-1] + 1 if classes.indices and not model.metadata.labels else len(classes.names)


def _matched(
    classifier: Classifier, classes: Classes, private: ImageSet, store: Store, compute: Compute
) -> CheckedModel:
    """Numbered classes may have been sorted as text in training. The order that the model agrees with is taken."""
    orders = [classes.outputs_of(classifier.metadata.labels, classifier.outputs, classifier.name)]
    if classes.outputs_as_text and not classifier.metadata.labels and len(classes.names) == classifier.outputs:
        orders.append(classes.outputs_as_text)
    each = (_checked(classifier, order, private, store, compute) for order in orders)
    return max(each, key=lambda checked: checked.predictions.accuracy() or 0.0)


def _checked(
    model: Classifier, order: tuple[int, ...], private: ImageSet, store: Store, compute: Compute
) -> CheckedModel:
    with Seed(0).as_global(compute.device):
        return CheckedModel(model, order, predict(model, private, order, store, compute))


def _public(data: Any) -> Survey:
    if data is None:
        raise InputError("Give --public: images that an outsider has. --threat membership alone needs none.")
    return require_public_images(survey(open_source(data, "public", labelled=False)))


def require_public_images(public: Survey) -> Survey:
    if len(public) < FEWEST_PUBLIC_IMAGES:
        raise InputError(
            f"{public.source.name} has {len(public)} images. Give {FEWEST_PUBLIC_IMAGES} or more; thousands are better."
        )
    return public


def chosen_classes(
    names: Sequence[str], indices: Sequence[int] | None, wanted: Sequence[str] | None, source: str
) -> list[int]:
    """Returns the positions of the classes that `--classes` gives by name, or by one of the `indices`."""
    if wanted is None:
        return list(range(len(names)))
    wanted = [unicodedata.normalize("NFC", name) for name in wanted]
    # The command line splits a name that holds a comma.
    for name in (name for name in names if "," in name):
        parts = listed(name)
        for start in [i for i in range(len(wanted)) if wanted[i : i + len(parts)] == parts][:1]:
            wanted[start : start + len(parts)] = [name]
    position = {str(index): place for place, index in enumerate(indices or ())}
    position |= {name: place for place, name in enumerate(names)}
    unknown = [name for name in wanted if name not in position]
    if unknown:
        raise InputError(f"--classes: {source} has no class {some_of(unknown)}. It has {some_of(names)}.")
    return sorted({position[name] for name in wanted})
