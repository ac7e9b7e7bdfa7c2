"""Which attacks run, with which settings, cut down to the query budget."""

import bisect
from pathlib import Path
from typing import Any

from vestige.attacks.base import Attack
from vestige.attacks.budget import Budget, TooFewQueries
from vestige.attacks.suites import ATTACKS, choose_attacks, fallback_attack
from vestige.attacks.transfer import OnShadows, TransferSettings
from vestige.defences.outputs import OutputDefence
from vestige.errors import InputError, Problems
from vestige.judging.extra_figures import MetricSettings
from vestige.judging.judge import JudgeSettings
from vestige.priors.files import read_generator
from vestige.runs.inputs import Inputs
from vestige.runs.options import Options
from vestige.settings import Changes, Effort, changes_for, configure_owner, require_owners

MOST_PUBLIC_IMAGES: dict[Effort, int] = {"quick": 10_000, "standard": 40_000, "paper": 200_000}
"""What the adversary is given. Half as many calibrate the verifier."""
FALLBACK = "fallback"
OTHER_OWNERS: dict[str, Any] = {
    "shadow": TransferSettings,
    "judge": JudgeSettings,
    "metrics": MetricSettings,
    "outputs": OutputDefence,
}


def check_settings(options: Options, changes: Changes) -> None:
    """What can be checked before the model is loaded, and so before its access level is known."""
    problems = Problems()
    for name in options.attack or ():
        with problems.gather():
            ATTACKS[name]
    if options.prior is not None:
        with problems.gather():
            read_generator(Path(options.prior.path))
    for owner, kind in (ATTACKS | OTHER_OWNERS).items():
        if changes_for(owner, changes):
            with problems.gather():
                configure_owner(kind, owner, options.effort, changes)
    problems.raise_if_any()


def plan(inputs: Inputs, options: Options, changes: Changes) -> tuple[dict[str, Attack], JudgeSettings]:
    chosen = choose_attacks(
        options.attack or (), inputs.access, options.effort, changes, options.plain, len(inputs.targets), options.prior
    )
    owners = list(chosen)
    if inputs.gradient_fault and any(attack.access == "white-box" for attack in chosen.values()):
        chosen[FALLBACK], owners = fallback_attack(options.effort, changes), [*dict.fromkeys([*owners, "linear"])]
    owners += ["shadow"] * any(isinstance(attack, OnShadows) for attack in chosen.values())
    owners += ["judge", "metrics", "outputs"]
    problems, attacks = Problems(), {}
    with problems.gather():
        require_owners(changes, owners, "this audit")
    public_images = min(len(inputs.public), MOST_PUBLIC_IMAGES[options.effort])
    for name, attack in chosen.items():
        with problems.gather():
            if hasattr(attack, "check"):
                attack.check(inputs.public, inputs.targets[0].classifier.outputs)
            attacks[name] = _within(name, attack, options.max_queries, len(inputs.audited), public_images)
    problems.raise_if_any()
    return attacks, configure_owner(JudgeSettings, "judge", options.effort, changes)


def _within(name: str, attack: Attack, queries: int | None, classes: int, public_images: int) -> Attack:
    def planned(queries: int) -> Attack | None:
        try:
            return attack.within(Budget(queries, classes, public_images))
        except TooFewQueries:
            return None

    if queries is None:
        return attack
    if (cut_down := planned(queries)) is not None:
        return cut_down
    enough = bisect.bisect(range(2**40), False, lo=queries, key=lambda more: planned(more) is not None)
    raise InputError(
        f"--max-queries {queries} is too few for {name} to start on {classes:,} classes. "
        f"Give it {enough} or more, or choose another --attack or fewer --classes."
    )
