"""Builds the verifier of `outputs.verify` from an audit's data."""

from dataclasses import replace

import numpy as np
import torch

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.defences.verifier import Recogniser, RecogniserInput, Verifier
from vestige.errors import InputError
from vestige.inputs.loading import Inputs
from vestige.judging.recogniser import RecogniserSettings, find_recogniser
from vestige.options import AuditArguments
from vestige.settings import configure_owner
from vestige.targets.task import OneClass

FEWEST_PUBLIC_IMAGES = 1000
WITHHELD_SHARE = 0.2
MOST_WITHHELD = 2000
WHITENING_IMAGES = 1500
MOST_ENROLLED = 50
"""Of each class."""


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

    # The server may have no bf16, and must give the same answers.
    compute = replace(compute, dtype=torch.float32)
    settings = configure_owner(RecogniserSettings, "recogniser", options.effort, options.settings)
    found = find_recogniser(options.recogniser, settings, training, inputs.probe, options.trust, store, compute)
    feeding = RecogniserInput(settings.size, found.facts.mean, found.facts.std, settings.features, found.facts.crop)
    recogniser = Recogniser(found.extractor, options.recogniser, settings.weights and settings.weights.path, feeding)
    return Verifier.enrol(
        recogniser,
        private=found.extractor.features(training, store, compute),
        outputs=torch.tensor(model.outputs)[training.labels],
        public=found.extractor.features(others, store, compute),
        strangers=found.extractor.features(withheld, store, compute),
        withheld=withheld.digests,
    )
