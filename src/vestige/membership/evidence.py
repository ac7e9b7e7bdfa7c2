"""Runs the attacks, both controls and the checks, and gathers all that the verdict rests on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vestige.core.progress import console
from vestige.membership import scopes
from vestige.membership.blind import blind_scores
from vestige.membership.checks import Observed, run_checks
from vestige.membership.plan import MembershipPlan
from vestige.membership.queries import QueriedModel, Queries
from vestige.membership.references import Reference, Trainer
from vestige.membership.signals import Answers, Signals
from vestige.membership.verdict import Evidence, leaks, strongest
from vestige.results.membership import MembershipControl, MembershipFigures
from vestige.targets.classifier import Classifier
from vestige.targets.fingerprint import digest_of


@dataclass(frozen=True, eq=False)
class Examination:
    """The evidence, and what else the results show of how it was gathered."""

    evidence: Evidence
    scores: scopes.Scores
    is_right: np.ndarray
    blind: MembershipFigures
    control: MembershipControl
    references: int


def examine(plan: MembershipPlan) -> Examination:
    audit = plan.audit
    audit_set = plan.audit_set
    names = audit.inputs.classes.names
    store = audit.store.within(audit.compute.describe())
    trainer = Trainer(audit_set, len(names), plan.targets[0].task, store, audit.compute)
    references = plan.user_references or trainer.references(plan.settings, plan.architecture, plan.seed)

    console.print(f"Asking the model about {len(audit_set.images):,} training and test images.")
    answers = [_ask(target, plan) for target in plan.targets]
    together = _signals(Answers(*torch.stack(answers).mean(0)), audit_set.labels, references, plan)
    apart = [replace(together, answers=Answers(*each)) for each in answers]
    scores = _scores(together, plan)
    if len(apart) > 1:
        # An outsider may ask each model alone, and one that leaks would hide in the mean.
        for number, signals in enumerate(apart, 1):
            scores |= {f"{name}, model {number}": each for name, each in _scores(signals, plan).items()}

    without_model = {"blind": blind_scores(audit_set, together.expected, plan.seed)}
    blind_scopes = scopes.of_images(without_model, audit_set), scopes.of_people(without_model, audit_set)
    blind = [scope.attacks["blind"] for scope in blind_scopes if scope]
    control = _control(trainer, references, plan)
    evidence = Evidence(
        images=scopes.of_images(scores, audit_set),
        people=scopes.of_people(scores, audit_set),
        classes=scopes.of_classes(scores, audit_set, names),
        checks=run_checks(Observed(audit, audit_set, plan.is_noisy, apart, blind)),
        is_control_found=control.found,
    )
    return Examination(evidence, scores, together.answers.is_right.numpy(), blind[0], control, len(references))


def _ask(target: Classifier, plan: MembershipPlan) -> Tensor:
    audit = plan.audit
    images = plan.audit_set.images
    labels = plan.audit_set.labels
    outputs = audit.target.models[0].outputs
    seed = plan.seed.child("queries")
    model = QueriedModel(target, outputs, target.task, images, audit.compute)
    key = target.fingerprint, audit.target.access, outputs, images.fingerprint, digest_of([labels]), plan.queries, seed
    artefact = audit.store.artefact("membership-answers", audit.compute.describe(), *key)
    return artefact.get(lambda: model.ask(labels, plan.queries, seed))


def _signals(answers: Answers, labels: Tensor, references: Sequence[Reference], plan: MembershipPlan) -> Signals:
    log_odds = torch.stack([each.model.ask(labels, Queries(), plan.seed)[0] for each in references])
    trained_on = torch.from_numpy(np.stack([each.trained_on for each in references]))
    return Signals(answers, log_odds, trained_on, plan.settings)


def _scores(signals: Signals, plan: MembershipPlan) -> dict[str, np.ndarray]:
    return {name: attack.scores_of(signals, name).double().numpy() for name, attack in plan.attacks.items()}


def _control(trainer: Trainer, references: Sequence[Reference], plan: MembershipPlan) -> MembershipControl:
    """Runs the same attacks, with the same access and images, on a model that is known to leak."""
    model, labels = trainer.control(plan.seed.child("control"))
    answers = Answers(*model.ask(labels, replace(plan.queries, repeats=1), plan.seed.child("queries")))
    scope = scopes.of_images(_scores(_signals(answers, labels, references, plan), plan), plan.audit_set)
    name = strongest(scope)
    best = scope.attacks[name]
    return MembershipControl(
        found=leaks(scope), attack=name, auc=best.auc, tpr_at_1_percent_fpr=best.tpr_at_1_percent_fpr
    )
