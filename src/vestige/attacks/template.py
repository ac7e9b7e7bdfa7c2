"""Recovers each class's direction in a recogniser's space."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from vestige.attacks.base import Adversary, Need
from vestige.attacks.regression import Regression, Whitening
from vestige.settings import settings

RESAMPLES = 16


@dataclass(frozen=True, eq=False)
class Templates:
    space: Whitening
    vectors: Tensor
    """A unit row for each of the model's outputs; zeros for one whose answers never vary."""
    resampled: Tensor
    """The same from resamples of the public images, which show how far another seed would move them."""
    control: Tensor
    """The same, from shuffled answers."""


@settings
class Template(Regression):
    """A direction per class in a recogniser's space, to search a crowd with; no picture."""

    needs: ClassVar[Need] = "recogniser"
    images: ClassVar[int] = 0

    def prepare(self, adversary: Adversary) -> Templates:
        assert adversary.recogniser is not None
        public = adversary.public_sample(self.public_images)
        responses = self.responses(public, adversary)
        features = adversary.recogniser.features(public, adversary.store, adversary.compute)
        space = Whitening.of(features)
        white = space(features)
        rng = adversary.seed.child("resamples").generator()
        resamples = torch.randint(len(public), (RESAMPLES, len(public)), generator=rng)
        resampled = torch.stack([self.fit(white[rows], responses[rows]) for rows in resamples])
        shuffled = responses[torch.randperm(len(public), generator=adversary.seed.child("control").generator())]
        return Templates(space, self.fit(white, responses), resampled, self.fit(white, shuffled))
