"""Asks a model about the audit set."""

from collections.abc import Callable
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


@dataclass(frozen=True)
class Queries:
    """What the outsider asks about each image, and what they see of an answer."""

    repeats: int = 1
    """Of the image itself, to average out a model's noise."""
    views: int = 0
    sees_scores: bool = True

    @property
    def count(self) -> int:
        return self.repeats + self.views


@dataclass(frozen=True, eq=False)
class QueriedModel:
    """A model, with the audit set's images as it takes them."""

    logits: Callable[[Tensor], Tensor]
    outputs: tuple[int, ...]
    """Its output for each class."""
    task: Task
    images: ImageSet
    compute: Compute

    @torch.no_grad()
    def ask(self, labels: Tensor, queries: Queries, seed: Seed) -> Tensor:
        """Returns the fields of `Answers`, as rows."""
        rng = seed.generator(self.compute.device)
        parts = []
        done = 0
        with seed.as_global(self.compute.device):
            for batch in self.compute.batches(self.images):
                own = labels[done : done + len(batch)]
                done += len(batch)
                plain = torch.stack([self._read(batch, own, queries) for _ in range(queries.repeats)]).mean(0)
                views = (random_views(batch, rng, VIEW_STRENGTH, False) for _ in range(queries.views))
                right = torch.stack([plain[2], *(self._read(view, own, queries)[2] for view in views)])
                parts.append(torch.cat([plain, right.mean(0, keepdim=True)]))
        return torch.cat(parts, 1)

    def _read(self, images: Tensor, labels: Tensor, queries: Queries) -> Tensor:
        """Returns the log-odds of the true labels and of the model's, and whether those are the same."""
        logits = self.logits(images).float().cpu()
        require_finite(logits, "The model")
        outputs = torch.tensor([*self.outputs, -1])
        flags = flags_of(outputs[labels], logits.shape[1])
        if self.task == MultiLabel():
            # The data does not say whether an image has a label that it never names.
            logits = logits[:, outputs[:-1]]
            flags = flags[:, outputs[:-1]]
        named = self.task.named(self.task.log_probabilities(logits))
        seen = logits if queries.sees_scores else 2.0 * named - 1
        is_right = (named == flags).all(1).float()
        return torch.stack([self.task.log_odds(seen, flags), self.task.log_odds(seen, named), is_right])
