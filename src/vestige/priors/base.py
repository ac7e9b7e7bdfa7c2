"""What every prior offers, and what a kind of prior is."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Artefact
from vestige.data.images import ImageSet
from vestige.ops.views import covering_side
from vestige.settings import settings

MOST_FITTING_STEPS = 5000


class Prior(Protocol):
    @property
    def activations(self) -> int:
        """About how many values one image takes on its way, which bounds a batch."""

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        """Random latent vectors, a row each."""

    def render(self, latent: Tensor) -> Tensor:
        """Images in about 0-1, at the prior's own size."""


class State(NamedTuple):
    """A generator stopped after `stage` of its blocks. Every tensor has a row per image."""

    stage: int
    latent: Tensor
    features: Tensor
    rgb: Tensor
    """What the earlier blocks have already added to the image."""

    @classmethod
    def of(cls, latent: Tensor) -> "State":
        nothing = latent.new_empty(len(latent), 0)
        return cls(0, latent, nothing, nothing)


class StagedPrior(Prior, Protocol):
    """A generator cut into stages. Finishing from any of them gives the uncut image."""

    @property
    def stages(self) -> int:
        """How often a state can be advanced."""

    def advance(self, state: State) -> State: ...

    def finish(self, state: State) -> Tensor:
        """The image that the remaining blocks make of a state."""


class PublicWork(Protocol):
    """The part of an adversary that a prior may use."""

    @property
    def public(self) -> ImageSet: ...
    @property
    def compute(self) -> Compute: ...
    @property
    def seed(self) -> Seed: ...
    def of_public(self, name: str, *inputs: object) -> Artefact: ...
    def shared(self, name: str, *inputs: object) -> Artefact: ...


@settings
class PriorKind:
    """Settings that make a prior of the public images."""

    key: ClassVar[str | None] = None
    """Their name within an attack's settings. With none, they stand among the attack's own."""
    has_unit_latents: ClassVar[bool] = True

    def fitted(self, work: PublicWork) -> StagedPrior:
        raise NotImplementedError

    def stages(self, size: tuple[int, int]) -> int:
        return 1

    def operations(self, size: tuple[int, int], channels: int) -> float:
        """To draw one image."""
        return 0.0


@settings
class GeneratorKind(PriorKind):
    """One that takes training. Later runs reuse it, and `vestige prior` saves it. Its network has a `shape`."""

    most_side: ClassVar[int]
    frozen: ClassVar[Any]
    """Takes the network and a `Compute`, and gives a `StagedPrior`."""

    steps: int
    batch: int
    largest_side: int
    fitting: NonNegativeFloat = 0.0
    """The steps of fitting to the public images that come first, for each adversarial step."""
    fitting_weight: NonNegativeFloat = 0.0
    """The weight that the fitting's loss keeps in the adversarial steps."""

    @property
    def fitting_steps(self) -> int:
        return min(round(self.fitting * self.steps), MOST_FITTING_STEPS)

    def train(self, public: ImageSet, artefact: Artefact, seed: Seed, compute: Compute) -> Any:
        raise NotImplementedError

    @staticmethod
    def untrained(shape: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def fitted(self, work: PublicWork) -> StagedPrior:
        artefact, seed = work.shared(str(self.key), self), work.seed.child(str(self.key))
        return self.frozen(self.train(work.public, artefact, seed, work.compute), work.compute)

    def stages(self, size: tuple[int, int]) -> int:
        return covering_side(size, self.largest_side).bit_length() - 3
