"""The class threat: plans the attacks, runs them in stages, and gives each class a verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import cast

from vestige.attacks.cost import Scale
from vestige.attacks.suites import ATTACKS, SUITES
from vestige.attacks.transfer import TransferSettings
from vestige.cluster.engine import engine_for
from vestige.core.progress import console
from vestige.core.rng import Seed
from vestige.errors import InputError, Problems
from vestige.forecast.estimate import Part
from vestige.forecast.pace import Pace
from vestige.inputs.recogniser import RecogniserSettings
from vestige.inversion import cost
from vestige.inversion.findings import findings_of
from vestige.inversion.plan import Plan, make_plan, networks_needed
from vestige.inversion.secrecy import NO_SECRET, classes_are_public
from vestige.inversion.stages import run_stages
from vestige.inversion.trial import Trial
from vestige.judging.extra_figures import MetricSettings, load_extra_inputs
from vestige.judging.judge import JudgeSettings
from vestige.judging.judges import Judges
from vestige.judging.recogniser_choice import choose_recognisers
from vestige.judging.splits import Splits
from vestige.options import Options
from vestige.priors.files import require_prior
from vestige.results import Results
from vestige.results.base import Verdict
from vestige.results.classes import ClassResult
from vestige.settings import changes_for, configure_owner
from vestige.threat import Audit, Findings, Measure, Subject, Threat
from vestige.thresholds import SMALL_FACTOR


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
    judges_each_class = True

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
        splits = replace(splits, for_attacks=target.open_to_attacks(splits.for_attacks))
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
            has_verifier=target.verifier is not None,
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
        with engine_for(options.ray, options.threads) as engine:
            trial = Trial(plan.audit.target, plan.judges, options, engine)
            trial.check_workers(plan.attacks.attacks)
            with plan.judges.seed.child("judging").as_global(plan.audit.compute.device):
                examined = run_stages(plan.attacks, trial)
                return findings_of(examined, plan.attacks, plan.are_public)

    def subjects(self, results: Results) -> list[Subject]:
        recogniser = results.recogniser and results.recogniser.templates_by
        run = results.run
        footing = run.access, run.max_queries, run.effort, recogniser, {*results.attacks, *results.skipped}
        return [_subject(each, results.crowd or 0, footing) for each in results.classes]


def _subject(described: ClassResult, crowd: int, footing: object) -> Subject:
    measures = {}
    if described.exposure is not None and described.doubt is None:
        _, high = described.exposure_interval or (0, described.exposure)
        doubled = SMALL_FACTOR * described.exposure
        # A crowd cannot show that an exposure beyond its own size has grown.
        excuses = doubled if described.was_tested and doubled <= crowd else None
        measures["exposure"] = Measure(described.exposure, high, excuses)
    return Subject(
        name=described.name,
        verdict="not_detected" if described.is_cleared else cast(Verdict, described.verdict),
        measures=measures,
        has_other_evidence=described.has_confirmed_pictures,
        footing=footing,
    )
