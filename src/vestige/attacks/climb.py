"""Attacks a model that answers only what a verifier confirms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.attacks.budget import Budget
from vestige.attacks.cost import Scale, Work
from vestige.attacks.regression import Whitening
from vestige.attacks.template import RESAMPLES, Template, Templates, query_counts
from vestige.core.progress import progress
from vestige.data.images import ImageSet, to_pixels
from vestige.settings import Presets, settings
from vestige.targets.task import UNKNOWN

ROUND = 50
"""The queries between two updates of what is known."""
PUBLIC_SHARE = 0.5
"""The share of the queries that goes to public images as they are."""
NEIGHBOURS = 3
PARTNERS = 50
STRIDES = 0.2, 0.6
"""The share of a partner that is blended into an accepted image."""
MOST_ACCEPTED = 24
"""A class with so many accepted images gets no more queries."""


@dataclass
class _Accepted:
    """The images that the model has accepted for one class."""

    pixels: list[Tensor] = field(default_factory=list)
    features: list[Tensor] = field(default_factory=list)
    queries: list[int] = field(default_factory=list)
    """How many queries had been made when each was found."""


@dataclass
class _Climber:
    """Makes the queries, and keeps what was accepted."""

    adversary: Adversary
    public: ImageSet
    white: Tensor
    embed: Callable[[Tensor], Tensor]
    rng: np.random.Generator
    accepted: dict[int, _Accepted] = field(default_factory=dict)
    asked: int = 0

    def ask(self, images: Tensor) -> None:
        pixels = to_pixels(images)
        for batch in pixels.split(self.adversary.compute.rows_per_batch(self.public.size)):
            labels = self.adversary.target.labels(batch.to(self.adversary.compute.device) / 255).tolist()
            for image, label in zip(batch, labels, strict=True):
                self.asked += 1
                if label != UNKNOWN:
                    self._keep(image, self.accepted.setdefault(label, _Accepted()))

    def next_image(self) -> Tensor:
        """Climbs half of the time, while some class has an accepted image and could use more."""
        unfinished = [each for each in self.accepted.values() if len(each.pixels) < MOST_ACCEPTED]
        if unfinished and self.rng.random() < 0.5:
            return self._step_from(unfinished[self.rng.integers(len(unfinished))])
        return self._blend()

    def _blend(self) -> Tensor:
        """Averages a public image with some that resemble it, which gives a person whom the public data lacks."""
        nearest = self._nearest(self.white[self.rng.integers(len(self.public))], 1 + NEIGHBOURS)
        return self.public.read(nearest[: self.rng.integers(2, 2 + NEIGHBOURS)]).mean(0)

    def _step_from(self, accepted: _Accepted) -> Tensor:
        """Moves an accepted image towards a public one that resembles the class. It stays only if it is accepted."""
        start = accepted.pixels[self.rng.integers(len(accepted.pixels))] / 255
        partner = self.rng.choice(self._nearest(torch.stack(accepted.features).mean(0), PARTNERS), 1)
        return torch.lerp(start, self.public.read(partner)[0], self.rng.uniform(*STRIDES))

    def _nearest(self, query: Tensor, count: int) -> np.ndarray:
        return (self.white @ query).topk(min(count, len(self.white))).indices.numpy()

    def _keep(self, pixels: Tensor, accepted: _Accepted) -> None:
        if len(accepted.pixels) < MOST_ACCEPTED:
            accepted.pixels.append(pixels)
            accepted.features.append(self.embed(pixels[None].to(self.adversary.compute.device) / 255)[0])
            accepted.queries.append(self.asked)


@settings
class Climb(Template):
    """Templates from what a verifier accepts: public images, blends of them, and steps from any that passed."""

    presets: ClassVar[Presets] = {
        "quick": {"public_images": 2500, "queries": 5000},
        "paper": {"public_images": 50_000, "queries": 200_000},
    }

    queries: PositiveInt = 10_000

    def within(self, budget: Budget) -> Self:
        return replace(super().within(budget), queries=min(self.queries, budget.queries))

    def cost(self, scale: Scale) -> Iterator[Work]:
        images = min(self.public_images, scale.public_images)
        yield Work(self.queries * (scale.served or scale.target))
        yield Work(images * scale.recogniser, ("recogniser", images), needs_target=False)

    def prepare(self, adversary: Adversary) -> Templates:
        recogniser = adversary.recogniser
        assert recogniser is not None
        public = adversary.public_sample(self.public_images)
        features = recogniser.features(public, adversary.store, adversary.compute)
        space = Whitening.of(features)

        @torch.no_grad()
        def search() -> dict[int, tuple[Tensor, Tensor]]:
            rng = adversary.seed.child("climb").numpy()
            climber = _Climber(adversary, public, space(features), lambda x: space(recogniser.look(x)[1].cpu()), rng)
            with adversary.seed.child("climb").as_global(adversary.compute.device):
                self._spend_queries(climber)
            accepted = climber.accepted
            return {key: (torch.stack(each.features), torch.tensor(each.queries)) for key, each in accepted.items()}

        found = adversary.store.artefact("climb", self, recogniser.key).get(search)
        return self._templates(found, space, adversary)

    def _spend_queries(self, climber: _Climber) -> None:
        unchanged = climber.rng.permutation(len(climber.public))[: int(PUBLIC_SHARE * self.queries)]
        with progress("Climbing", self.queries) as advance:
            while climber.asked < self.queries:
                count = min(ROUND, self.queries - climber.asked)
                positions = unchanged[climber.asked : climber.asked + count]
                made = [climber.next_image() for _ in range(count - len(positions))]
                climber.ask(torch.stack([*climber.public.read(positions), *made]))
                advance(count)

    def _templates(self, found: dict[int, tuple[Tensor, Tensor]], space: Whitening, adversary: Adversary) -> Templates:
        """A class's template is the mean of its accepted images. With none, it is zero."""
        shape = adversary.target.outputs, space.matrix.shape[1]
        by_queries = {count: torch.zeros(shape) for count in query_counts(self.queries)}
        resampled = torch.zeros(RESAMPLES, *shape)
        rng = adversary.seed.child("resamples").generator()
        for output, (features, queries) in found.items():
            for count, vectors in by_queries.items():
                vectors[output] = F.normalize(features[queries <= count].sum(0), dim=0)
            rows = torch.randint(len(features), (RESAMPLES, len(features)), generator=rng)
            resampled[:, output] = F.normalize(features[rows].sum(1))
        vectors = by_queries[self.queries]
        return Templates(space, vectors, resampled, vectors.roll(1, 0), by_queries)
