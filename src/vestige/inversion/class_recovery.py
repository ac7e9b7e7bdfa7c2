"""What a class looks like: scores the attacks and the controls alike, and decides each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from vestige.attacks.base import need_of
from vestige.data.images import ImageSet
from vestige.inversion.cautions import doubts_of
from vestige.inversion.evidence import evidence_of, median_exposure, result_of, weigh_pictures, weigh_templates
from vestige.inversion.exposure import Crowd, LineUp
from vestige.inversion.outcomes import Outcome, PictureOutcome, TemplateOutcome
from vestige.inversion.pairs import paired_figures
from vestige.inversion.trial import Trial
from vestige.inversion.verdict import POOLED_RATE, decide
from vestige.judging.decoys import bar_for, decoy_count, make_decoys
from vestige.judging.scoring import Scorer, Scores
from vestige.results import AttackResult, ClassEvidence, ClassResult, Figures, Pooled
from vestige.runs.publishing import folder_names
from vestige.thresholds import FEWEST_CALIBRATION_IMAGES


@dataclass
class Weighing:
    scorer: Scorer
    scores: dict[str, Scores]
    lookalikes: ImageSet
    attacks: dict[str, AttackResult] = field(default_factory=dict)
    classes: list[ClassResult] = field(default_factory=list)
    controls: dict[str, Figures] = field(default_factory=dict)
    line_ups: dict[str, LineUp] = field(default_factory=dict)
    pooled: Pooled | None = None
    decoys: int = 0

    def undecided(self, classes: Sequence[int]) -> list[int]:
        settled = ("data", "signs") if self.pooled and self.pooled.leaks else ("data",)
        described = zip(classes, self.classes, strict=True)
        return [label for label, each in described if each.verdict != "leaks" and each.cause not in settled]


def weigh(
    outcomes: Mapping[str, Outcome], trial: Trial, scorer: Scorer, classes: Sequence[int], picture_tests: int
) -> Weighing:
    judges = trial.judges
    with judges.seed.child("judging").as_global(judges.compute.device):
        pictures = {name: each for name, each in outcomes.items() if isinstance(each, PictureOutcome)}
        scores = {name: scorer.score(each.reconstructions) for name, each in pictures.items() if each.originals is None}
        templates = {name: each for name, each in outcomes.items() if isinstance(each, TemplateOutcome)}
        fitted = next((each.templates for each in templates.values()), None)
        crowd = Crowd.of(judges, scorer, classes, fitted.space if fitted else None)
        bars, decoys = torch.zeros(scorer.judge.classes), 0
        if scores and len(judges.splits.calibration) >= FEWEST_CALIBRATION_IMAGES:
            shares = picture_tests * (2 if templates else 1)
            made = make_decoys(trial.adversary(trial.target.access), decoys := decoy_count(shares))
            bars = bar_for(scorer.margins_for_every_class(made), shares)
        # A picture is never searched with in the features of the network that guided it.
        unguided = Crowd.of(judges, scorer, classes, None, by_judge=judges.recognisers.are_related)
        weighed = {
            name: weigh_templates(templates[name], trial, crowd)
            if name in templates
            else weigh_pictures(
                pictures[name],
                scores[name],
                next(iter(scores.values())),
                trial,
                unguided if need_of(each.attack) == "guide" else crowd,
            )
            for name, each in outcomes.items()
            if name in scores or name in templates
        }
        found = Weighing(scorer, scores, trial.lookalikes(classes), decoys=decoys)
        found.attacks |= {name: each.result for name, each in weighed.items()}
        if weighed:
            p_value = min(1.0, (picture_tests + len(templates)) * min(x.pooled_p_value for x in weighed.values()))
            found.pooled = Pooled(p_value=p_value, leaks=p_value <= POOLED_RATE)
        held_out = judges.splits.held_out.subset(np.isin(judges.splits.held_out.labels, classes))
        controls = {}
        for control, images, queries in (
            ("lookalikes", found.lookalikes, found.lookalikes),
            ("held_out", held_out, crowd.reference),
        ):
            if len(images):
                controls[control], _ = evidence_of(scored := scorer.score(images), queries, crowd)
                found.controls[control] = replace(scorer.figures(scored), exposure=median_exposure(controls[control]))
        for name, each in pictures.items():
            if each.originals is not None:
                scored = scorer.score(each.reconstructions)
                result = result_of("input", each, scored, trial.accepts(each.reconstructions), scorer)
                paired = paired_figures(each.originals, each.reconstructions, judges.splits.for_attacks, judges.compute)
                found.attacks[name] = replace(result, **paired)

        names, outputs = [judges.inputs.classes.names[label] for label in classes], trial.outputs_of(classes)
        doubts, counts = doubts_of(trial.target, trial.options), np.bincount(judges.inputs.private.labels)
        for label, name, folder, output in zip(classes, names, folder_names(names), outputs, strict=True):
            attacks = {attack: each.by_class[label] for attack, each in weighed.items() if label in each.by_class}
            evidence = ClassEvidence(
                attacks=attacks,
                lookalikes=controls["lookalikes"][label],
                held_out=controls.get("held_out", {}).get(label),
                exposure=max((each.exposure for each in attacks.values() if each.exposure), default=None),
                private_images=int(counts[label]),
                decoy_margin=float(bars[label]),
            )
            model_leaks = bool(found.pooled and found.pooled.leaks)
            decision = decide(evidence, len(judges.splits.calibration), doubts.get(label), model_leaks)
            found.classes.append(
                ClassResult(name=name, output=output, folder=folder, **vars(evidence), **vars(decision))
            )
        if fitted:
            found.line_ups = dict(zip(names, crowd.line_ups(fitted.vectors[outputs]), strict=True))
        return found
