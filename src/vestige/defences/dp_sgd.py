"""DP-SGD: Abadi et al., "Deep Learning with Differential Privacy", CCS 2016, by Opacus."""

import os
import warnings
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt

from vestige.core.rng import Seed
from vestige.defences.base import Defence, Job, Learner
from vestige.errors import InputError, import_extra, summary_of
from vestige.nets.alterations import last_linear
from vestige.settings import settings
from vestige.training.classifier import augment
from vestige.training.loop import Step

IMAGES_AT_ONCE = 32
"""Each has a gradient of its own, as large as the model."""
ORDERS = [*(1 + tenths / 10 for tenths in range(1, 100)), *range(12, 64), 80, 96, 128, 160, 192, 256, 384, 512, 1024]
"""Of Rényi divergence. Opacus's own stop at 63, which can prove no ε below about 0.1."""
Read = Callable[[np.ndarray, Seed], tuple[torch.Tensor, torch.Tensor]]
"""Gives the network's inputs and the labels at some positions."""


@cache
def noise_for(epsilon: float, delta: float, sample_rate: float, steps: int) -> tuple[float, float]:
    """The noise multiplier that stays within `epsilon`, and the ε that it really spends."""
    accountants = import_extra("opacus.accountants", "dp")
    with warnings.catch_warnings(action="ignore"):  # The search passes through useless amounts of noise.
        try:
            noise = accountants.utils.get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=sample_rate,
                steps=steps,
                accountant="rdp",
                epsilon_tolerance=epsilon / 200,
                alphas=ORDERS,
            )
        except ValueError:
            raise InputError(f"dp-sgd.epsilon: the accountant cannot prove {epsilon} for {steps:,} steps.") from None
        accountant = accountants.RDPAccountant()
        accountant.history = [(noise, sample_rate, steps)]
        return noise, float(accountant.get_epsilon(delta, ORDERS))


def secret_uniform(count: int) -> torch.Tensor:
    """Within (0, 1), from the system's cryptographic generator. torch's keeps 32 bits of a seed, all triable."""
    return torch.from_numpy(((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) / 2**52)


@settings
class DpSgd(Defence):
    """Clipped and noised gradients, which bound what any one image can change (Abadi et al., 2016)."""

    strengths: ClassVar = ({}, {"epsilon": 2})
    starts_afresh: ClassVar[bool] = True
    bounds_each_image: ClassVar[bool] = True

    epsilon: PositiveFloat = 8.0
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    clip: PositiveFloat = 1.0
    batch: PositiveInt = 256
    """On average: each image joins each batch by chance."""
    head_only: bool = False
    """Train only the last layer, on a frozen pretrained backbone."""

    @property
    def alteration(self) -> str | None:
        return None if self.head_only else "group-norm"

    def prepare(self, job: Learner) -> None:
        if job.knows_the_classes:
            raise InputError("dp-sgd cannot unlearn: these weights know the private classes. Leave out --weights.")
        if self.head_only:
            if not job.is_pretrained:
                raise InputError("dp-sgd.head_only needs a backbone that is pretrained on public data.")
            job.network.requires_grad_(False)
            last_linear(job.network)[1].requires_grad_()

    def stepper(self, job: Job, optimiser: torch.optim.Optimizer) -> Step:
        def read(positions: np.ndarray, seed: Seed) -> tuple[torch.Tensor, torch.Tensor]:
            images = job.training.read(positions, job.compute.device)
            images = augment(images, seed, mirror=False) if job.augments else images
            return job.inputs_for(images), torch.from_numpy(job.training.labels[positions])

        return self.private_stepper(job, optimiser, read, len(job.training), job.steps)

    def private_stepper(
        self, job: Learner, optimiser: torch.optim.Optimizer, read: Read, images: int, steps: int
    ) -> Step:
        wrap = import_extra("opacus.grad_sample", "dp").GradSampleModuleExpandedWeights
        network = wrap(job.network.to(memory_format=torch.contiguous_format), loss_reduction="sum")
        rate, device = self._sample_rate(images), job.compute.device
        deviation = self.spent(images, steps)["noise_multiplier"] * self.clip
        private = import_extra("opacus.optimizers", "dp").DPOptimizer(
            optimiser, noise_multiplier=0.0, max_grad_norm=self.clip, expected_batch_size=1, loss_reduction="sum"
        )

        # Whoever knows the noise or the batches can undo them, so neither comes from a seed.
        def add_noise(_: object) -> None:
            for parameter in private.params:
                noise = deviation * torch.special.ndtri(secret_uniform(parameter.numel()))
                parameter.grad += noise.view(parameter.shape).to(parameter.grad)

        private.attach_step_hook(add_noise)

        def step(index: int, seed: Seed) -> None:
            job.network.train(not self.head_only)  # A frozen batch norm must record nothing.
            chosen = np.flatnonzero(secret_uniform(images).numpy() < rate)
            # An empty batch must take its noisy step too, so a weightless image stands in.
            positions, weight = (chosen, 1.0) if len(chosen) else (np.zeros(1, int), 0.0)
            parts = np.array_split(positions, -(-len(positions) // max(IMAGES_AT_ONCE >> job.compute.halvings, 1)))
            for number, part in enumerate(parts, 1):
                inputs, labels = read(part, seed.child(number))
                private.zero_grad()
                try:
                    logits = job.reader.logits(network, inputs.to(device).clone(memory_format=torch.contiguous_format))
                    (weight * F.cross_entropy(logits, labels.to(device), reduction="sum")).backward()
                except torch.OutOfMemoryError:
                    raise
                except RuntimeError as error:
                    raise InputError(
                        f"Opacus cannot train this architecture ({summary_of(error)}). "
                        "Choose another, or set dp-sgd.head_only=true."
                    ) from None
                private.signal_skip_step(number < len(parts))
                private.step()

        return step

    def facts(self, job: Job) -> dict[str, Any]:
        return self.spent(len(job.training), job.steps)

    def spent(self, images: int, steps: int) -> dict[str, float]:
        noise, spent = noise_for(self.epsilon, self.delta, self._sample_rate(images), steps)
        return {"epsilon_spent": spent, "noise_multiplier": noise, "sample_rate": self._sample_rate(images)}

    def _sample_rate(self, images: int) -> float:
        return min(1.0, self.batch / images)
