"""Decides which attacks run, in which stages and with which settings, within the query budget."""

import bisect
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from vestige.attacks.base import Attack, ClassAttack, Need, need_of
from vestige.attacks.budget import Budget, TooFewQueries
from vestige.attacks.cost import Scale
from vestige.attacks.suites import (
    ATTACKS,
    SUITES,
    choose_attacks,
    climbing_attack,
    default_suite,
    fallback_attack,
    wants_composite,
)
from vestige.attacks.template import Template
from vestige.attacks.transfer import OnShadows
from vestige.errors import InputError, Problems
from vestige.judging.judge import BRIEF, JudgeSettings
from vestige.options import Options
from vestige.settings import Access, changes_for, configure_owner

FALLBACK = "fallback"


@dataclass(frozen=True)
class Stage:
    """Some attacks, and the judge that then weighs all the pictures so far."""

    attacks: dict[str, Attack]
    judge: JudgeSettings
    is_cheap: bool = False
    """Whether it is worth running for every class that does not leak yet, even when the model fails anyway."""


@dataclass(frozen=True)
class Plan:
    """The stages of an audit, cheapest first. A later one runs only for the classes that are still undecided."""

    stages: list[Stage]
    scale: Scale
    over_budget: list[str] = field(default_factory=list)
    """The slower attacks of the suite that an outsider could not even start within --max-queries."""

    @property
    def attacks(self) -> dict[str, Attack]:
        return {name: attack for stage in self.stages for name, attack in stage.attacks.items()}

    @property
    def class_attacks(self) -> list[str]:
        """The attacks that make pictures of classes, all of which a class must face before it is cleared."""
        return [name for name, attack in self.attacks.items() if isinstance(attack, ClassAttack)]

    def check(self) -> None:
        problems = Problems()
        for attack in self.attacks.values():
            with problems.gather():
                getattr(attack, "check", lambda _: None)(self.scale)
        problems.raise_if_any()


def networks_needed(options: Options, access: Access, size: tuple[int, int]) -> dict[Need, str]:
    """Returns the pretrained networks that the attacks need, each with an attack that needs it."""
    has_composite = wants_composite(size, options.settings)
    names = options.attack or default_suite(access, options.effort, options.settings, has_composite)
    needs = {name: need_of(ATTACKS[name]) for name in names}
    return {need: name for name, need in needs.items() if need is not None}


def attacks_of(options: Options, access: Access, models: int, has_composite: bool) -> dict[str, Attack]:
    return choose_attacks(
        options.attack or (),
        access,
        options.effort,
        options.settings,
        options.plain,
        models,
        options.prior,
        has_composite,
    )


def make_plan(
    options: Options,
    scale: Scale,
    access: Access,
    models: int,
    *,
    lacking: Collection[Need] = (),
    has_faulty_gradient: bool = False,
    has_verifier: bool = False,
    trains_judge: bool = True,
    in_one_stage: bool = False,
) -> Plan:
    """Makes the plan from shapes and counts alone. An attack whose network is `lacking` is left out."""
    is_large = not options.attack and wants_composite(scale.size, options.settings)
    attacks = attacks_of(options, access, models, is_large and "guide" not in lacking)
    if has_verifier and not options.attack:
        attacks["climb"] = climbing_attack(access, options.effort, options.settings)
    owners = {*attacks, *(name for name, kind in ATTACKS.items() if need_of(kind) in lacking)}
    attacks = {name: attack for name, attack in attacks.items() if need_of(attack) not in lacking}
    if has_faulty_gradient and any(attack.access == "white-box" for attack in attacks.values()):
        attacks[FALLBACK] = fallback_attack(options.effort, options.settings)
        owners.add("linear")
    if any(isinstance(attack, OnShadows) for attack in attacks.values()):
        owners.add("shadow")

    problems = Problems()
    for key in options.settings:
        owner = key.partition(".")[0]
        if owner in {*ATTACKS, "shadow"} - owners:
            problems.found.append(f"--set {key}: this audit does not run {owner}. It runs {', '.join(attacks)}.")
    over_budget = []
    for name, attack in list(attacks.items()):
        if _is_optional(name, options, access) and _cut_down(attack, options.max_queries, scale) is None:
            over_budget.append(name)
            del attacks[name]
            continue
        with problems.gather():
            attacks[name] = within_budget(name, attack, options.max_queries, scale)
    problems.raise_if_any()
    attacks = _in_one_space(attacks)

    judge = configure_owner(JudgeSettings, "judge", options.effort, options.settings)
    if in_one_stage or options.attack or options.effort == "paper" or options.prior is not None:
        return Plan([Stage(attacks, judge)], scale, over_budget)
    return Plan(_in_stages(attacks, judge, options, access, trains_judge), scale, over_budget)


def _is_optional(name: str, options: Options, access: Access) -> bool:
    """Says whether only the effort brought an attack into the suite, and no wish of the user's."""
    is_asked_for = options.attack or options.prior or changes_for(name, options.settings)
    return not is_asked_for and name in SUITES[access][options.effort].keys() - SUITES[access]["quick"].keys()


def _in_one_space(attacks: dict[str, Attack]) -> dict[str, Attack]:
    """One crowd is searched with every template, so all must be whitened by the same public images."""
    templates = {name: attack for name, attack in attacks.items() if isinstance(attack, Template)}
    first = templates.get("template") or next(iter(templates.values()), None)
    if first is None:
        return attacks
    return attacks | {name: replace(each, public_images=first.public_images) for name, each in templates.items()}


def _in_stages(
    attacks: dict[str, Attack], judge: JudgeSettings, options: Options, access: Access, trains_judge: bool
) -> list[Stage]:
    """An attack waits if `composite` leads it or the effort adds it, unless the user asked for it with a setting."""
    may_wait: dict[str, Attack] = {
        name: attack
        for name, attack in attacks.items()
        if isinstance(attack, ClassAttack) and not changes_for(name, options.settings)
    }
    added = SUITES[access][options.effort].keys() - SUITES[access]["quick"].keys()
    slow = {name: attack for name, attack in may_wait.items() if name in added}
    second = {name: attack for name, attack in may_wait.items() if name == "linear" and "composite" in attacks}
    first = {name: attack for name, attack in attacks.items() if name not in slow | second}
    first_judge = BRIEF if trains_judge and not changes_for("judge", options.settings) else judge
    stages = [Stage(first, first_judge)]
    if second:
        stages.append(Stage(second, first_judge, is_cheap=True))
    if first_judge != judge:
        stages.append(Stage({}, judge))
    return stages + [Stage({name: attack}, judge) for name, attack in slow.items()]


def _cut_down(attack: Attack, queries: int | None, scale: Scale) -> Attack | None:
    try:
        return attack if queries is None else attack.within(Budget(queries, scale.classes, scale.public_images))
    except TooFewQueries:
        return None


def within_budget(name: str, attack: Attack, queries: int | None, scale: Scale) -> Attack:
    affordable = _cut_down(attack, queries, scale)
    if affordable is not None:
        return affordable
    enough = bisect.bisect(
        range(2**40), False, lo=queries or 0, key=lambda more: _cut_down(attack, more, scale) is not None
    )
    raise InputError(
        f"--max-queries {queries} is too few for {name} to start on {scale.classes:,} classes. "
        f"Give it {enough} or more, or choose another --attack or fewer --classes."
    )
