"""Recovers single inputs from their intercepted scores. An attack is given those scores, and never the images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vestige.attacks.base import Adversary, InputAttack
from vestige.data.images import ImageSet
from vestige.inversion.outcomes import PictureOutcome, delivered

FEWEST_INPUTS = 5


def choose_inputs(private: ImageSet, held_out: ImageSet, classes: Sequence[int], most: int) -> ImageSet:
    """Returns each class's held-out images, filled up to five with others."""
    is_held_out = np.isin(private.rows, held_out.rows)
    chosen = []
    for label in classes:
        members = np.arange(*np.searchsorted(private.labels, [label, label + 1]))
        count = min(most, max(FEWEST_INPUTS, is_held_out[members].sum()))
        chosen.append(members[np.argsort(~is_held_out[members], kind="stable")][:count])
    return private.subset(np.concatenate(chosen))


def run_interception(
    name: str, attack: InputAttack, adversary: Adversary, originals: ImageSet, max_queries: int | None
) -> PictureOutcome:
    ledger = adversary.store.ledger
    compute = adversary.compute
    public = adversary.public
    # These queries are the victims' and the control's, so they are not charged to the attack.
    intercepted = adversary.ask(originals)
    strangers = adversary.seed.child("prior only").numpy().integers(len(public), size=len(originals))
    unrelated = adversary.ask(public.subset(strangers))

    start = ledger.now()
    with adversary.seed.child("prepare").as_global(compute.device):
        inverter = attack.prepare(replace(adversary, target=adversary.target.limited_to(max_queries)))
    preparing = ledger.since(start)
    start = ledger.now()

    def rebuilt(answers: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        rows = compute.rows_per_batch(public.size)
        for part, labels in zip(answers.split(rows), torch.from_numpy(originals.labels).split(rows), strict=True):
            yield delivered(name, inverter(part.to(compute.device)), public), labels

    found = ImageSet.write(adversary.store.pixels(name), rebuilt(intercepted))
    inverting = ledger.since(start)
    control = ImageSet.write(adversary.store.pixels(f"{name}-prior"), rebuilt(unrelated))
    return PictureOutcome(
        attack=attack,
        reconstructions=found,
        prior_samples=control,
        originals=originals,
        preparing=preparing,
        inverting=inverting,
        facts=inverter.facts,
    )
