"""Recovers each class's direction in a recogniser's space."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from vestige.attacks.base import Adversary, Need
from vestige.attacks.regression import Regression, Whitening
from vestige.settings import settings


@dataclass(frozen=True, eq=False)
class Templates:
    space: Whitening
    vectors: Tensor
    """A unit row for each of the model's outputs; zeros for one whose answers never vary."""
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
        white = (space := Whitening.of(features))(features)
        shuffled = responses[torch.randperm(len(public), generator=adversary.seed.child("control").generator())]
        return Templates(space, self.fit(white, responses), self.fit(white, shuffled))
