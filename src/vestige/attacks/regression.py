"""Regresses the model's answers about public images on a recogniser's features of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.attacks.budget import Budget
from vestige.attacks.cost import Scale, Work
from vestige.data.images import ImageSet, to_pixels
from vestige.ops.views import reframe
from vestige.settings import Access, Presets, settings
from vestige.training.classifier import may_mirror

VIEWS = (1.0, False), (0.72, True), (0.85, False), (1.0, True)
"""The share of each side that the model is shown, and whether it is mirrored."""
SHRINKAGE = 0.1


@dataclass(frozen=True, eq=False)
class Whitening:
    """Takes features to unit vectors, in a space where the public images vary equally in every direction."""

    mean: Tensor
    matrix: Tensor

    @classmethod
    def of(cls, public: Tensor) -> "Whitening":
        unit = F.normalize(public)
        _, values, axes = torch.linalg.svd(unit - unit.mean(0), full_matrices=False)
        variances = values.square()
        return cls(unit.mean(0), axes.T * (variances + SHRINKAGE * variances.mean() + 1e-20).rsqrt())

    def __call__(self, features: Tensor) -> Tensor:
        return F.normalize((F.normalize(features) - self.mean) @ self.matrix)


@settings
class Regression:
    """Attacks with the same settings here share their queries."""

    presets: ClassVar[Presets] = {"quick": {"public_images": 2500}, "paper": {"public_images": 50_000, "views": 4}}

    access: Literal["scores", "labels"] = "labels"
    """An audit gives it scores where it has them."""
    public_images: PositiveInt = 5000
    views: Annotated[int, Field(ge=1, le=len(VIEWS))] = 2
    ridge: PositiveFloat = 1.0
    """As a multiple of the mean variance."""
    apart: Annotated[float, Field(ge=0, le=0.5)] = 0.25
    """Plays down what the classes' templates share, which for faces is mostly age and sex."""

    def given(self, access: Access) -> Self:
        return replace(self, access="labels" if access == "labels" else "scores")

    def within(self, budget: Budget) -> Self:
        images = budget.labelled(self.public_images)
        return replace(self, public_images=images, views=min(self.views, budget.queries // images))

    def cost(self, scale: Scale) -> Iterator[Work]:
        images = min(self.public_images, scale.public_images)
        yield Work(images * self.views * (scale.served or scale.target), ("answers", images, self.views))
        yield Work(images * scale.recogniser, ("recogniser", images), needs_target=False)

    def responses(self, public: ImageSet, adversary: Adversary) -> Tensor:
        """Returns the response of each output to each image, standardised over the images."""
        return self.standardised(self.answers(public, adversary))

    def answers(self, public: ImageSet, adversary: Adversary) -> Tensor:
        """Returns the model's answers by view, image and output."""
        return torch.stack([adversary.ask(view) for view in self._views(public, adversary)])

    def standardised(self, answers: Tensor) -> Tensor:
        # The root of a probability weighs the images that resemble a class, and not how unlike it the rest are.
        responses = (answers if self.access == "labels" else (answers / 2).exp()).double().mean(0)
        # The mean of equal numbers may be off by a rounding error, which must not pass for a response.
        varies = responses.amax(0) > responses.amin(0)
        return (varies * (responses - responses.mean(0)) / responses.std(0).clamp_min(1e-30)).float()

    def fit(self, white: Tensor, responses: Tensor) -> Tensor:
        centred = white - white.mean(0)
        gram = centred.T @ centred
        gram.diagonal().add_(self.ridge * gram.diagonal().mean() + 1e-20)
        vectors = F.normalize(torch.linalg.solve(gram, centred.T @ responses).T)
        left, values, right = torch.linalg.svd(vectors, full_matrices=False)
        return vectors.any(1, keepdim=True) * F.normalize((left * values * (values**2 + 0.1) ** -self.apart) @ right)

    def _views(self, public: ImageSet, adversary: Adversary) -> Iterator[ImageSet]:
        yield public
        mirrors = may_mirror(adversary.public)
        for share, mirrored in VIEWS[1 : self.views]:
            scale = torch.tensor([[share, -share if mirrored and mirrors else share]])
            batches = (to_pixels(reframe(batch, scale, 0 * scale)) for batch in public.batches(50))
            file = adversary.store.pixels("view")
            yield ImageSet.write(file, ((batch, torch.zeros(len(batch), dtype=torch.long)) for batch in batches))
