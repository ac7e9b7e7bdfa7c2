"""A small template attack that comes before all else, so that a model which plainly leaks is known to fail at once.

It can only prove a leak. The full attack uses the same images again, so their answers and features cost
nothing more.
"""

from dataclasses import replace

import numpy as np

from vestige.attacks.base import ANSWERS_PER_FILE
from vestige.attacks.template import Template
from vestige.core.ledger import Cost
from vestige.core.progress import console
from vestige.inversion.evidence import evidence_of_templates, queries_of
from vestige.inversion.outcomes import TemplateOutcome
from vestige.inversion.plan import Plan
from vestige.inversion.trial import Trial
from vestige.inversion.verdict import classes_that_leak
from vestige.judging.crowd import Crowd
from vestige.results.classes import AttackEvidence
from vestige.thresholds import FEWEST_LEAKS_AT_A_GLANCE

ATTACK = "template"
PUBLIC_IMAGES = 2 * ANSWERS_PER_FILE
"""The full attack can reuse only whole files of answers."""
STRANGERS = 300
MOST_CLASSES = 40
PHOTOS = 8


def leaks_at_a_glance(plan: Plan, trial: Trial) -> dict[int, AttackEvidence]:
    """Returns the evidence of each class that surely leaks, and prints that the model does."""
    judges = trial.judges
    attack = plan.attacks.get(ATTACK)
    extractor = judges.recognisers.for_templates
    if not isinstance(attack, Template) or extractor is None:
        return {}
    if min(attack.public_images, len(judges.splits.for_attacks)) < 2 * PUBLIC_IMAGES:
        return {}
    outcome = trial.attack(ATTACK, replace(attack, public_images=PUBLIC_IMAGES), judges.inputs.audited)
    assert isinstance(outcome, TemplateOutcome)
    # The full attack counts these queries when it loads their answers.
    judges.store.ledger.replay(Cost(-outcome.preparing.queries, 0))

    seed = judges.seed.child("crowd")
    splits = replace(judges.splits, crowd=judges.splits.crowd.sample(STRANGERS, seed))
    crowd = Crowd.of(replace(judges, splits=splits), extractor, has_learnt=False, space=outcome.templates.space)
    classes = judges.inputs.audited[:MOST_CLASSES]
    others = np.setdiff1d(crowd.photos.labels, classes)[: MOST_CLASSES - len(classes)]
    photos = crowd.photos.subset(np.isin(crowd.photos.labels, np.r_[classes, others]))
    crowd = replace(crowd, photos=photos.per_class(PHOTOS, seed))

    evidence = evidence_of_templates(crowd, queries_of(outcome.templates, trial, classes))
    leaking = classes_that_leak(evidence, len(judges.inputs.classes.names))
    if len(leaking) < FEWEST_LEAKS_AT_A_GLANCE:
        return {}
    console.print(
        f"This model leaks: a first look already exposes {len(leaking)} classes. "
        "The audit goes on, to test them all and to draw their pictures."
    )
    return {label: evidence[label] for label in leaking}
