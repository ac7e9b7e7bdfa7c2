"""Reference models that the user trained. Their data shows which of the images in question each has learnt."""

from dataclasses import replace

import numpy as np
from scipy import stats

from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.store import Store
from vestige.data.cache import decode_all
from vestige.data.opening import open_source
from vestige.data.survey import survey
from vestige.errors import InputError
from vestige.inputs.loading import Inputs
from vestige.membership.answers import Witness
from vestige.membership.audit_set import Suspects
from vestige.membership.references import Reference
from vestige.membership.settings import OwnReference
from vestige.options import AuditArguments
from vestige.targets.classifier import build_classifier
from vestige.targets.loading import load_model
from vestige.targets.model import Metadata

MOST_UNFAIRNESS = 1e-4


def own_references(
    listed: tuple[OwnReference, ...],
    suspects: Suspects,
    inputs: Inputs,
    given: AuditArguments,
    store: Store,
    compute: Compute,
) -> list[Reference]:
    target, references, is_member = inputs.targets[0], [], suspects.truth.is_member
    fed, geometry = target.classifier.metadata, target.classifier.geometry
    like_target = Metadata(geometry.size, geometry.channels, fed.mean, fed.std, is_bgr=fed.is_bgr)
    for own in listed:
        model = load_model(own.model or given.model[0], own.weights and own.weights.path, trust=given.trust)
        metadata = like_target.overridden_by(model.metadata) if own.model else like_target
        shape = replace(geometry, size=metadata.size or geometry.size, channels=metadata.channels or geometry.channels)
        built = build_classifier(
            replace(model, metadata=metadata), shape, inputs.probe, 2, Ledger(), target.classifier.task
        )
        if built.fingerprint == target.classifier.fingerprint or built.outputs != target.classifier.outputs:
            raise InputError(f"membership.references: {model.name} is the target, or has other outputs than it.")
        images = decode_all(survey(open_source(own.data, "", False)), geometry, store, "Reading a reference's images")
        trained_on = np.isin(suspects.images.digests, images.digests[~images.is_test])
        table = [np.bincount(trained_on[side], minlength=2) for side in (is_member, ~is_member)]
        if stats.fisher_exact(table).pvalue < MOST_UNFAIRNESS:
            raise InputError(
                f"membership.references: {own.data} holds {trained_on[is_member].mean():.0%} of the members and "
                f"{trained_on[~is_member].mean():.0%} of the non-members, so any model would seem to leak. "
                "Train each reference on a random half of both, or on neither."
            )
        references.append(Reference(Witness(built, target.outputs, built.task, suspects.images, compute), trained_on))
    if np.all([each.trained_on for each in references], axis=0).any():
        raise InputError("membership.references: some images are in the data of every reference. Add one without them.")
    return references
