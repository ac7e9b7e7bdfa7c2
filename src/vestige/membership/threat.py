"""The membership threat: plans the audit, gathers the evidence, and gives one verdict."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from vestige.attacks.cost import TRAINING
from vestige.core.progress import console
from vestige.forecast.estimate import Part
from vestige.forecast.pace import Pace
from vestige.membership.checks import Observed, run_checks
from vestige.membership.evidence import Examination, examine
from vestige.membership.plan import MembershipPlan, make_plan
from vestige.membership.references import control_steps, reference_steps
from vestige.membership.sample_size import describe, shortfall
from vestige.membership.scopes import Scope
from vestige.membership.settings import MembershipSettings
from vestige.membership.table import as_csv, most_exposed, polyline
from vestige.membership.verdict import decide, leaks, strongest, worst_of
from vestige.membership.wording import FINDINGS, Wording, most_exposed_first, wording_of
from vestige.nets.small_cnns import cnn
from vestige.options import Options
from vestige.results import Results
from vestige.results.base import Verdict
from vestige.results.membership import Membership, MembershipClass
from vestige.settings import configure_owner
from vestige.threat import Audit, Findings, Measure, Section, Subject, Threat
from vestige.thresholds import MEMBERSHIP_AUC_LIMIT, MEMBERSHIP_TPR_LIMIT, SMALL_MEMBERSHIP_CHANGE
from vestige.training.small_network import BATCH, small_size

TEMPLATE = Path(__file__).with_name("section.html.jinja")
LIMITS = {"auc": MEMBERSHIP_AUC_LIMIT, "tpr": MEMBERSHIP_TPR_LIMIT}


class MembershipThreat(Threat[MembershipPlan]):
    """Asks whether an outsider who holds an image can tell that the model was trained on it."""

    title = "Membership"

    @property
    def settings(self) -> Mapping[str, type]:
        return {"membership": MembershipSettings}

    def check(self, options: Options, is_tested: bool) -> None:
        configure_owner(MembershipSettings, "membership", options.effort, options.settings)

    def plan(self, audit: Audit) -> MembershipPlan:
        plan = make_plan(audit)
        console.print(" ".join([describe(plan.audit_set), *(shortfall(plan.audit_set) or ())]))
        for name, check in run_checks(Observed(audit, plan.audit_set, plan.is_noisy)).items():
            if not check.passed:
                console.print(f"Membership cannot pass its check of {name}. {check.finding} {check.advice}")
        return plan

    def estimate(self, plan: MembershipPlan, pace: Pace) -> Iterator[Part]:
        images = plan.audit_set.images
        probe = plan.audit.inputs.probe
        rows = pace.compute.rows_per_batch(images.size)
        answers = [pace.answer(model, probe, rows) for model in plan.audit.target.tuned_in_fp32(probe, pace.compute)]
        small_step = pace.training_step(cnn, len(plan.audit.inputs.classes.names), images.channels, small_size(images))
        step = TRAINING * BATCH * answers[0] if plan.architecture else small_step
        steps = 0 if plan.user_references else 2 * plan.settings.pairs * reference_steps(plan.audit_set, plan.settings)
        training = steps * step + control_steps(plan.audit_set) * small_step
        yield Part("Membership's references", training, shared_as=("membership", plan.settings), needs_target=False)
        yield Part("Membership", len(images) * plan.queries.count * sum(answers))

    def run(self, plan: MembershipPlan, earlier: Mapping[str, Findings]) -> Findings:
        examination = examine(plan)
        verdict = decide(examination.evidence)
        wording = wording_of(verdict, examination.evidence, shortfall(plan.audit_set))
        result = _record(verdict, wording, examination, plan)
        nearness = {row: x for each in earlier.values() for row, x in each.image_scores.get("nearness", {}).items()}
        best = examination.scores[result.attack]
        pictures = most_exposed(plan.audit_set, best) if plan.audit.options.private_images else None
        return Findings(
            verdict=verdict,
            finding=FINDINGS[verdict],
            shown=wording.shown,
            harm=wording.meaning,
            # An inconclusive verdict's reason holds both its cause and the advice.
            next_step=wording.reason if verdict == "inconclusive" else wording.advice,
            glance=Section(TEMPLATE.with_name("glance.html.jinja"), {"limits": LIMITS}),
            section=Section(TEMPLATE, {"most_exposed": pictures, "polyline": polyline}),
            results={"membership": result},
            queries=result.queries,
            table=as_csv(plan, examination, nearness),
        )

    def subjects(self, results: Results) -> list[Subject]:
        found = results.membership
        if found is None:
            return []
        run = results.run
        subject = Subject(
            name="membership",
            verdict=found.verdict,
            measures=_measures(found),
            is_bounded=found.is_bounded,
            footing=(run.access, run.max_queries, run.effort, found.references, set(found.attacks)),
        )
        return [subject]


def _measures(found: Membership) -> dict[str, Measure]:
    """Returns no measure after a failed check or control, so that a baseline cannot excuse meaningless figures."""
    is_blunt = found.verdict != "leaks" and found.positive_control and not found.positive_control.found
    if is_blunt or not all(check.passed for check in found.checks.values()):
        return {}
    # Release 0.2.0 saved no worst figures.
    saved = [attacks for attacks in (found.attacks, found.groups) if attacks]
    worst = found.worst or worst_of([Scope(kind="images", attacks=each) for each in saved])
    return {
        "membership_auc": Measure(worst.auc, worst.auc_high, excuses=worst.auc + SMALL_MEMBERSHIP_CHANGE),
        "membership_tpr": Measure(worst.tpr, worst.tpr_high, excuses=worst.tpr + SMALL_MEMBERSHIP_CHANGE),
    }


def _record(verdict: Verdict, wording: Wording, examination: Examination, plan: MembershipPlan) -> Membership:
    audit_set = plan.audit_set
    truth = audit_set.truth
    evidence = examination.evidence
    attacks = evidence.images.attacks
    classes = most_exposed_first([scope for scope in evidence.classes if len(scope.classes) == 1])
    # Several models together have no one model's guarantee.
    claim = (plan.targets[0].metadata.defence or {}).get("measured", {}) if len(plan.targets) == 1 else {}
    return Membership(
        verdict=verdict,
        reason=wording.reason,
        meaning=wording.meaning,
        advice=wording.advice,
        attack=strongest(evidence.images),
        auc=max(each.auc for each in attacks.values()),
        tpr_at_1_percent_fpr=_highest_tpr(evidence.images),
        epsilon_lower_bound=max(each.epsilon_lower_bound for each in attacks.values()),
        claimed_epsilon=claim.get("epsilon_spent"),
        claim_assumes_public_start=bool(claim.get("assumes_public_start")),
        training_accuracy=float(np.average(examination.is_right, weights=truth.weights * truth.is_member)),
        test_accuracy=float(np.average(examination.is_right, weights=truth.weights * ~truth.is_member)),
        members=evidence.images.members,
        non_members=evidence.images.non_members,
        copies=len(audit_set.copies),
        near_copies=len(audit_set.near_copies),
        examined=audit_set.examined,
        references=examination.references,
        reference_kind="given" if plan.user_references else plan.settings.architecture,
        has_own_references=bool(plan.user_references),
        queries=plan.queries.count * len(audit_set.images),
        attacks=dict(attacks),
        groups=dict(evidence.people.attacks) if evidence.people else None,
        by_class={scope.classes[0]: _class_record(scope) for scope in classes},
        worst=worst_of(evidence.scopes),
        checks=dict(evidence.checks),
        is_bounded=evidence.is_complete,
        blind=examination.blind,
        positive_control=examination.control,
    )


def _class_record(scope: Scope) -> MembershipClass:
    best = max(scope.attacks.values(), key=lambda each: each.auc)
    return MembershipClass(
        leaks=leaks(scope),
        members=scope.members,
        non_members=scope.non_members,
        auc=best.auc,
        auc_interval=best.auc_interval,
        tpr_at_1_percent_fpr=_highest_tpr(scope),
    )


def _highest_tpr(scope: Scope) -> float | None:
    rates = (each.tpr_at_1_percent_fpr for each in scope.attacks.values())
    return max((rate for rate in rates if rate is not None), default=None)
