"""Builds the verifier of `outputs.verify` from an audit's data."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.defences.verifier import Recogniser, RecogniserInput, Verifier, Window
from vestige.errors import InputError
from vestige.extractors.loading import load_extractor
from vestige.inputs.loading import Inputs
from vestige.inputs.recogniser import RecogniserSettings, find_recogniser, separation
from vestige.options import AuditArguments
from vestige.settings import configure_owner
from vestige.targets.model import Metadata
from vestige.targets.task import OneClass

FEWEST_PUBLIC_IMAGES = 1000
WITHHELD_SHARE = 0.2
MOST_WITHHELD = 2000
WHITENING_IMAGES = 1500
MOST_ENROLLED = 50
"""Of each class."""
FRAMING_IMAGES = 120
SHIFT = 0.03
MOST_STEPS = 5
LEAST_GAIN = 0.03
"""In d′."""


def why_no_verifier(inputs: Inputs, options: AuditArguments) -> str | None:
    """Returns what a verifier would need, if it cannot be built."""
    classifier = inputs.targets[0].classifier
    if classifier.task != OneClass():
        return "a model with one class to an image"
    if classifier.outputs != len(inputs.classes.names):
        return "private images of every class of the model"
    if options.recogniser in (None, "none"):
        return "a --recogniser that is made for these images, such as a face recogniser"
    if len(np.unique(inputs.public.digests)) < FEWEST_PUBLIC_IMAGES:
        return f"the class threat, with {FEWEST_PUBLIC_IMAGES:,} public images or more"
    return None


def enrol_verifier(inputs: Inputs, options: AuditArguments, store: Store, compute: Compute) -> Verifier:
    """Enrols the training images alone, so that the test images measure what the verifier costs."""
    lack = why_no_verifier(inputs, options)
    if lack is not None:
        raise InputError(f"outputs.verify needs {lack}.")
    model = inputs.targets[0]
    split = model.classifier.metadata.split
    private = inputs.private if split is None else split.marked_in(inputs.private)
    training = private.subset(~private.is_test).per_class(MOST_ENROLLED, Seed(0))
    if len(np.unique(training.labels)) < len(model.outputs):
        raise InputError("outputs.verify needs a training image of every class, and some have only test images.")
    public = inputs.public.subset(np.sort(np.unique(inputs.public.digests, return_index=True)[1]))
    withheld = public.sample(min(round(WITHHELD_SHARE * len(public)), MOST_WITHHELD), Seed(0).child("verifier"))
    others = public.subset(~np.isin(public.digests, withheld.digests)).sample(WHITENING_IMAGES, Seed(0))

    recogniser = _fitted_recogniser(training, inputs.probe, options, store, compute)
    return Verifier.enrol(
        recogniser,
        private=recogniser.extractor.features(training, store, compute),
        outputs=torch.tensor(model.outputs)[training.labels],
        public=recogniser.extractor.features(others, store, compute),
        strangers=recogniser.extractor.features(withheld, store, compute),
        withheld=withheld.digests,
    )


def _fitted_recogniser(
    training: ImageSet, probe: Tensor, options: AuditArguments, store: Store, compute: Compute
) -> Recogniser:
    """Loads the recogniser in fp32, as a server runs it, and finds how it is best fed."""
    settings = configure_owner(RecogniserSettings, "recogniser", options.effort, options.settings)
    facts = find_recogniser(options.recogniser, settings, training, probe, options.trust, store, compute).facts
    weights = settings.weights and settings.weights.path
    flags = Metadata(settings.size, None, facts.mean, facts.std)
    whole = load_extractor(options.recogniser, probe, settings.features, weights, flags, options.trust)
    classes = Seed(0).numpy().permutation(np.unique(training.labels))[: FRAMING_IMAGES // 4]
    images = training.subset(np.isin(training.labels, classes)).per_class(FRAMING_IMAGES // len(classes), Seed(0))

    @cache
    def merit(window: Window) -> float:
        features = window.applied_to(whole).features(images, store, compute)
        return separation(features, torch.from_numpy(images.labels))

    window = best_window(Window(facts.crop), merit)
    feeding = RecogniserInput(settings.size, facts.mean, facts.std, settings.features, window)
    return Recogniser(window.applied_to(whole), options.recogniser, weights, feeding)


def best_window(window: Window, merit: Callable[[Window], float]) -> Window:
    """Moves the window while that clearly helps. A face recogniser loses much if the eyes are a little out of place."""
    for side, step in (("down", SHIFT), ("scale", 2 * SHIFT), ("right", SHIFT)):
        for change in (-step * window.scale, step * window.scale):
            for _ in range(MOST_STEPS):
                moved = replace(window, **{side: round(getattr(window, side) + change, 4)})
                if merit(moved) < merit(window) + LEAST_GAIN:
                    break
                window = moved
    return window
