"""Turns an examined model into the class threat's part of the results and of the report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vestige.cluster.engine import described
from vestige.core.keyed_hash import keyed_hash
from vestige.inversion.by_queries import exposed_by_queries
from vestige.inversion.cautions import cautions_of_classes
from vestige.inversion.evidence import Examination
from vestige.inversion.figures import attack_results, controls_of
from vestige.inversion.galleries import GALLERY_WIDTH, galleries_of, nearness_of
from vestige.inversion.outcomes import PictureOutcome
from vestige.inversion.pairs import pairs_of
from vestige.inversion.plan import Plan
from vestige.inversion.positive_control import advice_on_missed
from vestige.inversion.secrecy import NO_SECRET, NO_SECRET_FINDING
from vestige.inversion.stages import Examined
from vestige.inversion.verdict import exposure_bounds, verdict_on_model
from vestige.inversion.wording import finding_of, harm_of, next_step_for, what_was_shown
from vestige.judging.crowd import PLANTED
from vestige.judging.decoys import DECOYS
from vestige.results.classes import Chance, ClassResult, VerifierFacts
from vestige.runs.publishing import folder_names
from vestige.threat import Findings, Section


def findings_of(examined: Examined, plan: Plan, are_public: bool) -> Findings:
    examination = examined.examination
    trial = examination.trial
    judges = trial.judges
    by_label = _class_results(examined)
    classes = list(by_label.values())
    results = _results(examined, plan)
    cautions = cautions_of_classes(judges, examination.scorer.judge, trial.target, trial.options)
    pictures = {name: each for name, each in examination.outcomes.items() if isinstance(each, PictureOutcome)}
    context = _pictures_to_show(examination, by_label)
    if trial.options.private_images:
        context["pairs"] = pairs_of(pictures, examination.scorer.judge, judges.store, judges.compute)
    models = trial.models_at(trial.target.access)
    return Findings(
        verdict=verdict_on_model([each.verdict for each in classes]),
        preface=NO_SECRET_FINDING if are_public else "",
        finding=finding_of(classes, len(trial.target.models)),
        shown=what_was_shown(classes),
        harm=harm_of(classes, are_public),
        next_step=next_step_for(classes, trial.target.access, are_public),
        glance=Section(Path(__file__).with_name("glance.html.jinja")),
        section=Section(Path(__file__).with_name("section.html.jinja"), context),
        results=results | {"classes": classes},
        run_facts={
            "public_images_used": len(judges.splits.for_attacks),
            "search_precision": ["bf16" if each.dtype == torch.bfloat16 else "fp32" for each in models],
            "face_model": judges.extras.face.name if judges.extras.face else None,
        },
        cautions=({"no_secret": NO_SECRET} if are_public else {}) | cautions,
        queries=sum(each.queries for each in results["attacks"].values()),
        pictures={name: each.reconstructions for name, each in pictures.items()},
        image_scores={"nearness": nearness_of(examination.scores, examination.scorer.private)},
    )


def _class_results(examined: Examined) -> dict[int, ClassResult]:
    trial = examined.examination.trial
    labels = list(examined.evidence)
    names = [trial.judges.inputs.classes.names[label] for label in labels]
    results = {}
    for label, name, folder, output in zip(labels, names, folder_names(names), trial.outputs_of(labels), strict=True):
        evidence = examined.evidence[label]
        decision = examined.decisions[label]
        if decision.cause == "control":
            decision = replace(decision, reason=f"{decision.reason} {advice_on_missed(evidence, trial.options)}")
        results[label] = ClassResult(
            **vars(evidence),
            **vars(decision),
            name=name,
            output=output,
            folder=folder,
            exposure=max((each.exposure or 1 for each in evidence.searches.values()), default=None),
            exposure_interval=exposure_bounds(evidence),
        )
    return results


def _results(examined: Examined, plan: Plan) -> dict[str, Any]:
    """Returns the keys of `results.json` that describe the attacks, their controls and the judge."""
    examination = examined.examination
    scorer = examination.scorer
    judges = examination.trial.judges
    attacks = attack_results(examination)
    count = scorer.judge.classes
    rate = scorer.verifier.false_accept_rate
    recognisers = judges.recognisers
    recogniser = None
    if recognisers.recogniser and recognisers.for_templates:
        recogniser = replace(recognisers.recogniser.facts, templates_by=recognisers.for_templates.name)
    is_brief = examined.stage.judge != plan.stages[-1].judge
    return {
        "attacks": attacks,
        "skipped": [name for name in plan.attacks if name not in attacks] + plan.over_budget,
        "by_queries": exposed_by_queries(examination),
        "controls": controls_of(examination, attacks, examined.evidence.values()),
        "chance": Chance(top1=1 / count, top5=5 / count if count > 5 else None, verified=rate),
        "verifier": VerifierFacts(
            false_accept_rate=rate,
            public_images=scorer.verifier.calibration_images,
            decoys=DECOYS if examination.scores else 0,
        ),
        "shift": scorer.shift(judges.splits.for_attacks),
        # The judge's own key is a plain hash of the private images.
        "judge": replace(scorer.judge.facts, key=keyed_hash(scorer.judge.facts.key), is_brief=is_brief),
        "recogniser": recogniser,
        "crowd": len(judges.splits.crowd),
        "workers": described(worker for outcome in examination.outcomes.values() for worker in outcome.workers),
    }


def _pictures_to_show(examination: Examination, classes: dict[int, ClassResult]) -> dict[str, Any]:
    context: dict[str, Any] = {"galleries": {}, "line_ups": {}, "pairs": None, "planted": PLANTED}
    if examination.trial.options.private_images is False:
        return context
    public = examination.trial.judges.splits.for_attacks
    context["galleries"] = galleries_of(classes, examination.scores, examination.lookalikes, public, examination.scorer)
    if examination.templates is not None and "template" in examination.outcomes:
        line_ups = examination.crowd.line_ups(examination.template_queries(examination.templates), GALLERY_WIDTH)
        context["line_ups"] = {classes[label].name: line_up for label, line_up in line_ups.items()}
    return context
