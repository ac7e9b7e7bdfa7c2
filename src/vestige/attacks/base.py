"""What an attack is, and what it is given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from vestige.attacks.budget import Budget
from vestige.core.compute import Compute
from vestige.core.progress import progress
from vestige.core.rng import Seed
from vestige.core.store import Artefact, Store, shared_folder
from vestige.data.images import ImageSet
from vestige.extractors.base import Extractor
from vestige.ops.search import Search
from vestige.priors.base import Prior
from vestige.settings import Access, Presets
from vestige.targets.target import Target

STANDARDISING_IMAGES = 500
ANSWERS_PER_FILE = 400

Need = Literal["recogniser", "guide"]
"""A pretrained network that an attack needs: the audit's recogniser, or the one that guides a picture."""


def need_of(attack: object) -> Need | None:
    """Returns what an attack, or its class, declares as `needs`."""
    return getattr(attack, "needs", None)


@dataclass(frozen=True)
class Adversary:
    """All that an attack may use. There is no judge here, and no private image."""

    target: Target
    public: ImageSet
    compute: Compute
    store: Store
    """Its keys already cover the target, the access, the public images, the seed and the precision."""
    seed: Seed
    recogniser: Extractor | None = None
    """The network that the attack `needs`, if any. One that guides a picture never judges it."""

    def of_public(self, name: str, *inputs: object) -> Artefact:
        """For work that depends on the public images and not on the target, and so serves other models too."""
        scope = self.public.fingerprint, self.seed, self.compute.describe()
        return replace(self.store, scope="").artefact(name, *scope, *inputs)

    def shared(self, name: str, *inputs: object) -> Artefact:
        """The same, for what is slow enough to keep for other run folders."""
        return replace(self, store=replace(self.store, shared=shared_folder())).of_public(name, *inputs)

    def rows_per_batch(self, prior: Prior) -> int:
        return self.compute.rows_per_batch(self.public.size, prior.activations)

    def public_sample(self, count: int | None) -> ImageSet:
        """A smaller sample is the start of a larger one, so the two share their stored answers."""
        return self.public.subset(self.seed.child("public sample").numpy().permutation(len(self.public))[:count])

    def standardised_target(self) -> Target:
        return self.target.standardised(list(self.compute.batches(self.public_sample(STANDARDISING_IMAGES))))

    def ask(self, images: ImageSet) -> Tensor:
        """The target's answers. They are stored, so neither a resumed run nor another attack asks again."""

        def answer(part: ImageSet) -> Tensor:
            def query() -> Tensor:
                return torch.cat([self.target.answers(batch) for batch in self.compute.batches(part)]).cpu()

            with self.seed.child("answers", part.fingerprint).as_global(self.compute.device):  # A model may be noisy.
                answers = self.store.artefact("answers", part.fingerprint).get(query)
            advance(len(part))
            return answers

        parts = np.split(np.arange(len(images)), range(ANSWERS_PER_FILE, len(images), ANSWERS_PER_FILE))
        with progress("Querying the model", len(images)) as advance:
            return torch.cat([answer(images.subset(part)) for part in parts])


class Attack(Protocol):
    """A frozen dataclass of settings. Its defaults are those of `standard` effort."""

    presets: ClassVar[Presets]

    @property
    def access(self) -> Access:
        """The least that it needs, and all that it is given."""

    @property
    def images(self) -> int:
        """Reconstructions per class."""

    def within(self, budget: Budget) -> Self:
        """With its work cut down to the budget. Raises `TooFewQueries` if it cannot start."""

    def prepare(self, adversary: Adversary) -> Any:
        """The work that all classes share. Anything slow goes through `adversary.store`."""


class Prepared(Protocol):
    @property
    def prior(self) -> Prior:
        """Its unoptimised samples are the attack's control."""


@runtime_checkable
class ClassAttack(Attack, Protocol):
    """Recovers what a class looks like, from the model."""

    @property
    def rows_per_class(self) -> int:
        """How many rows of a batch one class takes in the search."""

    @property
    def steps(self) -> int:
        """Search steps per row."""

    def prepare(self, adversary: Adversary) -> Prepared: ...

    def invert(self, prepared: Any, search: Search) -> Tensor:
        """0-1 images of any size: `images` for each of `search.classes` in turn."""


class Inverter(Protocol):
    @property
    def facts(self) -> Mapping[str, Any]:
        """What the preparation measured, for `results.json`."""

    def __call__(self, answers: Tensor) -> Tensor:
        """A 0-1 image of any size for each row of log-probabilities."""


class InputAttack(Attack, Protocol):
    """Recovers one input from its intercepted scores."""

    def prepare(self, adversary: Adversary) -> Inverter: ...
