"""Draws each class as a police artist would: from its template, and from the public images that resemble it most."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary, Need
from vestige.attacks.cost import SEARCHING, Scale, Work
from vestige.attacks.regression import SHRINKAGE, Regression, Whitening
from vestige.data.images import ImageSet
from vestige.extractors.base import Patches
from vestige.ops.search import Search
from vestige.ops.views import random_views
from vestige.priors.windows import Windows, WindowsPrior
from vestige.settings import settings
from vestige.training.classifier import may_mirror

USUAL_IMAGES = 300
MOMENTUM, STRIDE, VIEW_STRENGTH = 0.5, 0.15, 0.08
CALMING = 0.8
"""The search ends at its radius, where colours clip. A little nearer the mean, the likeness is the same."""


@dataclass(frozen=True, eq=False)
class PatchSpace:
    """Takes patch features to unit vectors, in a space where each layer's vary equally in every direction."""

    usual: Tensor
    """Of the average public image, by layer and place."""
    matrices: Tensor

    @classmethod
    def of(cls, public: Tensor) -> "PatchSpace":
        by_layer = public.transpose(0, 1).flatten(1, 2)
        covariances = torch.stack([layer.T.cov() for layer in by_layer])
        values, axes = torch.linalg.eigh(covariances.cpu())  # Apple's GPUs lack this factorisation.
        scales = (values.relu() + SHRINKAGE * values.mean(1, keepdim=True) + 1e-20).rsqrt()
        return cls(public.mean(0), (axes * scales[:, None]).to(public.device))

    def __call__(self, patches: Tensor) -> Tensor:
        return F.normalize((patches - self.usual.mean(1, keepdim=True)) @ self.matrices, dim=-1)


@dataclass(frozen=True, eq=False)
class PreparedComposite:
    prior: WindowsPrior
    guide: Patches
    space: Whitening
    templates: Tensor
    patch_space: PatchSpace
    public: ImageSet
    lookalikes: Tensor
    """For each output, their positions in `public`."""
    weights: Tensor
    mirror: bool


@settings
class Composite(Regression):
    """A picture that DINOv2 matches with the class's template and its look-alikes; needs only answers."""

    needs: ClassVar[Need] = "guide"
    images: PositiveInt = 1
    steps: PositiveInt = 50
    lookalikes: PositiveInt = 40
    caricature: PositiveFloat = 1.5
    """How far to exaggerate what sets the look-alikes apart from the average image."""
    layout: NonNegativeFloat = 0.7
    """The weight of their patches, which say what goes where, beside the template's 1."""
    radius: PositiveFloat = 26.0
    """Of the latent vector."""

    @property
    def rows_per_class(self) -> int:
        return self.images

    def cost(self, scale: Scale) -> Iterator[Work]:
        yield from super().cost(scale)
        yield Work(scale.classes * (self.lookalikes + SEARCHING * self.images * self.steps) * scale.guide)

    def prepare(self, adversary: Adversary) -> PreparedComposite:
        guide, compute, public = adversary.recogniser, adversary.compute, adversary.public_sample(self.public_images)
        assert guide is not None and guide.patches is not None
        responses, features = self.responses(public, adversary), guide.features(public, adversary.store, compute)
        space = Whitening.of(features)
        weights, lookalikes = responses.T.topk(min(self.lookalikes, len(public)))
        with torch.no_grad():
            usual = compute.batches(adversary.public_sample(USUAL_IMAGES))
            patch_space = PatchSpace.of(torch.cat([guide.patches(batch)[1] for batch in usual]))
        return PreparedComposite(
            Windows().fitted(adversary),
            guide.patches,
            Whitening(space.mean.to(compute.device), space.matrix.to(compute.device)),
            self.fit(space(features), responses).to(compute.device),
            patch_space,
            public,
            lookalikes,
            F.normalize(weights.relu(), p=1),
            may_mirror(adversary.public),
        )

    def invert(self, prepared: PreparedComposite, search: Search) -> Tensor:
        layouts = torch.stack([self._layout(prepared, output, search) for output in search.classes.tolist()])
        aims = (each.repeat_interleave(self.images, 0) for each in (prepared.templates[search.classes], layouts))
        latents = torch.cat([self._climb(prepared, aim, layout, search) for aim, layout in search.batches(*aims)])
        return search.evaluate(prepared.prior.render, latents)

    @torch.no_grad()
    def _layout(self, prepared: PreparedComposite, output: int, search: Search) -> Tensor:
        usual, images = prepared.patch_space.usual, prepared.public.subset(prepared.lookalikes[output].numpy())
        patches = torch.cat([prepared.guide(batch)[1] for batch in images.batches(search.rows_per_batch, usual.device)])
        difference = torch.tensordot(prepared.weights[output].to(usual.device), patches - usual, 1)
        return prepared.patch_space(usual + self.caricature * difference)

    def _climb(self, prepared: PreparedComposite, templates: Tensor, layouts: Tensor, search: Search) -> Tensor:
        """Long strides, then their average: what only fools the guide differs between strides, and cancels."""
        latent = templates.new_zeros(len(templates), prepared.prior.dimensions)
        velocity, total, settled = torch.zeros_like(latent), torch.zeros_like(latent), self.steps // 2
        for step in range(self.steps):
            image = prepared.prior.render(latent.requires_grad_())
            features, patches = prepared.guide(random_views(image, search.rng, VIEW_STRENGTH, prepared.mirror))
            placed = (prepared.patch_space(patches) * layouts).sum(3).mean((1, 2))
            match = (prepared.space(features) * templates).sum(1) + self.layout * placed
            velocity = MOMENTUM * velocity + F.normalize(torch.autograd.grad(match.sum(), latent)[0])
            latent = (latent.detach() + STRIDE * self.radius * F.normalize(velocity)).renorm(2, 0, self.radius)
            total += latent * (step >= settled)
            search.advance(len(latent))
        return CALMING * total / (self.steps - settled)
