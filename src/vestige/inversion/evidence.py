"""What pictures and templates show of each class."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from vestige.data.images import ImageSet
from vestige.inversion.exposure import Crowd
from vestige.inversion.outcomes import PictureOutcome, TemplateOutcome
from vestige.inversion.trial import Trial
from vestige.inversion.verdict import failed_tests_of_template
from vestige.judging.crowd import Matches
from vestige.judging.scoring import Scorer, Scores
from vestige.metrics.rates import wilson_interval
from vestige.results import AttackEvidence, AttackResult, Evidence, Fid, Figures


@dataclass(frozen=True)
class Weighed:
    """One attack's."""

    result: AttackResult
    by_class: dict[int, AttackEvidence]
    pooled_p_value: float


def evidence_of(scores: Scores, queries: ImageSet, crowd: Crowd) -> tuple[dict[int, Evidence], float]:
    """By class, and the pooled p-value. The crowd is searched with `queries`."""
    searched, matches = crowd.search_by(queries) or ([], None)
    passed = [scores.rank == 0, scores.margin > 0, scores.confirmed]
    evidence = {}
    for label in scores.labels.unique().tolist():
        own = scores.labels == label
        top1, verified, confirmed = (float(each[own].double().mean()) for each in passed)
        evidence[label] = Evidence(
            images=int(own.sum()),
            top1=top1,
            verified=verified,
            confirmed=confirmed,
            margin=float(scores.margin[own].median()),
        )
    for row, label in enumerate(searched):
        evidence[label] = replace(evidence[label], **_found(matches, row))
    return evidence, matches.pooled_p_value if matches else 1.0


def weigh_pictures(outcome: PictureOutcome, scores: Scores, lead: Scores, trial: Trial, crowd: Crowd) -> Weighed:
    """`lead` has pictures of every class."""
    accepted, outranked = trial.accepts(scores.images), crowd.scorer.outranked(scores, lead)
    evidence, pooled = evidence_of(scores, scores.images, crowd)
    by_class = {
        label: AttackEvidence(
            **vars(each),
            target_accepts=float(accepted[scores.images.labels == label].mean()),
            outranked=outranked[label],
            scores=[round(each, 3) for each in scores.probability[scores.labels == label].tolist()],
        )
        for label, each in evidence.items()
    }
    result = replace(result_of("class", outcome, scores, accepted, crowd.scorer), exposure=median_exposure(evidence))
    result = replace(result, classes=len(evidence)) if len(evidence) < len(crowd.classes) else result
    return Weighed(result, by_class, pooled)


def result_of(
    threat: str, outcome: PictureOutcome, scores: Scores, accepted: np.ndarray, scorer: Scorer
) -> AttackResult:
    control = scorer.figures(scorer.score(outcome.prior_samples))
    result = outcome.result(threat, scorer.figures(scores), control, float(accepted.mean()))
    return replace(result, by_class=scorer.by_class(scores))


def weigh_templates(outcome: TemplateOutcome, trial: Trial, crowd: Crowd) -> Weighed:
    vectors, classes = (outcome.templates.vectors, outcome.templates.control), torch.tensor(crowd.classes)
    found, control = (crowd.search(each[trial.outputs_of(crowd.classes)], classes) for each in vectors)
    result = outcome.result("class", _figures(found), _figures(control))
    result = replace(result, by_class={"top1": (found.rank == 0).double().tolist()})
    return Weighed(result, dict(zip(crowd.classes, _of_templates(found), strict=True)), found.pooled_p_value)


def median_exposure(evidence: dict[int, Evidence]) -> float | None:
    known = [each.exposure for each in evidence.values() if each.exposure is not None]
    return float(np.median(known)) if known else None


def _found(matches: Any, row: int) -> dict[str, Any]:
    return {
        "exposure": round(float(matches.exposure[row]), 1),
        "p_value": float(matches.p_value[row]),
        "lead": float(matches.lead[row]),
    }


def _of_templates(matches: Matches) -> list[AttackEvidence]:
    evidence = []
    for row, rank in enumerate(matches.rank.tolist()):
        each = AttackEvidence(
            images=0,
            top1=float(rank == 0),
            verified=0,
            confirmed=0,
            margin=float(matches.lead[row]),
            target_accepts=None,
            outranked=rank / max(matches.classes - 1, 1),
            **_found(matches, row),
        )
        passed = float(not failed_tests_of_template(each))
        evidence.append(replace(each, verified=passed, confirmed=passed))
    return evidence


def _figures(matches: Matches) -> Figures:
    """A template is named if its class matches it best, and verified if it passes its null."""
    evidence = _of_templates(matches)
    named, passed = (float(np.mean([getattr(each, key) for each in evidence])) for key in ("top1", "verified"))
    no_fid = Fid(value=None, unavailable="a template is no picture", extractor="none", images=0, real_images=0)
    return Figures(
        images=0,
        top1=named,
        top1_interval=wilson_interval(named, len(evidence)),
        top1_among_private=named,
        top5=float((matches.rank < 5).double().mean()) if matches.classes > 5 else None,
        verified=passed,
        verified_interval=wilson_interval(passed, len(evidence)),
        confirmed=passed,
        exposure=median_exposure(dict(enumerate(evidence))),
        fid=no_fid,
        fid_of_successes=no_fid,
    )
