"""Gives an attack the models at its own level of access, and nothing more."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from vestige.attacks.base import Adversary, Attack
from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.core.user_code import source_hash
from vestige.data.images import ImageSet
from vestige.settings import Access
from vestige.targets.classifier import Classifier
from vestige.targets.target import Target
from vestige.targets.tuning import tune


def tuned_for(
    access: Access, models: Sequence[Classifier], probe: Tensor, seed: Seed, compute: Compute
) -> list[Classifier]:
    """Returns the models as an attack with this access runs them. A black box answers as it would be served."""
    if access != "white-box":
        models = [replace(each, reader=each.reader.as_served()) for each in models]
        compute = replace(compute, dtype=torch.float32)
    with seed.child("model").as_global(compute.device):
        tuned = [tune(each, probe, compute) for each in models]
    # The adversary's target does the counting from here on.
    return [replace(each, ledger=Ledger()) for each in tuned]


def adversary_of(
    models: Sequence[Classifier], access: Access, public: ImageSet, store: Store, seed: Seed, compute: Compute
) -> Adversary:
    target = Target(models, store.ledger, models[0].outputs, access, models[0].task)
    store = store.within([each.fingerprint for each in models], access, public.fingerprint)
    return Adversary(target, public, compute, store, seed.child("attack"))


def keyed_by_code(adversary: Adversary, attack: Attack) -> Adversary:
    """Keeps the work of a plug-in apart from that of its earlier versions."""
    code = source_hash(getattr(attack, "attack", attack))
    return replace(adversary, store=adversary.store.within(code)) if code else adversary
