"""An embedding model as it is deployed: with a template of each class, which an image is matched against."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.digests import identity_of
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.errors import InputError
from vestige.targets.adapters import WithoutMargin
from vestige.targets.classifier import Classifier, require_finite
from vestige.targets.outputs import OutputReader
from vestige.targets.penultimate import with_features
from vestige.targets.target import standardising_gain

MOST_ENROLLED = 50
"""Of each class."""


class Gallery(nn.Module):
    def __init__(self, model: Classifier, templates: Tensor) -> None:
        super().__init__()
        self.network, self.reader = model.network, model.reader
        # A network that was trained to name classes is deployed without its head.
        self.has_head = model.metadata.labels is not None or isinstance(model.network, WithoutMargin)
        self.templates = nn.Buffer(templates)
        self.training = False

    def embed(self, inputs: Tensor) -> Tensor:
        outputs, features = with_features(lambda each: self.reader.logits(self.network, each), inputs)
        return F.normalize(features if self.has_head else outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(self.embed(inputs), self.templates.float())


@torch.no_grad()
def with_gallery(model: Classifier, private: ImageSet, store: Store, compute: Compute) -> Classifier:
    """Each class is enrolled as the mean of its training images. The outputs are scaled cosines to those."""
    if model.reader.kind == "labels":
        raise InputError(f"{model.name} gives labels, not embeddings. Leave out --embeddings.")
    lacks_training = ~np.isin(private.labels, private.labels[~private.is_test])
    images = private.subset(~private.is_test | lacks_training).per_class(MOST_ENROLLED, Seed(0))
    embed = Gallery(model, torch.zeros(0)).embed

    def enrol() -> Tensor:
        model.ledger.queries += len(images)
        embeddings = torch.cat([embed(model.inputs_for(batch)).cpu() for batch in compute.batches(images)])
        require_finite(embeddings, model.name)
        labels = torch.from_numpy(images.labels)
        means = F.normalize(torch.zeros(int(labels.max()) + 1, embeddings.shape[1]).index_add_(0, labels, embeddings))
        return means * standardising_gain(embeddings @ means.T)

    templates = store.artefact("gallery", model.fingerprint, images.fingerprint).get(enrol)
    return replace(
        model,
        network=Gallery(model, templates.to(compute.device)),
        metadata=replace(model.metadata, labels=None, accuracy=None, test_accuracy=None),
        reader=OutputReader(width=len(templates)),
        outputs=len(templates),
        fingerprint=identity_of(model.fingerprint, "gallery", images.fingerprint),
    )
