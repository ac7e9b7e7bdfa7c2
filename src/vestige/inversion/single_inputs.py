"""One input, from its intercepted scores. An attack is given those scores, and never the images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from vestige.attacks.base import Adversary, Attack, ClassAttack, InputAttack
from vestige.data.images import ImageSet
from vestige.inversion.outcomes import Case, Findings, Outcome, delivered
from vestige.inversion.pairs import paired_figures, pairs_of

FEWEST_INPUTS = 5


class InputRecovery:
    def takes(self, attack: Attack) -> bool:
        return not isinstance(attack, ClassAttack) and attack.images > 0

    def run(self, name: str, attack: InputAttack, adversary: Adversary, case: Case) -> Outcome:
        originals = choose_inputs(case.panel.inputs.private, case.held_out, case.classes, attack.images)
        return run_interception(name, attack, adversary, originals, case.options.max_queries)

    def weigh(self, outcomes: Mapping[str, Outcome], case: Case, findings: Findings) -> None:
        panel = case.panel
        for name, outcome in outcomes.items():
            found, originals = outcome.reconstructions, cast(ImageSet, outcome.originals)
            result = case.result_of("input", outcome, panel.scorer.score(found), case.accepted(found))
            paired = paired_figures(originals, found, panel.splits.for_attacks, panel.compute)
            findings.attacks[name] = replace(result, **paired)
        if case.options.private_images:
            findings.pairs = pairs_of(outcomes, panel.scorer.judge, panel.store, panel.compute)


def choose_inputs(private: ImageSet, held_out: ImageSet, classes: Sequence[int], most: int) -> ImageSet:
    """Each class's held-out images, filled up to five with others."""
    is_held_out, chosen = np.isin(private.rows, held_out.rows), []
    for label in classes:
        members = np.arange(*np.searchsorted(private.labels, [label, label + 1]))
        count = min(most, max(FEWEST_INPUTS, is_held_out[members].sum()))
        chosen.append(members[np.argsort(~is_held_out[members], kind="stable")][:count])
    return private.subset(np.concatenate(chosen))


def run_interception(
    name: str, attack: InputAttack, adversary: Adversary, originals: ImageSet, max_queries: int | None
) -> Outcome:
    ledger, compute, public = adversary.store.ledger, adversary.compute, adversary.public
    # These queries are the victims' and the control's, so they are not charged to the attack.
    intercepted = adversary.ask(originals)
    strangers = adversary.seed.child("prior only").numpy().integers(len(public), size=len(originals))
    unrelated = adversary.ask(public.subset(strangers))

    start = ledger.now()
    with adversary.seed.child("prepare").as_global(compute.device):
        inverter = attack.prepare(replace(adversary, target=adversary.target.limited_to(max_queries)))
    preparing, start = ledger.since(start), ledger.now()

    def rebuilt(answers: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        rows = compute.rows_per_batch(public.size)
        for part, labels in zip(answers.split(rows), torch.from_numpy(originals.labels).split(rows), strict=True):
            yield delivered(name, inverter(part.to(compute.device)), public), labels

    found = ImageSet.write(adversary.store.pixels(f"{name}"), rebuilt(intercepted))
    inverting = ledger.since(start)
    control = ImageSet.write(adversary.store.pixels(f"{name}-prior"), rebuilt(unrelated))
    return Outcome(attack, found, control, preparing, inverting, inverter.facts, originals=originals)
