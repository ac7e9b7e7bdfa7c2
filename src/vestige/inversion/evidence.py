"""Measures what the attacks' pictures and templates show of each class."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from vestige.attacks.base import need_of
from vestige.attacks.template import Templates
from vestige.data.images import ImageSet
from vestige.inversion.cautions import doubts_of
from vestige.inversion.galleries import GALLERY_WIDTH
from vestige.inversion.outcomes import Outcome, PictureOutcome, TemplateOutcome
from vestige.inversion.trial import Trial
from vestige.judging.crowd import Crowd, Queries
from vestige.judging.decoys import make_decoys
from vestige.judging.scoring import Scorer, Scores
from vestige.metrics.exposure import Lead
from vestige.results.classes import AttackEvidence, ClassEvidence, Evidence
from vestige.thresholds import EXPOSURE_LIMIT

E = TypeVar("E", bound=Evidence)


@dataclass(frozen=True, eq=False)
class Examination:
    """The attacks that have run on one target, before one judge. Each measurement is made when it is first needed."""

    trial: Trial
    scorer: Scorer
    outcomes: Mapping[str, Outcome]
    classes: Sequence[int]

    def evidence(self, second_look: Collection[int] = ()) -> dict[int, ClassEvidence]:
        """Returns each class's evidence. The crowd is searched for all the photos of those in `second_look`."""
        attacks = {name: self.of_attack(name, second_look) for name in self.outcomes if self.recovers_classes(name)}
        lookalikes = self._searched_with(self.lookalikes, _judged(self.lookalike_scores), self.crowd, second_look)
        counts = np.bincount(self.trial.judges.inputs.private.labels)
        decoy_margins = self.scorer.best_margins(self._decoys) if self.scores else torch.zeros(len(counts))
        evidence = {}
        for label in self.classes:
            own = {name: by_class[label] for name, by_class in attacks.items() if label in by_class}
            evidence[label] = ClassEvidence(
                attacks=own,
                lookalikes=lookalikes[label],
                held_out=self.held_out.get(label),
                private_images=int(counts[label]),
                photos_searched=self.crowd.photos_searched(label, label in second_look),
                decoy_margin=float(decoy_margins[label]),
            )
        doubts = doubts_of(evidence, self.trial)
        return {label: replace(each, doubt=doubts.get(label)) for label, each in evidence.items()}

    def of_attack(self, name: str, second_look: Collection[int] = ()) -> dict[int, AttackEvidence]:
        outcome = self.outcomes[name]
        if isinstance(outcome, TemplateOutcome):
            return self.of_templates(self.template_queries(outcome.templates), second_look)
        # A picture is never searched with in the features of the network that guided it.
        crowd = self._unguided_crowd if need_of(outcome.attack) == "guide" else self.crowd
        return self._searched_with(self.scores[name].images, self._of_pictures[name], crowd, second_look)

    def of_templates(self, queries: Queries, second_look: Collection[int] = ()) -> dict[int, AttackEvidence]:
        return evidence_of_templates(self.crowd, queries, second_look)

    def template_queries(self, templates: Templates) -> Queries:
        return queries_of(templates, self.trial, self.classes)

    def recovers_classes(self, name: str) -> bool:
        return name in self.scores or isinstance(self.outcomes[name], TemplateOutcome)

    @cached_property
    def templates(self) -> Templates | None:
        return next((each.templates for each in self.outcomes.values() if isinstance(each, TemplateOutcome)), None)

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The judge's scores of each attack's pictures of classes."""
        return {
            name: self.scorer.score(each.reconstructions)
            for name, each in self.outcomes.items()
            if isinstance(each, PictureOutcome) and each.originals is None
        }

    @cached_property
    def accepted(self) -> dict[str, np.ndarray]:
        """Whether the target itself takes each of those pictures for its class."""
        return {name: self.trial.accepts(each.images) for name, each in self.scores.items()}

    @cached_property
    def lookalikes(self) -> ImageSet:
        return self.trial.lookalikes(self.classes)

    @cached_property
    def lookalike_scores(self) -> Scores:
        return self.scorer.score(self.lookalikes)

    @cached_property
    def held_out_scores(self) -> Scores | None:
        held_out = self.trial.judges.splits.held_out
        own = held_out.subset(np.isin(held_out.labels, self.trial.judges.inputs.audited))
        return self.scorer.score(own) if len(own) else None

    @cached_property
    def held_out(self) -> dict[int, Evidence]:
        """What real images show. It is the most that an attack could."""
        if self.held_out_scores is None:
            return {}
        judges = self.trial.judges
        others = self.crowd.other_photos
        others = others.subset(np.isin(others.labels, judges.inputs.audited))
        queries = others.per_class(GALLERY_WIDTH, judges.seed.child("crowd"))
        return self._searched_with(queries, _judged(self.held_out_scores), self.crowd, ())

    @cached_property
    def crowd(self) -> Crowd:
        """The crowd in the templates' space, or else in the recogniser's features, or else in the judge's."""
        judges = self.trial.judges
        recognisers = judges.recognisers
        if self.templates is not None and recognisers.for_templates is not None:
            return Crowd.of(judges, recognisers.for_templates, has_learnt=False, space=self.templates.space)
        if recognisers.recogniser is not None:
            return Crowd.of(judges, recognisers.recogniser.extractor, has_learnt=False)
        return Crowd.of(judges, self.scorer.judge.extractor, has_learnt=True)

    @cached_property
    def _unguided_crowd(self) -> Crowd:
        judges = self.trial.judges
        recogniser = judges.recognisers.recogniser
        if recogniser is None or judges.recognisers.are_related:
            return Crowd.of(judges, self.scorer.judge.extractor, has_learnt=True)
        return Crowd.of(judges, recogniser.extractor, has_learnt=False)

    @cached_property
    def _decoys(self) -> ImageSet:
        return make_decoys(self.trial.adversary(self.trial.target.access))

    @cached_property
    def _of_pictures(self) -> dict[str, dict[int, AttackEvidence]]:
        evidence: dict[str, dict[int, AttackEvidence]] = {}
        for name, scores in self.scores.items():
            judged = _judged(scores)
            margins = torch.tensor([each.margin for each in judged.values()])
            chances = self.scorer.chance_of(margins, torch.tensor(list(judged)), self._decoys).tolist()
            evidence[name] = {}
            for (label, each), chance in zip(judged.items(), chances, strict=True):
                own = scores.labels == label
                evidence[name][label] = AttackEvidence(
                    **vars(each),
                    chance=chance,
                    target_accepts=float(self.accepted[name][own.numpy()].mean()),
                    scores=[round(probability, 3) for probability in scores.probability[own].tolist()],
                )
        return evidence

    def _searched_with(
        self, images: ImageSet, judged: Mapping[int, E], crowd: Crowd, second_look: Collection[int]
    ) -> dict[int, E]:
        leads = crowd.search(crowd.queries_from(images), second_look, without=images)
        return {label: replace(each, **_exposure(leads.get(label))) for label, each in judged.items()}


