"""Which attacks run, with which settings, cut down to the query budget."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vestige.attacks.base import Attack, ClassAttack
from vestige.attacks.budget import Budget, TooFewQueries
from vestige.attacks.cost import Scale, Work, cost_of
from vestige.attacks.suites import ATTACKS, SUITES, choose_attacks, fallback_attack, wants_composite
from vestige.attacks.transfer import OnShadows, TransferSettings
from vestige.defences.outputs import OutputDefence
from vestige.errors import InputError, Problems
from vestige.judging.extra_figures import MetricSettings
from vestige.judging.judge import JudgeSettings
from vestige.judging.recogniser import RecogniserSettings
from vestige.membership.settings import MembershipSettings
from vestige.options import Options
from vestige.priors.files import require_prior
from vestige.settings import Access, changes_for, configure_owner, require_owners

FALLBACK = "fallback"
OTHER_OWNERS: dict[str, Any] = {
    "shadow": TransferSettings,
    "judge": JudgeSettings,
    "membership": MembershipSettings,
    "metrics": MetricSettings,
    "outputs": OutputDefence,
    "recogniser": RecogniserSettings,
}
ALWAYS_OWNERS = [name for name in OTHER_OWNERS if name != "shadow"]


def check_settings(options: Options) -> None:
    """What can be checked before the model is loaded, and so before its access level is known."""
    problems, changes = Problems(), options.settings
    if changes_for("outputs", changes) and options.access == "white-box":
        raise InputError("--set outputs.* guards a served model, and not its weights. Leave out --access white-box.")
    if options.threat == ("membership",):
        require_owners(changes, [*ATTACKS, *OTHER_OWNERS], "an audit")
        if options.attack:
            raise InputError("--attack is for the class threat. Choose these with --set membership.attacks.")
    for name in options.attack or ():
        with problems.gather():
            ATTACKS[name]
    if options.prior is not None:
        with problems.gather():
            require_prior(options.prior)
    suite = {} if options.attack else SUITES[options.access or "white-box"][options.effort]
    for owner, kind in (ATTACKS | OTHER_OWNERS).items():
        if changes_for(owner, changes):
            with problems.gather():
                configure_owner(kind, owner, options.effort, changes, suite.get(owner))
    problems.raise_if_any()


@dataclass(frozen=True)
class Plan:
    """Made from shapes and counts alone."""

    attacks: dict[str, Attack]
    judge: JudgeSettings
    scale: Scale
    later: tuple[str, ...] = ()
    """The dear attacks, in order. Each runs only for the classes that are still undecided."""
    starts_briefly: bool = False
    """Whether a briefly trained judge looks first, so that a model that plainly leaks needs no other."""

    def check(self) -> None:
        problems = Problems()
        for attack in self.attacks.values():
            with problems.gather():
                getattr(attack, "check", lambda _: None)(self.scale)
        problems.raise_if_any()

    def cost(self) -> Iterator[Work]:
        for attack in self.attacks.values():
            yield from cost_of(attack, self.scale)


def chosen_attacks(options: Options, access: Access, models: int, has_composite: bool) -> dict[str, Attack]:
    names, changes = options.attack or (), options.settings
    return choose_attacks(names, access, options.effort, changes, options.plain, models, options.prior, has_composite)


def plan(
    options: Options,
    scale: Scale,
    access: Access,
    models: int,
    has_faulty_gradient: bool = False,
    has_recogniser: bool = True,
    has_guide: bool = True,
) -> Plan:
    changes = options.settings
    is_wanted = not options.attack and wants_composite(scale.size, changes)
    chosen = chosen_attacks(options, access, models, is_wanted and has_guide)
    owners = [*chosen, *["composite"] * (is_wanted and not has_guide)]
    if not has_recogniser:
        chosen.pop("template", None)
    if has_faulty_gradient and any(attack.access == "white-box" for attack in chosen.values()):
        chosen[FALLBACK], owners = fallback_attack(options.effort, changes), [*dict.fromkeys([*owners, "linear"])]
    owners += ["shadow"] * any(isinstance(attack, OnShadows) for attack in chosen.values())
    problems, attacks = Problems(), {}
    with problems.gather():
        require_owners(changes, [*owners, *ALWAYS_OWNERS], "this audit")
    for name, attack in chosen.items():
        with problems.gather():
            attacks[name] = _within(name, attack, options.max_queries, scale.classes, scale.public_images)
    problems.raise_if_any()
    judge = configure_owner(JudgeSettings, "judge", options.effort, changes)
    if options.attack or options.effort != "standard" or options.prior is not None:
        return Plan(attacks, judge, scale)
    return Plan(attacks, judge, scale, _later(options, access, attacks), not changes_for("judge", changes))


def _later(options: Options, access: Access, attacks: dict[str, Attack]) -> tuple[str, ...]:
    """What the standard suite adds to the quick one, unless the user asked for it in any way."""
    added = (name for name in SUITES[access]["standard"] if name in attacks and name not in SUITES[access]["quick"])
    return tuple(n for n in added if isinstance(attacks[n], ClassAttack) and not changes_for(n, options.settings))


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
