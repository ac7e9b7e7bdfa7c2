"""What a model says about the images in question."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.data.images import ImageSet
from vestige.membership.audit_set import flags_of
from vestige.ops.views import random_views
from vestige.targets.classifier import require_finite
from vestige.targets.task import MultiLabel, Task

VIEW_STRENGTH = 0.12


@dataclass(frozen=True, eq=False)
class Witness:
    """A model, with the images as it takes them."""

    logits: Callable[[Tensor], Tensor]
    outputs: tuple[int, ...]
    """For each class."""
    task: Task
    images: ImageSet
    compute: Compute

    @torch.no_grad()
    def log_odds(self, labels: Tensor) -> Tensor:
        """A row per image: of its own labels, and of those that the model gives it."""
        parts = []
        for logits, flags in self._answers(labels, lambda batch: batch):
            given = self.task.named(self.task.log_probabilities(logits))
            parts.append(torch.stack([self.task.log_odds(logits, each) for each in (flags, given)], 1))
        return torch.cat(parts)

    @torch.no_grad()
    def share_right(self, labels: Tensor, views: int, seed: Seed) -> Tensor:
        """Of the image itself, and of shifted and zoomed views of it. It takes only the model's labels."""
        rng = seed.generator(self.compute.device)
        changes = [lambda batch: batch, *[lambda batch: random_views(batch, rng, VIEW_STRENGTH, False)] * (views - 1)]
        right = [
            (self.task.named(self.task.log_probabilities(logits)) == flags).all(1)
            for change in changes
            for logits, flags in self._answers(labels, change)
        ]
        return torch.cat(right).view(views, -1).float().mean(0)

    def _answers(self, labels: Tensor, change: Callable[[Tensor], Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        outputs, done = torch.tensor([*self.outputs, -1]), 0
        for batch in self.compute.batches(self.images):
            require_finite(logits := self.logits(change(batch)).float().cpu(), "The model")
            flags = flags_of(outputs[labels[done : (done := done + len(batch))]], logits.shape[1])
            # The data does not say whether an image has a label that it never names.
            yield (logits[:, outputs[:-1]], flags[:, outputs[:-1]]) if self.task == MultiLabel() else (logits, flags)