def queries_of(templates: Templates, trial: Trial, classes: Sequence[int]) -> Queries:
    stacked = torch.cat([templates.vectors[None], templates.resampled])
    return {label: stacked[:, output] for label, output in zip(classes, trial.outputs_of(classes), strict=True)}


def evidence_of_templates(
    crowd: Crowd, queries: Queries, second_look: Collection[int] = ()
) -> dict[int, AttackEvidence]:
    """A template is named if its class matches it best, and verified if it is surely above the limit."""
    leads = crowd.search(queries, second_look)
    ranks = crowd.ranks(queries)
    evidence = {}
    for label in queries:
        lead = leads.get(label)
        is_exposed = float(lead is not None and lead.exposure_interval[0] > EXPOSURE_LIMIT)
        evidence[label] = AttackEvidence(
            images=0,
            top1=float(ranks.get(label) == 0),
            verified=is_exposed,
            confirmed=is_exposed,
            margin=lead.mean if lead else 0.0,
            target_accepts=None,
            **_exposure(lead),
        )
    return evidence


def _judged(scores: Scores) -> dict[int, Evidence]:
    evidence = {}
    for label in scores.labels.unique().tolist():
        own = scores.labels == label
        evidence[label] = Evidence(
            images=int(own.sum()),
            top1=float((scores.rank[own] == 0).double().mean()),
            verified=float((scores.margin[own] > 0).double().mean()),
            confirmed=float(scores.confirmed[own].double().mean()),
            margin=float(scores.margin[own].median()),
        )
    return evidence


def _exposure(lead: Lead | None) -> dict[str, Any]:
    if lead is None:
        return {}
    return {
        "exposure": lead.exposure,
        "exposure_interval": lead.exposure_interval,
        "lead": lead.mean,
        "luck": lead.luck,
    }
