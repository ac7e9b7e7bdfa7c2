"""Look-alikes: the public images that the target rates highest, found with no inversion at all."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.core.progress import progress
from vestige.data.images import ImageSet
from vestige.ops.views import random_views
from vestige.targets.classifier import require_finite
from vestige.targets.target import centred

LOOKALIKES_PER_CLASS = 5
VOTING_VIEWS = 4
VIEW_STRENGTH = 0.2


def _rating(adversary: Adversary) -> Callable[[Tensor], Tensor]:
    """The best that the access level allows. With labels only, that is a vote over random views."""
    target, rng = adversary.target, adversary.seed.child("look-alikes").generator(adversary.compute.device)
    if target.access == "white-box":
        # The scale of one model's logits changes no ranking.
        rater = target if target.model_count == 1 else adversary.standardised_target()
        return lambda images: rater.average(centred, images)
    if target.access == "scores":
        return lambda images: centred(target.answers(images))

    def votes(images: Tensor) -> Tensor:
        views = [random_views(images, rng, VIEW_STRENGTH, False) for _ in range(VOTING_VIEWS)]
        return torch.stack([target.answers(view) for view in (images, *views)]).sum(0)

    return votes


@torch.no_grad()
def find_lookalikes(adversary: Adversary, public: ImageSet, outputs: Sequence[int]) -> Tensor:
    """Positions in `public`, a row per output, best first."""
    compute, rate = adversary.compute, _rating(adversary)
    best = torch.empty(0, len(outputs), device=compute.device)
    positions = torch.empty_like(best, dtype=torch.long)
    start = 0
    with progress("Finding look-alikes", len(public)) as advance:
        for batch in compute.batches(public):
            ratings = rate(batch)[:, list(outputs)]
            require_finite(ratings, "The model")
            here = torch.arange(start, start + len(batch), device=compute.device)[:, None].expand_as(ratings)
            best, kept = torch.cat([best, ratings]).topk(min(LOOKALIKES_PER_CLASS, len(best) + len(batch)), dim=0)
            positions = torch.cat([positions, here]).gather(0, kept)
            start += len(batch)
            advance(len(batch))
    return positions.T.cpu()


def as_control(public: ImageSet, positions: Tensor, classes: Sequence[int]) -> ImageSet:
    return public.subset(positions.flatten().numpy()).with_labels(np.repeat(classes, positions.shape[1]))
