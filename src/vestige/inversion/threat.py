"""The class threat: plans the attacks, runs them in stages, and gives each class a verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from vestige.attacks.cost import Scale
from vestige.attacks.suites import ATTACKS, SUITES
from vestige.attacks.transfer import TransferSettings
from vestige.cluster.engine import described, engine_for
from vestige.core.keyed_hash import keyed_hash
from vestige.core.progress import console
from vestige.core.rng import Seed
from vestige.errors import InputError, Problems
from vestige.forecast.estimate import Part
from vestige.forecast.pace import Pace
from vestige.inversion import cost
from vestige.inversion.cautions import cautions_of_classes
from vestige.inversion.class_recovery import Weighing, weigh
from vestige.inversion.exposure import PLANTED
from vestige.inversion.galleries import galleries_of, nearness_of
from vestige.inversion.outcomes import Outcome, PictureOutcome
from vestige.inversion.pairs import pairs_of
from vestige.inversion.plan import Plan, make_plan, networks_needed
from vestige.inversion.positive_control import with_positive_control
from vestige.inversion.secrecy import NO_SECRET, classes_are_public
from vestige.inversion.trial import Trial
from vestige.inversion.wording import finding_of
from vestige.judging.extra_figures import MetricSettings, load_extra_inputs
from vestige.judging.judge import JudgeSettings
from vestige.judging.judges import Judges
from vestige.judging.recogniser import RecogniserSettings
from vestige.judging.recogniser_choice import choose_recognisers
from vestige.judging.splits import Splits
from vestige.options import Options
from vestige.priors.files import require_prior
from vestige.results import Chance, ClassResult, Controls, NoImages, VerifierFacts, worst_of
from vestige.settings import changes_for, configure_owner
from vestige.threat import Audit, Findings, Section, Threat


@dataclass(frozen=True)
class ClassPlan:
    audit: Audit
    judges: Judges
    attacks: Plan
    are_public: bool
    """Whether the public data holds the same classes, so that they are no secret."""


class ClassThreat(Threat[ClassPlan]):
    """Asks whether an outsider can learn from the model what a class looks like."""

    title = "What the classes look like"
    needs_public_images = True

    @property
    def settings(self) -> Mapping[str, type]:
        others = {"shadow": TransferSettings, "judge": JudgeSettings, "metrics": MetricSettings}
        return {**ATTACKS, **others, "recogniser": RecogniserSettings}

    def check(self, options: Options, is_tested: bool) -> None:
        if options.attack and not is_tested:
            raise InputError("--attack is for the class threat. Choose membership's with --set membership.attacks.")
        problems = Problems()
        for name in options.attack or ():
            with problems.gather():
                ATTACKS[name]
        if options.prior is not None:
            with problems.gather():
                require_prior(options.prior)
        suite = {} if options.attack else SUITES[options.access or "white-box"][options.effort]
        for owner, kind in self.settings.items():
            if changes_for(owner, options.settings):
                with problems.gather():
                    configure_owner(kind, owner, options.effort, options.settings, suite.get(owner))
        problems.raise_if_any()

    def plan(self, audit: Audit) -> ClassPlan:
        options = audit.options
        inputs = audit.inputs
        target = audit.target
        seed = Seed(options.seed)
        extras = load_extra_inputs(options, inputs)
        splits = Splits.of(inputs.private, inputs.public, options.effort, seed)
        are_public = classes_are_public(inputs.targets[0], splits, audit.store, audit.compute)
        if are_public:
            console.print(NO_SECRET)
        needs = networks_needed(options, target.access, inputs.public.size)
        recognisers = choose_recognisers(needs, options, inputs, splits, audit.store, audit.compute)
        store = audit.store.within(options.seed, audit.compute.describe())
        judges = Judges(inputs, splits, recognisers, extras, store, seed, audit.compute)
        scale = Scale(
            size=inputs.public.size,
            channels=inputs.public.channels,
            outputs=target.models[0].classifier.outputs,
            classes=len(inputs.audited),
            public_images=len(splits.for_attacks),
        )
        attacks = make_plan(
            options,
            scale,
            target.access,
            len(target.models),
            lacking=recognisers.lacking,
            has_faulty_gradient=target.gradient_fault is not None,
            trains_judge=judges.trains_its_judge,
            in_one_stage=audit.skips_nothing,
        )
        attacks.check()
        return ClassPlan(audit, judges, attacks, are_public)

    def estimate(self, plan: ClassPlan, pace: Pace) -> Iterable[Part]:
        workload = cost.measure_workload(plan.attacks, plan.judges, plan.audit.target, pace)
        return cost.estimate(plan.attacks, workload, pace)

    def run(self, plan: ClassPlan, earlier: Mapping[str, Findings]) -> Findings:
        options = plan.audit.options
        classes = plan.audit.inputs.audited
        outcomes: dict[str, Outcome] = {}
        with engine_for(options.ray, options.threads) as engine:
            trial = Trial(plan.audit.target, plan.judges, options, engine)
            trial.check_workers(plan.attacks.attacks)
            undecided = classes
            for stage in plan.attacks.stages:
                outcomes |= {name: trial.attack(name, attack, undecided) for name, attack in stage.attacks.items()}
                scorer = plan.judges.scorer(stage.judge)
                weighing = weigh(outcomes, trial, scorer, classes, plan.attacks.picture_tests)
                undecided = weighing.undecided(classes)
                if not undecided:
                    break
            verdicts = with_positive_control(trial, scorer, plan.attacks.attacks, weighing.classes)
        is_brief = stage.judge != plan.attacks.stages[-1].judge
        return _findings(plan, trial, outcomes, weighing, verdicts, is_brief)


def _findings(
    plan: ClassPlan,
    trial: Trial,
    outcomes: Mapping[str, Outcome],
    weighing: Weighing,
    classes: list[ClassResult],
    is_brief: bool,
) -> Findings:
    audit = plan.audit
    judges = plan.judges
    scorer = weighing.scorer
    finding = finding_of(classes, len(audit.target.models), weighing.pooled)
    cautions = cautions_of_classes(judges, scorer.judge, audit.target, audit.options)
    if plan.are_public:
        classes = [replace(each, reason=NO_SECRET) if each.verdict == "inconclusive" else each for each in classes]
        cautions = {"no_secret": NO_SECRET} | cautions
    pictures = {name: each for name, each in outcomes.items() if isinstance(each, PictureOutcome)}
    by_label = dict(zip(audit.inputs.audited, classes, strict=True))
    shows_pictures = audit.options.private_images is not False
    context: dict[str, Any] = {"galleries": {}, "line_ups": {}, "pairs": None}
    if shows_pictures:
        public = judges.splits.for_attacks
        context["galleries"] = galleries_of(by_label, weighing.scores, weighing.lookalikes, public, scorer)
        context["line_ups"] = weighing.line_ups
    if audit.options.private_images:
        context["pairs"] = pairs_of(pictures, scorer.judge, judges.store, judges.compute)
    models = trial.models_at(audit.target.access)
    return Findings(
        verdict=worst_of(each.verdict for each in classes),
        finding=finding,
        section=Section(
            Path(__file__).with_name("section.html.jinja"),
            context | {"planted": PLANTED},
        ),
        results=_results(plan, outcomes, weighing, is_brief) | {"classes": classes},
        run_facts={
            "public_images_used": len(judges.splits.for_attacks),
            "search_precision": ["bf16" if each.dtype == torch.bfloat16 else "fp32" for each in models],
            "face_model": judges.extras.face.name if judges.extras.face else None,
        },
        cautions=cautions,
        queries=sum(each.queries for each in weighing.attacks.values()),
        pictures={name: each.reconstructions for name, each in pictures.items()},
        image_scores={"nearness": nearness_of(weighing.scores, scorer.private)},
    )


def _results(plan: ClassPlan, outcomes: Mapping[str, Outcome], weighing: Weighing, is_brief: bool) -> dict[str, Any]:
    """Returns the keys of `results.json` that describe the attacks, their controls and the judge."""
    scorer = weighing.scorer
    splits = plan.judges.splits
    attacks = {name: weighing.attacks[name] for name in outcomes}
    pictures_of_classes = [attacks[name] for name in weighing.scores] or attacks.values()
    count = scorer.judge.classes
    rate = scorer.verifier.false_accept_rate
    recognisers = plan.judges.recognisers
    recogniser = None
    if recognisers.recogniser and recognisers.for_templates:
        recogniser = replace(recognisers.recogniser.facts, templates_by=recognisers.for_templates.name)
    return {
        "attacks": attacks,
        "skipped": [name for name in plan.attacks.attacks if name not in outcomes],
        "controls": Controls(
            prior_only=max((each.prior_only for each in pictures_of_classes), key=lambda x: (x.verified, x.top1)),
            lookalikes=weighing.controls["lookalikes"],
            held_out=weighing.controls.get("held_out") or NoImages(),
        ),
        "chance": Chance(top1=1 / count, top5=5 / count if count > 5 else None, verified=rate),
        "verifier": VerifierFacts(
            false_accept_rate=rate, public_images=scorer.verifier.calibration_images, decoys=weighing.decoys
        ),
        "shift": scorer.shift(splits.for_attacks),
        # The judge's own key is a plain hash of the private images.
        "judge": replace(scorer.judge.facts, key=keyed_hash(scorer.judge.facts.key), is_brief=is_brief),
        "recogniser": recogniser,
        "crowd": len(splits.crowd),
        "pooled": weighing.pooled,
        "workers": described(worker for outcome in outcomes.values() for worker in outcome.workers),
    }
