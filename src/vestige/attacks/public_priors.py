"""The settings of attacks that search a prior of any kind."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, Field, PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.attacks.cost import (
    Scale,
    Work,
    searching,
)
from vestige.core.compute import Compute
from vestige.core.store import shared_folder
from vestige.data.images import ImageSet, to_pixels
from vestige.priors.adapters import Framed, Standardised
from vestige.priors.base import GeneratorKind, Prior, PriorKind, StagedPrior
from vestige.priors.catalogue import PRIORS
from vestige.priors.files import load_prior, require_prior
from vestige.settings import PriorFile, settings

PAPER_GAN = {
    "gan.steps": 56_250,  # 120 epochs of 30,000 images
    "gan.critic_steps": 5,
    "gan.batch": 64,
    "gan.rate": 2e-4,
    "gan.discriminator_gain": 1.0,
    "gan.fitting": 0.0,
    "gan.latent": 100,
    "gan.width": 64,
    "gan.kernel": 5,
    "gan.largest_side": 256,
}
QUICK_GAN = {"gan.steps": 200, "gan.largest_side": 32}
PAPER_STYLEGAN = {
    "stylegan2.steps": 160_000,  # 5 million images
    "stylegan2.batch": 32,
    "stylegan2.width": 64,
    "stylegan2.most_width": 512,
    "stylegan2.latent": 512,
    "stylegan2.mapping_layers": 2,
    "stylegan2.fitting": 0.0,
    "stylegan2.largest_side": 256,
}
QUICK_STYLEGAN = {"stylegan2.steps": 150, "stylegan2.largest_side": 32}


def _known(name: str) -> str:
    if name not in PRIORS:
        raise ValueError(f"Input should be one of {', '.join(PRIORS)}")
    return name


PriorName = Annotated[str, AfterValidator(_known)]
_NESTED = {kind.key: kind for kind in PRIORS.values() if kind.key}
_EachKind: Any = settings(
    type("_EachKind", (), {"__annotations__": _NESTED} | {key: Field(default_factory=_NESTED[key]) for key in _NESTED})
)


@settings
class OnAnyPrior(_EachKind):
    """It has the settings of each kind, under that kind's key."""

    prior: PriorName = "pca"
    prior_file: PriorFile | None = None
    """What `--prior` names. It takes the place of `prior`."""
    crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of each side of the prior's images that the model sees."""
    components: PositiveInt = 200

    @property
    def kind(self) -> PriorKind:
        kind = PRIORS[self.prior]
        shared = {field.name: getattr(self, field.name) for field in fields(kind) if hasattr(self, field.name)}
        return getattr(self, kind.key) if kind.key else kind(**shared)

    def check(self, scale: Scale) -> None:
        if self.prior_file is not None:
            require_prior(self.prior_file)
        elif isinstance(self.kind, GeneratorKind):
            shared_folder()

    def cost(self, scale: Scale) -> Iterator[Work]:
        return searching(self, scale, self.kind)

    def stages_of_prior(self, size: tuple[int, int]) -> int:
        """Known before any training."""
        if self.prior_file is None:
            return self.kind.stages(size)
        return load_prior(Path(self.prior_file.path), Compute(torch.device("cpu"))).stages

    def prior_of(self, adversary: Adversary) -> StagedPrior:
        file = self.prior_file
        prior = self.kind.fitted(adversary) if file is None else load_prior(Path(file.path), adversary.compute)
        return Framed(prior, self.crop, adversary.public.size, adversary.public.channels)


@settings
class LatentSearch(OnAnyPrior):
    """The settings that the searches without gradients share."""

    images: PositiveInt = 5
    pool: PositiveInt = 4000
    """Random samples of the prior, shown to the model once, from which every class starts."""

    def unit_prior_of(self, adversary: Adversary) -> Prior:
        prior = self.prior_of(adversary)
        if self.prior_file is None and self.kind.has_unit_latents:
            return prior
        return Standardised.of(prior, adversary.seed.child("moments").generator(adversary.compute.device))

    @torch.no_grad()
    def answered_pool(self, prior: Prior, adversary: Adversary) -> tuple[Tensor, Tensor]:
        """The pool's latent vectors, and the target's answers to them."""
        compute = adversary.compute
        z = prior.sample(self.pool, adversary.seed.child("pool").generator(compute.device))
        parts = z.split(adversary.rows_per_batch(prior))
        batches = ((to_pixels(prior.render(part)), torch.zeros(len(part), dtype=torch.long)) for part in parts)
        return z, adversary.ask(ImageSet.write(adversary.store.pixels("pool"), batches)).to(compute.device)
