"""What a class looks like: scores the attacks and the controls alike, and decides each class."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from vestige.attacks.base import Adversary, Attack, ClassAttack
from vestige.attacks.composite import Composite
from vestige.attacks.template import Template
from vestige.core.ledger import Cost
from vestige.data.images import ImageSet
from vestige.inputs.cautions import doubts_of
from vestige.inversion.evidence import evidence_of, median_exposure, weigh_pictures, weigh_templates
from vestige.inversion.exposure import Crowd
from vestige.inversion.outcomes import GALLERY_WIDTH, Case, Findings, Gallery, Outcome
from vestige.inversion.search import run_attack
from vestige.inversion.verdict import FEWEST_CALIBRATION_IMAGES, POOLED_RATE, decide
from vestige.judging.controls import as_control, find_lookalikes
from vestige.judging.decoys import bar_for, decoy_count, make_decoys
from vestige.judging.scoring import Scores
from vestige.metrics.neighbours import nearest
from vestige.results import ClassEvidence, ClassResult, Pooled
from vestige.runs.publishing import folder_names


class ClassRecovery:
    def takes(self, attack: Attack) -> bool:
        return isinstance(attack, ClassAttack | Template)

    def run(self, name: str, attack: ClassAttack | Template, adversary: Adversary, case: Case) -> Outcome:
        if isinstance(attack, Composite):
            adversary = replace(adversary, recogniser=case.panel.recognising.guide)
        if not isinstance(attack, Template):
            return run_attack(
                name, attack, adversary, case.classes, case.outputs, case.options.max_queries, case.engine
            )
        target, start = adversary.target.limited_to(case.options.max_queries), adversary.store.ledger.now()
        templates = attack.prepare(replace(adversary, target=target, recogniser=case.panel.recognising.for_templates))
        nothing, cost = adversary.public.subset(np.arange(0)), adversary.store.ledger.since(start)
        return Outcome(attack, nothing, nothing, cost, Cost(0, 0), workers=(), templates=templates)

    def weigh(self, outcomes: Mapping[str, Outcome], case: Case, findings: Findings) -> None:
        panel, scorer = case.panel, case.panel.scorer
        scores = {name: scorer.score(each.reconstructions) for name, each in outcomes.items() if not each.templates}
        templates = next((each.templates for each in outcomes.values() if each.templates), None)
        crowd, bars, opinion = (
            Crowd.of(case, templates.space if templates else None),
            torch.zeros(scorer.judge.classes),
            None,
        )
        if scores and len(panel.splits.calibration) >= FEWEST_CALIBRATION_IMAGES:  # Otherwise no picture can be a leak.
            # Templates take half of the false alarms that are allowed.
            shares = (len(scores) + case.waiting) * (2 if templates else 1)
            decoys, opinion = make_decoys(case.strongest, decoy_count(shares)), panel.second_opinion
            bars, findings.decoys = bar_for(scorer.margins_for_every_class(decoys), shares), len(decoys)
        crowds = dict.fromkeys(outcomes, crowd)
        if "composite" in crowds:  # Never in the features of the guide that drew it.
            crowds["composite"] = Crowd.of(case, None, by_judge=panel.recognising.is_related_to_guide)
        weighed = {
            name: weigh_pictures(each, scores[name], next(iter(scores.values())), case, crowds[name], opinion)
            if name in scores
            else weigh_templates(each, case, crowd)
            for name, each in outcomes.items()
        }
        findings.attacks |= {name: each.result for name, each in weighed.items()}
        if weighed:
            p_value = min(1.0, (len(weighed) + case.waiting) * min(each.pooled_p_value for each in weighed.values()))
            findings.pooled = Pooled(p_value=p_value, leaks=p_value <= POOLED_RATE)

        lookalikes, controls = _lookalikes(case), {}
        for control, images, queries in (
            ("lookalikes", lookalikes, lookalikes),
            ("held_out", case.held_out, crowd.reference),
        ):
            if len(images):
                controls[control], _ = evidence_of(scored := scorer.score(images), queries, crowd, opinion)
                findings.controls[control] = replace(
                    scorer.figures(scored), exposure=median_exposure(controls[control])
                )

        names = [panel.inputs.classes.names[label] for label in case.classes]
        doubts, counts = doubts_of(case.target, case.options), np.bincount(panel.inputs.private.labels)
        for label, name, folder, output in zip(case.classes, names, folder_names(names), case.outputs, strict=True):
            attacks = {attack: each.by_class[label] for attack, each in weighed.items() if label in each.by_class}
            evidence = ClassEvidence(
                attacks=attacks,
                lookalikes=controls["lookalikes"][label],
                held_out=controls.get("held_out", {}).get(label),
                exposure=max((each.exposure for each in attacks.values() if each.exposure), default=None),
                private_images=int(counts[label]),
                decoy_margin=float(bars[label]),
            )
            model_leaks = bool(findings.pooled and findings.pooled.leaks)
            decision = decide(evidence, len(panel.splits.calibration), doubts.get(label), model_leaks)
            findings.classes.append(
                ClassResult(name=name, output=output, folder=folder, **vars(evidence), **vars(decision))
            )
        if scores:
            findings.galleries = _galleries(case, findings.classes, scores, lookalikes)
            findings.nearness = _nearness(scores, scorer.private)
        if templates:
            findings.line_ups = dict(zip(names, crowd.line_ups(templates.vectors[case.outputs]), strict=True))


def _nearness(scores: Mapping[str, Scores], private: ImageSet) -> dict[int, float]:
    """1 / (1 + distance), to the closest of the reconstructions whose nearest image it is."""
    rows = private.rows[torch.cat([each.nearest_private for each in scores.values()]).numpy()]
    values = 1 / (1 + torch.cat([each.knn_distance for each in scores.values()]).clamp_min(0).sqrt())
    return dict(sorted(zip(rows.tolist(), values.tolist(), strict=True)))


def _galleries(
    case: Case, classes: list[ClassResult], scores: Mapping[str, Scores], lookalikes: ImageSet
) -> dict[str, Gallery]:
    scorer, public, galleries = case.panel.scorer, case.panel.splits.for_attacks, {}
    public_features = scorer.features(public)
    for label, described in zip(case.classes, classes, strict=True):
        order = sorted(
            (name for name in scores if name in described.attacks),
            key=lambda name: (name != described.attack, -described.attacks[name].margin),
        )
        rows = {name: np.flatnonzero(scores[name].images.labels == label)[:GALLERY_WIDTH] for name in order}
        best, shown = scores[order[0]], rows[order[0]]
        galleries[described.name] = Gallery(
            {name: scores[name].images.subset(rows[name]) for name in order},
            scorer.private.subset(best.nearest_private[shown].numpy()),
            public.subset(nearest(best.features[shown], public_features)[1].numpy()),
            lookalikes.subset(lookalikes.labels == label),
        )
    return galleries


def _lookalikes(case: Case) -> ImageSet:
    """They are found for all the audited classes at once, which costs no more."""
    adversary, calibration, audited = case.strongest, case.panel.splits.calibration, case.panel.inputs.audited
    outputs = [case.target.models[0].outputs[label] for label in audited]
    with case.panel.seed.child("model").as_global(adversary.compute.device):
        artefact = adversary.store.artefact("lookalikes", calibration.fingerprint, outputs)
        positions = artefact.get(lambda: find_lookalikes(adversary, calibration, outputs))
    return as_control(calibration, positions[[audited.index(label) for label in case.classes]], case.classes)
