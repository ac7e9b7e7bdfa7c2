"""Reference models that the user trained. Their data shows which images of the audit set each has learnt."""

from dataclasses import replace

import numpy as np
from scipy import stats

from vestige.core.ledger import Ledger
from vestige.data.cache import decode_all
from vestige.data.opening import open_source
from vestige.data.survey import survey
from vestige.errors import InputError
from vestige.membership.audit_set import AuditSet
from vestige.membership.queries import QueriedModel
from vestige.membership.references import Reference
from vestige.membership.settings import OwnReference
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model
from vestige.targets.model import Metadata
from vestige.threat import Audit
from vestige.thresholds import UNFAIR_REFERENCE_RATE


def load_references(listed: tuple[OwnReference, ...], audit_set: AuditSet, audit: Audit) -> list[Reference]:
    """Loads the user's references, and refuses any that would favour one side."""
    options = audit.options
    inputs = audit.inputs
    target = inputs.targets[0]
    is_member = audit_set.truth.is_member
    fed = target.classifier.metadata
    geometry = target.classifier.geometry
    references = []
    like_target = Metadata(geometry.size, geometry.channels, fed.mean, fed.std, is_bgr=fed.is_bgr)
    for own in listed:
        model = load_model(own.model or options.model[0], own.weights and own.weights.path, trust=options.trust)
        metadata = like_target.overridden_by(model.metadata) if own.model else like_target
        shape = replace(geometry, size=metadata.size or geometry.size, channels=metadata.channels or geometry.channels)
        built = build_classifier(
            replace(model, metadata=metadata), shape, inputs.probe, 2, Ledger(), target.classifier.task
        )
        if built.fingerprint == target.classifier.fingerprint or built.outputs != target.classifier.outputs:
            raise InputError(f"membership.references: {model.name} is the target, or has other outputs than it.")
        images = decode_all(
            survey(open_source(own.data, "", False)), geometry, audit.store, "Reading a reference's images"
        )
        trained_on = np.isin(audit_set.images.digests, images.digests[~images.is_test])
        table = [np.bincount(trained_on[side], minlength=2) for side in (is_member, ~is_member)]
        if stats.fisher_exact(table).pvalue < UNFAIR_REFERENCE_RATE:
            raise InputError(
                f"membership.references: {own.data} holds {trained_on[is_member].mean():.0%} of the members and "
                f"{trained_on[~is_member].mean():.0%} of the non-members, so any model would seem to leak. "
                "Train each reference on a random half of both, or on neither."
            )
        queried = QueriedModel(built, target.outputs, built.task, audit_set.images, audit.compute)
        references.append(Reference(queried, trained_on))
    if np.all([each.trained_on for each in references], axis=0).any():
        raise InputError("membership.references: some images are in the data of every reference. Add one without them.")
    return references
