"""What an attack delivers: pictures, or templates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from vestige.attacks.base import Attack
from vestige.attacks.template import Templates
from vestige.attacks.transfer import OnShadows
from vestige.cluster.engine import LOCAL
from vestige.core.ledger import Cost
from vestige.data.images import ImageSet, to_pixels
from vestige.errors import InputError
from vestige.ops.views import conform
from vestige.results.classes import AttackResult, Figures


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """An attack that has run, with what it cost."""

    attack: Attack
    preparing: Cost
    inverting: Cost
    facts: Mapping[str, Any] = field(default_factory=dict)
    workers: Sequence[str] = (LOCAL,)
    """The worker of each unit of its work."""

    def result(self, threat: str, figures: Figures, control: Figures, accepted: float | None = None) -> AttackResult:
        return AttackResult(
            **vars(figures),
            threat=threat,
            access=self.attack.access,
            on_shadows=isinstance(self.attack, OnShadows),
            target_accepts=accepted,
            prior_only=control,
            queries=self.preparing.queries + self.inverting.queries,
            prepare_seconds=round(self.preparing.seconds, 2),
            invert_seconds=round(self.inverting.seconds, 2),
            settings=asdict(self.attack),  # type: ignore[call-overload]
            **self.facts,
        )


@dataclass(frozen=True, kw_only=True)
class PictureOutcome(Outcome):
    """Pictures of classes, or of single inputs."""

    reconstructions: ImageSet
    prior_samples: ImageSet
    """The attack's control, which it made without the model."""
    originals: ImageSet | None = None
    """For an attack that recovers single inputs, the image behind each reconstruction."""


@dataclass(frozen=True, kw_only=True)
class TemplateOutcome(Outcome):
    """A query for each class in a recogniser's features."""

    templates: Templates


def delivered(name: str, images: Tensor, like: ImageSet) -> Tensor:
    """Returns an attack's images as the pixels that are saved, and therefore judged."""
    if not images.isfinite().all():
        raise InputError(
            f"{name} ended in NaN, so the audit failed. Try --precision fp32 or a lower rate, "
            "and check the model's gradients."
        )
    return to_pixels(conform(images, like.size, like.channels))
