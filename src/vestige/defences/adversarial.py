"""Adversarial training: FGSM (Goodfellow et al., 2015) and PGD (Madry et al., 2018)."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from vestige.core.rng import Seed
from vestige.defences.base import Defence, Job, Learner
from vestige.defences.labels import classification_loss
from vestige.settings import settings

TEST_STEPS = 20
TEST_IMAGES = 1000
PATH_LENGTH = 2.5
"""PGD's steps add up to so many ε, which crosses the ball from any start."""


def perturbed(model: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor, epsilon: float, steps: int) -> Tensor:
    """Within `epsilon` of each pixel. One step is FGSM; more are PGD from a random start."""
    low, high = (images - epsilon).clamp_min(0), (images + epsilon).clamp_max(1)
    x = images if steps == 1 else torch.lerp(low, high, torch.rand_like(images))
    for _ in range(steps):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(len(x) * classification_loss(model(x), labels), x)
        x = (x.detach() + min(1.0, PATH_LENGTH / steps) * epsilon * slope.sign()).clamp(low, high)
    return x


@settings
class Adversarial(Defence):
    """Training on images that were changed to mislead the model (Goodfellow et al., 2015; Madry et al., 2018)."""

    strengths: ClassVar = ({"steps": 3, "epsilon": 1 / 255}, {"steps": 3})
    takes_multi_label: ClassVar[bool] = True

    method: Literal["fgsm", "pgd"] = "pgd"
    epsilon: Annotated[float, Field(ge=0, le=1)] = 4 / 255
    """On the 0-1 scale."""
    steps: Annotated[PositiveInt, Field(ge=2)] = 7
    """Of PGD."""
    clean_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Of each batch, what stays as it is."""

    def loss(self, job: Learner, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        clean, steps = int(self.clean_share * len(images)), 1 if self.method == "fgsm" else self.steps
        job.network.eval()
        changed = perturbed(job.logits, images[clean:], labels[clean:], self.epsilon, steps)
        job.network.train()
        return classification_loss(job.logits(torch.cat([images[:clean], changed])), labels)

    def facts(self, job: Job) -> dict[str, Any]:
        """Under both attacks, since a model can learn to resist FGSM alone."""
        test = job.test.sample(TEST_IMAGES, Seed(0))
        return {
            f"{name}_accuracy": job.accuracy(test, partial(perturbed, job.logits, epsilon=self.epsilon, steps=steps))
            for name, steps in (("fgsm", 1), ("pgd", TEST_STEPS))
        }
