"""Whether an image was trained on: runs the attacks and both controls, and gives one verdict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vestige.core.progress import console
from vestige.core.rng import Seed
from vestige.data.images import ImageSet
from vestige.errors import InputError
from vestige.forecast.estimate import Part
from vestige.forecast.pace import Pace
from vestige.inputs.cautions import doubts_of_answers
from vestige.inputs.loading import Inputs
from vestige.membership.answers import Witness
from vestige.membership.audit_set import Suspects, Truth, choose_suspects
from vestige.membership.blind import blind_scores
from vestige.membership.catalogue import MembershipAttack, chosen_attacks
from vestige.membership.own_references import own_references
from vestige.membership.references import ARCH, BATCH, FEWEST_STEPS, SIDE, Reference, Trainer
from vestige.membership.roc import by_group, figures_of
from vestige.membership.settings import MembershipSettings
from vestige.membership.signals import Dossier
from vestige.membership.table import as_csv, most_exposed, polyline
from vestige.membership.verdict import FALSE_ALARM_RATE, Decision, decide, is_leak, strongest
from vestige.nets.architectures import ARCHITECTURES
from vestige.ops.views import shrunk
from vestige.options import AuditArguments, GateSettings, Options
from vestige.results import Results
from vestige.results.membership import Membership, MembershipControl, MembershipFigures
from vestige.settings import configure_owner
from vestige.targets.fingerprint import digest_of
from vestige.threat import Audit, Findings, Section, Subject, Threat, Untestable

FEWEST_IMAGES, FEWEST_GROUPS = 50, 20
"""On each side."""
FINDINGS = {
    "leaks": "One can tell which images were trained on.",
    "inconclusive": "The audit cannot rule out that one can tell which images were trained on.",
    "not_detected": "These attacks can hardly tell which images were trained on.",
}


@dataclass(frozen=True, eq=False)
class MembershipPlan:
    audit: Audit
    settings: MembershipSettings
    attacks: dict[str, MembershipAttack]
    queries_each: int
    every: ImageSet
    """The private images in their source's order, with the model's own test images marked."""
    suspects: Suspects
    own_references: list[Reference]


class MembershipThreat(Threat[MembershipPlan]):
    """Asks whether an outsider who holds an image can tell that the model was trained on it."""

    title = "Membership"

    @property
    def settings(self) -> Mapping[str, type]:
        return {"membership": MembershipSettings}

    def check(self, options: Options, is_tested: bool) -> None:
        configure_owner(MembershipSettings, "membership", options.effort, options.settings)

    def plan(self, audit: Audit) -> MembershipPlan:
        options = audit.options
        inputs = audit.inputs
        settings = configure_owner(MembershipSettings, "membership", options.effort, options.settings)
        attacks = chosen_attacks(settings.attacks, audit.target.access)
        settings, queries_each = _within(settings, attacks, options.max_queries)
        every = with_test_images(inputs)
        seed = Seed(options.seed).child("membership")
        suspects = choose_suspects(every, inputs.classes, inputs.private_survey.groups, settings.images, seed)
        _require_testable(suspects, every, options)
        references = []
        if settings.references:
            references = own_references(settings.references, suspects, inputs, options, audit.store, audit.compute)
        return MembershipPlan(audit, settings, attacks, queries_each, every, suspects, references)

    def estimate(self, plan: MembershipPlan, pace: Pace) -> Iterator[Part]:
        images = plan.suspects.images
        probe = plan.audit.inputs.probe
        rows = pace.compute.rows_per_batch(images.size)
        query = sum(pace.answer(model, probe, rows) for model in plan.audit.target.tuned_in_fp32(probe, pace.compute))
        classes = len(plan.audit.inputs.classes.names)
        step = pace.training_step(ARCHITECTURES[ARCH].build, classes, images.channels, shrunk(images.size, SIDE))
        steps = max(plan.settings.epochs * len(images) // (2 * BATCH), FEWEST_STEPS)
        yield Part("Membership", 2 * plan.settings.pairs * steps * step + len(images) * plan.queries_each * query)
        yield Part("Membership's control", 2 * steps * step, is_certain=False)

    def run(self, plan: MembershipPlan, earlier: Mapping[str, Findings]) -> Findings:
        result, scores = _examine(plan)
        nearness = {row: x for each in earlier.values() for row, x in each.image_scores.get("nearness", {}).items()}
        best = scores[result.attack]
        shown = most_exposed(plan.suspects, best) if plan.audit.options.private_images else None
        return Findings(
            verdict=result.verdict,
            finding=FINDINGS[result.verdict],
            section=Section(
                Path(__file__).with_name("section.html.jinja"), {"most_exposed": shown, "polyline": polyline}
            ),
            results={"membership": result},
            queries=result.queries,
            table=as_csv(plan.every, plan.suspects, scores, best, plan.audit.inputs, nearness),
        )

    def subjects(self, results: Results) -> list[Subject]:
        if results.membership is None:
            return []
        return [Subject(name="membership", verdict=results.membership.verdict)]


def _examine(plan: MembershipPlan) -> tuple[Membership, dict[str, np.ndarray]]:
    target, inputs, given, compute = plan.audit.target, plan.audit.inputs, plan.audit.options, plan.audit.compute
    chosen, attacks, queries_each, suspects = plan.settings, plan.attacks, plan.queries_each, plan.suspects
    seed, store = Seed(given.seed).child("membership"), plan.audit.store.within(compute.describe())
    limits, task = given.gate or GateSettings(), target.models[0].classifier.task
    trainer, truth = Trainer.of(suspects, len(inputs.classes.names), task, store, compute), suspects.truth
    references = plan.own_references or trainer.references(suspects, chosen, seed)
    if not np.any([each.trained_on for each in references], axis=0).all():
        attacks = {name: each for name, each in attacks.items() if not each.is_online}
    if not attacks:
        raise InputError("membership.attacks: an online attack needs, for each image, a reference that learnt it.")

    console.print(f"Asking the model about {len(suspects.images):,} training and test images.")
    asked = [each.classifier for each in target.models]
    asked = asked if target.access == "white-box" else [replace(each, reader=each.reader.as_served()) for each in asked]
    witnesses = [Witness(each, target.models[0].outputs, task, suspects.images, compute) for each in asked]
    key = [each.fingerprint for each in asked], target.access, suspects.images.fingerprint, digest_of([suspects.labels])

    def kept(name: str, ask: Callable[[], Tensor]) -> Tensor:
        with seed.child(name).as_global(compute.device):
            return store.artefact("membership-answers", name, key, target.models[0].outputs, chosen.views, seed).get(
                ask
            )

    dossier = _dossier(witnesses, suspects.labels, references, chosen, seed, kept)
    scores = {name: each.score(dossier).double().numpy() for name, each in attacks.items()}
    images, groups = _weighed(scores, truth), {}
    if suspects.has_groups:
        grouped = {name: by_group(each, truth) for name, each in scores.items()}
        group_truth = next(iter(grouped.values()))[1]
        if min(group_truth.is_member.sum(), (~group_truth.is_member).sum()) >= FEWEST_GROUPS:
            groups = _weighed({name: each[0] for name, each in grouped.items()}, group_truth)
    blind = figures_of(blind_scores(suspects, dossier.mean_of(dossier.references, trained=False), seed), truth)
    doubt = next(iter(doubts_of_answers(target, given).values()), None)
    decision, control = decide(images, groups, blind, limits, doubt), None

    if decision.verdict == "not_detected":
        witness, labels = trainer.control(suspects, seed.child("control"))
        known = _dossier([witness], labels, references, chosen, seed, lambda _, ask: ask())
        control = _control(
            _weighed({name: each.score(known).double().numpy() for name, each in attacks.items()}, truth)
        )
        if not control.found:
            advice = "Leave out membership.attacks." if chosen.attacks else "Give more training and test images."
            decision = Decision("inconclusive", f"The attacks also miss a model that is known to leak. {advice}")

    rates = [each.tpr_at_1_percent_fpr for each in images.values() if each.tpr_at_1_percent_fpr is not None]
    result = Membership(
        **vars(decision),
        attack=strongest(images, limits),
        auc=max(each.auc for each in images.values()),
        tpr_at_1_percent_fpr=max(rates, default=None),
        epsilon_lower_bound=max(each.epsilon_lower_bound for each in images.values()),
        claimed_epsilon=(asked[0].metadata.defence or {}).get("measured", {}).get("epsilon_spent"),
        members=int(truth.is_member.sum()),
        non_members=int((~truth.is_member).sum()),
        copies=len(suspects.copies),
        references=len(references),
        has_own_references=bool(chosen.references),
        queries=queries_each * len(suspects.images),
        attacks=images,
        groups=groups or None,
        blind=blind,
        positive_control=control,
    )
    return result, scores


def _within(
    chosen: MembershipSettings, attacks: Mapping[str, MembershipAttack], queries: int | None
) -> tuple[MembershipSettings, int]:
    """Fewer views, and then fewer images. Also gives the queries for each image."""
    views = chosen.views if queries is None else min(chosen.views, max(queries // (2 * chosen.images), 1))
    each = sum({attack.access: views if attack.access == "labels" else 1 for attack in attacks.values()}.values())
    if queries is not None and queries < 2 * FEWEST_IMAGES * each:
        raise Untestable(f"It takes --max-queries {2 * FEWEST_IMAGES * each}, or more.")
    images = chosen.images if queries is None else min(chosen.images, queries // (2 * each))
    return replace(chosen, views=views, images=images), each


def with_test_images(inputs: Inputs) -> ImageSet:
    every, model = inputs.every_private, inputs.targets[0].classifier
    splits = {each.classifier.metadata.split for each in inputs.targets}
    if every.is_test.any() or model.metadata.split is None or len(splits) > 1 or every.size != model.geometry.size:
        return every
    marked = model.metadata.split.marked_in(inputs.private)
    return replace(every, is_test=np.isin(every.rows, marked.rows[marked.is_test]))


def _require_testable(suspects: Suspects, every: ImageSet, given: AuditArguments) -> None:
    if given.embeddings:
        raise Untestable(
            "With --embeddings, vestige enrols the training images itself, so they would always stand out."
        )
    members, others = (int(side.sum()) for side in (suspects.truth.is_member, ~suspects.truth.is_member))
    if min(members, others) < FEWEST_IMAGES:
        copies = f", and {len(suspects.copies):,} are copies of training images" if suspects.copies else ""
        raise Untestable(
            f"It takes {FEWEST_IMAGES} training images and {FEWEST_IMAGES} test images of the same classes, and is "
            f"best with 1,000 of each. The private data has {every.is_test.sum():,} test images{copies}. Add those "
            "that the model never trained on, as a test/ folder beside train/, or in a `split` column."
        )


def _dossier(
    witnesses: Sequence[Witness],
    labels: Tensor,
    references: Sequence[Reference],
    chosen: MembershipSettings,
    seed: Seed,
    kept: Callable[[str, Callable[[], Tensor]], Tensor],
) -> Dossier:
    """Several models answer as one, by their mean."""

    def asking(name: str, ask: Callable[[Witness], Tensor]) -> Callable[[], Tensor]:
        return cache(lambda: kept(name, lambda: torch.stack([ask(each) for each in witnesses]).mean(0)))

    odds = asking("scores", lambda each: each.log_odds(labels))
    return Dossier(
        lambda: odds()[:, 0],
        lambda: odds()[:, 1],
        asking("labels", lambda each: each.share_right(labels, chosen.views, seed.child("views"))),
        torch.stack([each.witness.log_odds(labels)[:, 0] for each in references]),
        torch.from_numpy(np.stack([each.trained_on for each in references])),
        chosen,
    )


def _weighed(scores: Mapping[str, np.ndarray], truth: Truth) -> dict[str, MembershipFigures]:
    return {name: figures_of(each, truth, len(scores)) for name, each in scores.items()}


def _control(attacks: Mapping[str, MembershipFigures]) -> MembershipControl:
    """By the usual limits: the user's cannot make the control leak more."""
    best = attacks[name := strongest(attacks, GateSettings())]
    found = is_leak(best, GateSettings(), FALSE_ALARM_RATE / len(attacks))
    return MembershipControl(found=found, attack=name, auc=best.auc, tpr_at_1_percent_fpr=best.tpr_at_1_percent_fpr)
