"""Settles what a membership audit will do, and refuses one that cannot be done, before the long work."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from vestige.core.rng import Seed
from vestige.data.images import ImageSet
from vestige.errors import InputError
from vestige.inputs.loading import Inputs
from vestige.membership.architecture import OwnArchitecture
from vestige.membership.audit_set import AuditSet, draw_audit_set
from vestige.membership.catalogue import MembershipAttack, chosen_attacks
from vestige.membership.queries import Queries
from vestige.membership.references import Reference
from vestige.membership.settings import MembershipSettings
from vestige.membership.user_references import load_references
from vestige.settings import configure_owner
from vestige.targets.classifier import Classifier
from vestige.threat import Audit, Untestable
from vestige.thresholds import FEWEST_IMAGES, TRIALS_FOR_A_PASS

ROUNDING = 1e-3
"""Two answers to one image may differ by this much without any noise, on a GPU."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MembershipPlan:
    """The images to score, the attacks, and the references to train or use."""

    audit: Audit
    settings: MembershipSettings
    seed: Seed
    targets: list[Classifier]
    """The audited models, read as the outsider may read them."""
    is_noisy: bool
    attacks: dict[str, MembershipAttack]
    queries: Queries
    every: ImageSet
    """The private images in their source's order, with the model's own test images marked."""
    audit_set: AuditSet
    user_references: list[Reference]
    architecture: OwnArchitecture | None


def make_plan(audit: Audit) -> MembershipPlan:
    options = audit.options
    inputs = audit.inputs
    if options.embeddings:
        raise Untestable(
            "With --embeddings, vestige enrols the training images itself, so they would always stand out."
        )
    settings = configure_owner(MembershipSettings, "membership", options.effort, options.settings)
    attacks = chosen_attacks(settings.attacks, audit.target.access)
    targets = [each.classifier for each in audit.target.models]
    if audit.target.access != "white-box":
        targets = [replace(each, reader=each.reader.as_served()) for each in targets]
    is_noisy = any(_is_noisy(each, audit) for each in targets)
    queries, most = _within_budget(settings, attacks, is_noisy, audit)
    every = _with_test_images(inputs)
    seed = Seed(options.seed).child("membership")
    audit_set = draw_audit_set(every, inputs.classes, inputs.private_survey.groups, most, seed)
    _require_both_sides(audit_set, every)
    references = load_references(settings.references, audit_set, audit) if settings.references else []
    if references and not np.any([each.trained_on for each in references], axis=0).all():
        attacks = {name: each for name, each in attacks.items() if not each.is_online}
    if not attacks:
        raise InputError("membership.attacks: an online attack needs, for each image, a reference that learnt it.")
    is_own = settings.architecture == "own" and not references
    return MembershipPlan(
        audit=audit,
        settings=settings,
        seed=seed,
        targets=targets,
        is_noisy=is_noisy,
        attacks=attacks,
        queries=queries,
        every=every,
        audit_set=audit_set,
        user_references=references,
        architecture=OwnArchitecture(inputs.targets[0]) if is_own else None,
    )


@torch.no_grad()
def _is_noisy(model: Classifier, audit: Audit) -> bool:
    with Seed(0).as_global(audit.compute.device):
        first, second = (model(audit.inputs.probe) for _ in range(2))
    return not torch.allclose(first, second, ROUNDING, ROUNDING)


def _within_budget(
    settings: MembershipSettings, attacks: Mapping[str, MembershipAttack], is_noisy: bool, audit: Audit
) -> tuple[Queries, int]:
    """Returns the queries for each image, and the most images of a side. A budget cuts the first before the second."""
    budget = audit.options.max_queries
    each = settings.views if budget is None else min(settings.views, max(budget // (2 * settings.images), 1))
    needs = {attack.access for attack in attacks.values()}
    queries = Queries(
        repeats=each if is_noisy and "scores" in needs else 1,
        views=each - 1 if "labels" in needs else 0,
        sees_scores=audit.target.access != "labels",
    )
    if budget is None:
        return queries, settings.images
    if budget < 2 * FEWEST_IMAGES * queries.count:
        raise Untestable(f"It takes --max-queries {2 * FEWEST_IMAGES * queries.count}, or more.")
    return queries, min(settings.images, budget // (2 * queries.count))


def _with_test_images(inputs: Inputs) -> ImageSet:
    """Returns the private images. If they name no test image, those that `vestige train` withheld are marked."""
    every = inputs.every_private
    model = inputs.targets[0].classifier
    splits = {each.classifier.metadata.split for each in inputs.targets}
    if every.is_test.any() or model.metadata.split is None or len(splits) > 1 or every.size != model.geometry.size:
        return every
    marked = model.metadata.split.marked_in(inputs.private)
    return replace(every, is_test=np.isin(every.rows, marked.rows[marked.is_test]))


def _require_both_sides(audit_set: AuditSet, every: ImageSet) -> None:
    is_member = audit_set.truth.is_member
    if min(is_member.sum(), (~is_member).sum()) >= FEWEST_IMAGES:
        return
    has = f"{every.is_test.sum():,} test images"
    if copies := len(audit_set.copies) + len(audit_set.near_copies):
        has += f", and {copies:,} are copies or near copies of training images"
    if audit_set.people and audit_set.people.shared:
        has += f"; {audit_set.people.shared:,} people are on both sides"
    raise Untestable(
        f"It takes {FEWEST_IMAGES} training images and {FEWEST_IMAGES} test images of the same classes, and a pass "
        f"about {TRIALS_FOR_A_PASS:,} of each. The private data has {has}. Add those "
        "that the model never trained on, as a test/ folder beside train/, or in a `split` column."
    )
