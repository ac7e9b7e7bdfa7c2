"""What a threat is, what it is given, and what it finds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from vestige.attacks.base import Adversary, Attack
from vestige.attacks.template import Templates
from vestige.attacks.transfer import OnShadows
from vestige.cluster.engine import LOCAL, Engine
from vestige.core.ledger import Cost
from vestige.data.images import ImageSet, to_pixels
from vestige.errors import InputError
from vestige.inputs.access import Exposed
from vestige.inputs.accuracy import logits_of
from vestige.judging.judges import Panel
from vestige.judging.scoring import Scores
from vestige.ops.views import conform
from vestige.options import Options
from vestige.results import AttackResult, ClassResult, Figures, Pooled

GALLERY_WIDTH = 5


@dataclass(frozen=True)
class Outcome:
    attack: Attack
    reconstructions: ImageSet
    prior_samples: ImageSet
    preparing: Cost
    inverting: Cost
    facts: Mapping[str, Any] = field(default_factory=dict)
    workers: Sequence[str] = (LOCAL,)
    """Of each unit of its work."""
    originals: ImageSet | None = None
    """For an attack that recovers single inputs, the image behind each reconstruction."""
    templates: Templates | None = None
    """In place of any picture."""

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


LineUp = list[tuple[ImageSet, bool]]
"""An image each, best match first, and whether it is a real one of the class."""


@dataclass(frozen=True)
class Gallery:
    """One class's pictures. The nearest images are those of its strongest attack's reconstructions."""

    reconstructions: dict[str, ImageSet]
    nearest_private: ImageSet
    nearest_public: ImageSet
    lookalikes: ImageSet


@dataclass(frozen=True)
class Pairs:
    """The first few inputs of every class: the originals, and then each attack's reconstructions."""

    pictures: dict[str, ImageSet]
    maps: dict[str, ImageSet]
    why_no_maps: str | None


@dataclass
class Findings:
    """Each threat adds its own."""

    outcomes: dict[str, Outcome]
    panel: Panel | None = None
    """The one that weighed them."""
    attacks: dict[str, AttackResult] = field(default_factory=dict)
    classes: list[ClassResult] = field(default_factory=list)
    controls: dict[str, Figures] = field(default_factory=dict)
    galleries: dict[str, Gallery] = field(default_factory=dict)
    """By class."""
    line_ups: dict[str, LineUp] = field(default_factory=dict)
    pooled: Pooled | None = None
    skipped: list[str] = field(default_factory=list)
    """The attacks that no class needed."""
    pairs: Pairs | None = None
    decoys: int = 0
    nearness: dict[int, float] = field(default_factory=dict)
    """By source row, for each private image that is the nearest to some reconstruction."""


@dataclass(frozen=True)
class Case:
    """One target and some of its classes, before a panel."""

    target: Exposed
    classes: Sequence[int]
    strongest: Adversary
    """With all the access that the target offers."""
    panel: Panel
    options: Options
    engine: Engine
    waiting: int = 0
    """Tests of other attacks, or by another judge, that share the false alarms with these."""

    @property
    def outputs(self) -> list[int]:
        return [self.target.models[0].outputs[label] for label in self.classes]

    @cached_property
    def held_out(self) -> ImageSet:
        return self.panel.splits.held_out.subset(np.isin(self.panel.splits.held_out.labels, self.classes))

    @torch.no_grad()
    def accepted(self, images: ImageSet) -> np.ndarray:
        """Whether any of the models, in fp32, gives each image its class."""
        wanted = torch.tensor(self.target.models[0].outputs)[images.labels, None]
        named = [
            model.task.named(model.task.log_probabilities(logits_of(model, images, self.panel.compute)))
            for model in (checked.classifier for checked in self.target.models)
        ]
        return torch.stack(named).any(0).gather(1, wanted)[:, 0].numpy()

    def result_of(self, threat: str, outcome: Outcome, scores: Scores, accepted: np.ndarray) -> AttackResult:
        scorer = self.panel.scorer
        control = scorer.figures(scorer.score(outcome.prior_samples))
        result = outcome.result(threat, scorer.figures(scores), control, float(accepted.mean()))
        return replace(result, by_class=scorer.by_class(scores))


class Threat(Protocol):
    def takes(self, attack: Attack) -> bool: ...

    def run(self, name: str, attack: Any, adversary: Adversary, case: Case) -> Outcome: ...

    def weigh(self, outcomes: Mapping[str, Outcome], case: Case, findings: Findings) -> None:
        """Given the outcomes of its own attacks, if there are any."""


def delivered(name: str, images: Tensor, like: ImageSet) -> Tensor:
    if not images.isfinite().all():
        raise InputError(
            f"{name} ended in NaN, so the audit failed. Try --precision fp32 or a lower rate, "
            "and check the model's gradients."
        )
    return to_pixels(conform(images, like.size, like.channels))
