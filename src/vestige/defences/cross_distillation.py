"""Chourasia et al., "Knowledge Cross-Distillation for Membership Privacy", 2021."""

import copy
from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from vestige.core.rng import Seed
from vestige.defences.base import Defence, Job
from vestige.errors import InputError
from vestige.settings import settings
from vestige.targets.fingerprint import weights_digest
from vestige.training.classifier import fit_by
from vestige.training.loop import Step, minimise


@settings
class CrossDistillation(Defence):
    """Learns each image only from a teacher that never saw it, against membership (Chourasia et al., 2021)."""

    suits_own_loop: ClassVar[bool] = False

    folds: Annotated[int, Field(ge=2, le=20)] = 4
    """The data is cut into so many parts. Each has a teacher, which learns from all the other parts."""

    def stepper(self, job: Job, optimiser: torch.optim.Optimizer) -> Step:
        lessons = self._lessons(job, optimiser.param_groups[0]["lr"])

        def step(index: int, seed: Seed) -> None:
            # Drawing the classes equally often would show the student the true labels after all.
            positions = seed.numpy().integers(len(lessons), size=job.batch)
            images = job.augmented(job.training.read(positions, job.compute.device), seed)
            minimise(self.loss(job, images, lessons[positions].to(images.device), index / job.steps), optimiser)

        return step

    def _lessons(self, job: Job, rate: float) -> Tensor:
        """Returns each training image's probabilities, by the teacher that saw no image of its person."""
        people, places = np.unique(job.people, return_inverse=True)
        if len(people) < self.folds:
            raise InputError(f"cross-distillation needs {self.folds} images or people, or more: one for each fold.")
        fold_of = job.seed.child("folds").numpy().permutation(len(people))[places] % self.folds
        answers = [self._answers_about(fold_of == fold, job, rate, fold) for fold in range(self.folds)]
        order = np.argsort(fold_of, kind="stable")
        return torch.cat(answers)[np.argsort(order)]

    def _answers_about(self, unseen: np.ndarray, job: Job, rate: float, fold: int) -> Tensor:
        steps = max(job.steps * (self.folds - 1) // self.folds, 1)
        teacher = replace(job, network=copy.deepcopy(job.network), training=job.training.subset(~unseen), steps=steps)
        seed = job.seed.child("teacher", fold)
        fed = teacher.training.fingerprint, job.mean, job.std, job.is_bgr, job.augments, job.compute.describe()
        artefact = job.store.artefact("teacher", weights_digest(job.network), fed, steps, job.batch, rate, seed)
        title = f"Training teacher {fold + 1} of {self.folds}"
        fit_by(title, teacher.network, partial(Defence().stepper, teacher), steps, rate, artefact, seed, job.compute)
        with torch.no_grad():
            batches = job.compute.batches(job.training.subset(unseen))
            return torch.cat([teacher.logits(batch).float().softmax(1).cpu() for batch in batches])
