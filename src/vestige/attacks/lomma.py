"""LOMMA: Nguyen et al., "Re-thinking Model Inversion Attacks Against Deep Neural Networks", CVPR 2023."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from vestige.attacks.base import Adversary
from vestige.attacks.budget import Budget
from vestige.attacks.cost import (
    Scale,
    Work,
    searching,
)
from vestige.attacks.gmi import GanObjective
from vestige.attacks.kedmi import Kedmi
from vestige.data.images import ImageSet
from vestige.ops.losses import IdentityLoss
from vestige.ops.search import Search
from vestige.settings import Presets, settings
from vestige.targets.target import Target
from vestige.training.shadows import Shadow, ShadowSettings, distil

ANCHOR_IMAGES = 5000


@dataclass(frozen=True)
class LommaObjective(GanObjective):
    students: list[Shadow]
    anchors: list[Tensor]
    """For each model, the mean over public images of what enters its last layer."""
    feature_weight: float

    def identity_loss(self, c: Tensor, images: Tensor) -> Tensor:
        """The loss averaged over the target and its students, plus the target's distance from its anchor."""
        identity = self.attack.identity_loss
        own = strayed = images.new_zeros(len(images))
        for (weight, logits, features), anchor in zip(self.target.inside(images), self.anchors, strict=True):
            own = own + weight * identity(logits, c)
            strayed = strayed + weight * (features - anchor).square().mean(1)
        losses = [own, *(identity(student(images), c) for student in self.students)]
        return torch.stack(losses).mean(0) + self.feature_weight * strayed


@settings
class Lomma(Kedmi):
    """GMI or KEDMI with a logit loss, a feature anchor and distilled students (Nguyen et al., 2023)."""

    presets: ClassVar[Presets] = {
        "quick": {**Kedmi.presets["quick"], "students.steps": 300, "students.arch": "resnet-small"},
        "paper": {
            **Kedmi.presets["paper"],
            "steps": 2400,
            "students.arch": "efficientnet-b0,efficientnet-b1,efficientnet-b2",
            "students.steps": 9375,  # 20 epochs of 30,000 images
            "students.largest_side": 256,
        },
    }

    base: Literal["kedmi", "gmi"] = "kedmi"
    loss: IdentityLoss = "logit"
    standardise: bool = False
    penalty: NonNegativeFloat = 0.0
    """The feature anchor does this work, and is weighed against the logits as they are."""
    anneal: bool = False
    clip: bool = True
    memory: Annotated[float, Field(ge=0, lt=1)] = 0.999
    feature_weight: NonNegativeFloat = 1.0
    augment: bool = True
    """Model augmentation: attack the students along with the target."""
    students: ShadowSettings = Field(default_factory=lambda: ShadowSettings(arch=("resnet-small", "cnn", "vgg-small")))

    @property
    def _base(self) -> Self:
        return self if self.base == "kedmi" else replace(self, base="kedmi", sd=False, em=False, dr=False)

    @property
    def rows_per_class(self) -> int:
        return self.samples_per_step if self._base.dr else self.images

    @property
    def takes_any_dcgan(self) -> bool:
        return self.generator is None and not self._base.sd

    def check(self, scale: Scale) -> None:
        super().check(scale)
        if self.augment:
            self.students.check(scale.size, scale.channels)

    def cost(self, scale: Scale) -> Iterator[Work]:
        return searching(self, scale, self.gan, self.students if self.augment else None)

    def within(self, budget: Budget) -> Self:
        """The same public images serve the GAN, the students and the anchor, each at a query."""
        labelled = budget.labelled(self.public_images, share=0.2)
        rest = replace(budget, queries=budget.queries - labelled * self.augment - min(labelled, ANCHOR_IMAGES))
        planned = Kedmi.within(replace(self._base, public_images=labelled), rest)
        return replace(self, steps=planned.steps, public_images=planned.public_images)

    def prepare(self, adversary: Adversary) -> LommaObjective:
        base, public = Kedmi.prepare(self._base, adversary), adversary.public_sample(self.public_images)
        sample = public.sample(ANCHOR_IMAGES, adversary.seed.child("anchor"))
        artefact = adversary.store.artefact("anchors", sample.fingerprint, self.standardise)
        anchors = artefact.get(lambda: _mean_features(base.target, sample, adversary))
        students = self._students(adversary, base.target, public) if self.augment else []
        anchors = [anchor.to(adversary.compute.device) for anchor in anchors]
        return LommaObjective(**vars(base), students=students, anchors=anchors, feature_weight=self.feature_weight)

    def invert(self, prepared: GanObjective, search: Search) -> Tensor:
        return Kedmi.invert(self._base, prepared, search)

    def _students(self, adversary: Adversary, target: Target, public: ImageSet) -> list[Shadow]:
        compute, store = adversary.compute, adversary.store.within(self.standardise, self.weights)
        lessons = replace(adversary, target=target, store=store).ask(public).exp()
        students = distil(self.students, public, lessons, "probabilities", store, adversary.seed, compute)
        return [student.in_precision(compute.dtype) for student in students]


@torch.no_grad()
def _mean_features(target: Target, images: ImageSet, adversary: Adversary) -> list[Tensor]:
    sums = [[features.sum(0) for *_, features in target.inside(batch)] for batch in adversary.compute.batches(images)]
    return [torch.stack(parts).sum(0).cpu() / len(images) for parts in zip(*sums, strict=True)]
