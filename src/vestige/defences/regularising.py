"""Stronger augmentation and weight decay, which keep a model from memorising single images."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from vestige.defences.base import Defence, Job, Learner
from vestige.settings import settings
from vestige.training.loop import Step


def erased(images: Tensor, share: float) -> Tensor:
    """Fills a random rectangle of each image, whose sides are `share` of the image's, with its mean colour."""

    def band(length: int) -> Tensor:
        places = (torch.arange(length, device=images.device) + 0.5) / length
        return (places - torch.rand(len(images), 1, device=images.device)).abs() < share / 2

    inside = band(images.shape[2])[:, None, :, None] & band(images.shape[3])[:, None, None, :]
    return torch.where(inside, images.mean((2, 3), keepdim=True), images)


@settings
class Regularise(Defence):
    """Random erasing on top of the usual augmentation, and strong weight decay, against membership."""

    takes_multi_label: ClassVar[bool] = True

    erase: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The share of each side that is erased."""
    weight_decay: NonNegativeFloat = 2.0
    """AdamW's. A loop of your own sets this in its optimiser."""

    def loss(self, job: Learner, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        return super().loss(job, erased(images, self.erase), labels, progress)

    def stepper(self, job: Job, optimiser: torch.optim.Optimizer) -> Step:
        for group in optimiser.param_groups:
            group["weight_decay"] = self.weight_decay
        return super().stepper(job, optimiser)
