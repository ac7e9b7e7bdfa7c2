"""Recovers single inputs from their intercepted scores. An attack is given those scores, and never the images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vestige.attacks.base import Adversary, InputAttack
from vestige.data.images import ImageSet, to_pixels
from vestige.errors import InputError
from vestige.inversion.outcomes import PictureOutcome, delivered

FEWEST_INPUTS = 5
PICTURES_OF_A_CLASS = 5
PROBABILITY_SLACK = 0.02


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


def decode_classes(
    name: str, attack: InputAttack, adversary: Adversary, classes: Sequence[int], max_queries: int | None
) -> tuple[ImageSet, Callable[[Tensor], Tensor]]:
    """Returns pictures of classes where no scores were intercepted, and a function that decodes any scores.

    The pictures are of the scores of the public images that the model rates highest for each class.
    """
    compute = adversary.compute
    target = adversary.target
    public = adversary.public_sample(getattr(attack, "public_images", None))
    # As in an audit, the scores that are decoded are not charged to the attack. It is charged when it learns from them.
    spent = adversary.store.ledger.queries
    answers = adversary.ask(public)
    adversary.store.ledger.queries = spent
    with adversary.seed.child("prepare").as_global(compute.device):
        inverter = attack.prepare(replace(adversary, target=target.limited_to(max_queries)))

    def decode(scores: Tensor) -> Tensor:
        if scores.ndim != 2 or scores.shape[1] != target.outputs or scores.isnan().any():
            raise InputError(f"Give rows of {target.outputs} probabilities or logits, as the model gives them.")
        are_probabilities = scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < PROBABILITY_SLACK
        logits = target.task.logits(scores) if are_probabilities else scores
        parts = target.task.log_probabilities(logits).to(compute.device).split(compute.rows_per_batch(public.size))
        return torch.cat([delivered(name, inverter(part), public) for part in parts]) / 255

    best = answers[:, classes].T.topk(min(PICTURES_OF_A_CLASS, len(answers))).indices
    pixels = to_pixels(decode(answers[best.flatten()]))
    labels = torch.tensor(classes).repeat_interleave(best.shape[1])
    return ImageSet.write(adversary.store.pixels(name), [(pixels, labels)]), decode
