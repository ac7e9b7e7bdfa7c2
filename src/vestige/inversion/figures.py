"""Sums up each attack and control over the classes, for `results.json` and for tables."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from vestige.inversion.evidence import Examination
from vestige.inversion.outcomes import PictureOutcome, TemplateOutcome
from vestige.inversion.pairs import paired_figures
from vestige.judging.crowd import Queries
from vestige.metrics.rates import wilson_interval
from vestige.results.classes import AttackResult, ClassEvidence, Controls, Evidence, Fid, Figures, NoImages

NO_FID = Fid(value=None, unavailable="a template is no picture", extractor="none", images=0, real_images=0)


def attack_results(examined: Examination) -> dict[str, AttackResult]:
    results = {}
    for name, outcome in examined.outcomes.items():
        if isinstance(outcome, TemplateOutcome):
            results[name] = _of_templates(outcome, examined)
        elif isinstance(outcome, PictureOutcome):
            results[name] = _of_pictures(name, outcome, examined)
    return results


def controls_of(
    examined: Examination, attacks: Mapping[str, AttackResult], evidence: Iterable[ClassEvidence]
) -> Controls:
    scorer = examined.scorer
    compared = [attacks[name] for name in examined.scores] or attacks.values()
    held_out: Figures | NoImages = NoImages()
    if examined.held_out_scores is not None:
        exposure = _median_exposure(examined.held_out.values())
        held_out = replace(scorer.figures(examined.held_out_scores), exposure=exposure)
    exposure = _median_exposure(each.lookalikes for each in evidence)
    return Controls(
        prior_only=max((each.prior_only for each in compared), key=lambda each: (each.verified, each.top1)),
        lookalikes=replace(scorer.figures(examined.lookalike_scores), exposure=exposure),
        held_out=held_out,
    )


def _of_pictures(name: str, outcome: PictureOutcome, examined: Examination) -> AttackResult:
    scorer = examined.scorer
    judges = examined.trial.judges
    pictures = outcome.reconstructions
    control = scorer.figures(scorer.score(outcome.prior_samples))
    if outcome.originals is not None:
        scores = scorer.score(pictures)
        result = outcome.result(
            "input", scorer.figures(scores), control, float(examined.trial.accepts(pictures).mean())
        )
        paired = paired_figures(outcome.originals, pictures, judges.splits.for_attacks, judges.compute)
        return replace(result, by_class=scorer.by_class(scores), **paired)
    scores = examined.scores[name]
    evidence = examined.of_attack(name)
    result = outcome.result("class", scorer.figures(scores), control, float(examined.accepted[name].mean()))
    return replace(
        result,
        by_class=scorer.by_class(scores),
        exposure=_median_exposure(evidence.values()),
        classes=len(evidence) if len(evidence) < len(examined.classes) else None,
    )


def _of_templates(outcome: TemplateOutcome, examined: Examination) -> AttackResult:
    templates = outcome.templates
    queries = examined.template_queries(templates)
    shuffled = replace(templates, vectors=templates.control, resampled=templates.resampled[:0])
    control = _template_figures(examined.template_queries(shuffled), examined)
    result = outcome.result("class", _template_figures(queries, examined), control)
    return replace(result, by_class={"top1": [each.top1 for each in examined.of_templates(queries).values()]})


def _template_figures(queries: Queries, examined: Examination) -> Figures:
    evidence = examined.of_templates(queries).values()
    named = float(np.mean([each.top1 for each in evidence]))
    verified = float(np.mean([each.verified for each in evidence]))
    ranks = np.array(list(examined.crowd.ranks(queries).values()))
    return Figures(
        images=0,
        top1=named,
        top1_interval=wilson_interval(named, len(evidence)),
        top1_among_private=named,
        top5=float((ranks < 5).mean()) if examined.scorer.judge.classes > 5 else None,
        verified=verified,
        verified_interval=wilson_interval(verified, len(evidence)),
        confirmed=verified,
        exposure=_median_exposure(evidence),
        fid=NO_FID,
        fid_of_successes=NO_FID,
    )


def _median_exposure(evidence: Iterable[Evidence]) -> float | None:
    known = [each.exposure for each in evidence if each.exposure is not None]
    return float(np.median(known)) if known else None
