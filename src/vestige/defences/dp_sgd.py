"""DP-SGD: Abadi et al., "Deep Learning with Differential Privacy", CCS 2016."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from vestige.core.progress import console, progress
from vestige.core.rng import Seed
from vestige.defences.accounting import noise_for
from vestige.defences.base import Defence, Job, Learner
from vestige.defences.per_image import failure_of, features_and_logits
from vestige.defences.private_step import PrivateData, PrivateStepper, recording_nothing
from vestige.errors import InputError
from vestige.nets.alterations import GROUP_NORM, last_linear
from vestige.settings import settings
from vestige.targets.outputs import OutputReader
from vestige.training.classifier import augment
from vestige.training.loop import Step

MOST_FEATURE_VALUES = 2**28
"""A frozen backbone's features are kept in memory up to so many, and are otherwise computed in each step."""


@settings
class DpSgd(Defence):
    """Clipped and noised gradients, which bound what any one image can change (Abadi et al., 2016)."""

    strengths: ClassVar = ({}, {"epsilon": 2})
    starts_afresh: ClassVar[bool] = True
    bounds_each_image: ClassVar[bool] = True
    takes_multi_label: ClassVar[bool] = True

    epsilon: PositiveFloat = 8.0
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    clip: PositiveFloat = 1.0
    batch: PositiveInt = 256
    """On average: each image joins each batch by chance."""
    head_only: bool = False
    """Train only the last layer, on a frozen pretrained backbone."""
    public_start: bool = False
    """Accept starting weights that know the classes, because they learnt them from other images."""

    @property
    def alteration(self) -> str | None:
        return None if self.head_only else GROUP_NORM

    def prepare(self, job: Learner) -> None:
        self.require_public_start(job.knows_the_classes)
        if self.head_only:
            if not job.is_pretrained:
                raise InputError("dp-sgd.head_only needs a backbone that is pretrained on public data.")
            job.network.requires_grad_(False)
            last_linear(job.network)[1].requires_grad_()

    def require_public_start(self, knows_the_classes: bool) -> None:
        """Raises `InputError` if the probe found that the start has learnt the data."""
        if knows_the_classes and not self.public_start:
            raise InputError(
                "The starting weights already know the private classes, and dp-sgd cannot unlearn. Start from random "
                "or public weights. If these learnt the classes from other images, set dp-sgd's public_start to true."
            )

    def stepper(self, job: Job, optimiser: torch.optim.Optimizer) -> Step:
        if job.is_pretrained:
            console.print("dp-sgd's epsilon holds only if the starting weights never saw the private images.")
        # vmap's grouped convolutions gain nothing from channels-last.
        job = replace(job, compute=replace(job.compute, plain=True), augments=job.augments and not self.head_only)
        job.network.to(memory_format=torch.contiguous_format)
        head_job = _on_features(job) if self.head_only else None
        learner, data = head_job or (job, _on_images(job))
        private = self.private_stepper(learner, optimiser, data, job.steps)
        return lambda index, seed: private.step()

    def private_stepper(
        self, learner: Learner, optimiser: torch.optim.Optimizer, data: PrivateData, steps: int
    ) -> PrivateStepper:
        """Gives the stepper that spends this defence's ε in so many steps."""
        sample_rate = self._sample_rate(data.count)
        return PrivateStepper(
            learner,
            optimiser,
            data,
            sample_rate=sample_rate,
            clip=self.clip,
            noise_multiplier=noise_for(self.epsilon, self.delta, sample_rate, steps)[0],
            in_training_mode=not self.head_only,
        )

    def facts(self, job: Job) -> dict[str, Any]:
        return self.claim(len(job.training), job.steps, job.is_pretrained)

    def claim(self, images: int, steps: int, is_pretrained: bool) -> dict[str, float]:
        """Gives the ε that so many steps spend, with what it rests on."""
        sample_rate = self._sample_rate(images)
        noise, spent = noise_for(self.epsilon, self.delta, sample_rate, steps)
        assumption = {"assumes_public_start": True} if is_pretrained else {}
        return {"epsilon_spent": spent, "noise_multiplier": noise, "sample_rate": sample_rate, **assumption}

    def _sample_rate(self, images: int) -> float:
        return min(1.0, self.batch / images)


def _on_images(job: Job) -> PrivateData:
    def read(positions: np.ndarray, seed: Seed) -> tuple[Tensor, Tensor]:
        images = job.training.read(positions, job.compute.device)
        if job.augments:
            images = augment(images, seed, mirror=False)  # Whether mirroring suits would depend on the data.
        return job.inputs_for(images), torch.from_numpy(job.training.labels[positions]).to(images.device)

    return PrivateData(len(job.training), read)


def _on_features(job: Job) -> tuple[Learner, PrivateData] | None:
    """Runs the frozen backbone once for each image, and gives the task of training its last layer on the features."""
    head = last_linear(job.network)[1]
    job.network.eval()
    if len(job.training) * head.in_features > MOST_FEATURE_VALUES or not _is_all_that_follows(head, job):
        return None
    batches = []
    with recording_nothing(job.network) as snapshot, progress("Computing features", len(job.training)) as advance:
        for images in job.compute.batches(job.training):
            batches.append(features_and_logits(job.network, job.reader, head, job.inputs_for(images))[0].clone())
            snapshot.restore_attributes()
            advance(len(images))
    features = torch.cat(batches)
    labels = torch.from_numpy(job.training.labels).to(features.device)
    data = PrivateData(len(features), lambda positions, _: (features[positions], labels[positions]))
    return Learner(network=head, compute=job.compute), data


def _is_all_that_follows(head: nn.Linear, job: Job) -> bool:
    """Says whether the network's probabilities are those of its last linear layer, on made-up images."""
    shape = 2, job.training.channels, *job.training.size
    inputs = job.inputs_for(torch.rand(shape, generator=Seed(0).generator()).to(job.compute.device))

    def compare() -> None:
        features, logits = features_and_logits(job.network, job.reader, head, inputs)
        own_logits = OutputReader().logits(head, features)
        torch.testing.assert_close(own_logits.log_softmax(1), logits.log_softmax(1), rtol=1e-4, atol=1e-4)

    with recording_nothing(job.network):
        return failure_of(compare) is None
