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
    by_queries: dict[int, Tensor]
    """The vectors as they were after so many queries."""


def query_counts(total: int) -> list[int]:
    """Returns 100, 300, 1,000 and so on, and then the total."""
    counts = (digit * 10**power for power in range(2, len(str(total))) for digit in (1, 3))
    return [*(count for count in counts if count < total), total]


@settings
class Template(Regression):
    """A direction per class in a recogniser's space, to search a crowd with; no picture."""

    needs: ClassVar[Need] = "recogniser"
    images: ClassVar[int] = 0

    def prepare(self, adversary: Adversary) -> Templates:
        assert adversary.recogniser is not None
        public = adversary.public_sample(self.public_images)
        answers = self.answers(public, adversary)
        responses = self.standardised(answers)
        features = adversary.recogniser.features(public, adversary.store, adversary.compute)
        space = Whitening.of(features)
        white = space(features)
        rng = adversary.seed.child("resamples").generator()
        resamples = torch.randint(len(public), (RESAMPLES, len(public)), generator=rng)
        resampled = torch.stack([self.fit(white[rows], responses[rows]) for rows in resamples])
        shuffled = responses[torch.randperm(len(public), generator=adversary.seed.child("control").generator())]
        total = self.views * len(public)
        by_queries = {count: self._fit_to_first(count, white, answers) for count in query_counts(total)}
        return Templates(space, by_queries[total], resampled, self.fit(white, shuffled), by_queries)

    def _fit_to_first(self, queries: int, white: Tensor, answers: Tensor) -> Tensor:
        """Spends the queries as this attack does under a budget: on more images first, and then on more views."""
        images = min(queries, len(white))
        return self.fit(white[:images], self.standardised(answers[: queries // images, :images]))
