"""Spreads a recipe's tables into cells."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vestige.attacks.base import Attack
from vestige.attacks.public_priors import OnAnyPrior
from vestige.attacks.suites import ATTACKS
from vestige.attacks.transfer import OnShadows
from vestige.catalogue import check_options, setting_owners
from vestige.core.store import key_of
from vestige.core.user_code import source_hash
from vestige.defences.catalogue import DEFENCES
from vestige.errors import InputError, Problems, some_of
from vestige.extractors.loading import EXTRACTORS
from vestige.inversion.plan import attacks_of
from vestige.metrics.catalogue import METRICS
from vestige.options import Options
from vestige.recipes import recipe
from vestige.recipes.columns import OF_MEMBERSHIP, check_columns
from vestige.recipes.resolving import NONE, OWN, Resolver, named
from vestige.recipes.selection import within
from vestige.recipes.units import Cell, Network, PriorTraining, Unit
from vestige.settings import Access, Changes, HashedFile, changes_for, configure_owner
from vestige.targets.model import Metadata

AXES = "data", "target", "defence", "prior", "judge"
EXAMPLES_SHOWN = 6
SUITE = "suite"
MOST_CELLS = 10_000


@dataclass(frozen=True)
class Row:
    labels: dict[str, str]
    """For the attack, and each other axis that has several values."""
    cells: list[Cell]
    """One for each seed."""
    attacks: list[str]

    def attack_label(self, attack: str) -> str:
        """An audit may run several attacks."""
        is_named = self.cells[0].options.attack == (attack,)
        return self.labels["attack"] if is_named else f"{self.labels['attack']}:{attack}"

    def key(self, attack: str) -> str:
        return "/".join((self.labels | {"attack": self.attack_label(attack)}).values())


@dataclass(frozen=True)
class Grid:
    name: str
    table: recipe.Table
    seeds: Sequence[int]
    rows: list[Row]
    retrains: bool
    """Whether each seed has models of its own."""


def spread(resolver: Resolver, names: Sequence[str], seeds: Sequence[int] | None, changes: Changes) -> list[Grid]:
    tables = {name: named(resolver.recipe.tables, name, "tables") for name in names}
    seeds_of = {name: seeds or table.seeds or resolver.recipe.seeds for name, table in tables.items()}
    count = sum(math.prod(map(len, _axes(table).values())) * len(seeds_of[name]) for name, table in tables.items())
    if count > MOST_CELLS:
        raise InputError(f"The recipe has {count:,} cells, over the limit of {MOST_CELLS:,}. Run fewer with --table.")
    grids, found = [], dict[str, str]()
    for name, table in tables.items():
        problems, rows = Problems(), []
        with problems.gather():
            check_columns(table)
        for values in itertools.product(*_axes(table).values()):
            with problems.gather():
                rows.append(
                    _row(resolver, table, dict(zip(_axes(table), values, strict=True)), seeds_of[name], changes)
                )
        if not problems.found:
            with problems.gather():
                _check_row_keys(table, rows)
        found |= {problem: name for problem in problems.found if problem not in found}
        retrains = any(row.cells[0].targets[0].key != row.cells[-1].targets[0].key for row in rows)
        grids.append(Grid(name, table, seeds_of[name], rows, retrains))
    if found:
        raise InputError(*(f"tables.{name}: {problem}" for problem, name in found.items()))
    return grids


def units_of(grids: Sequence[Grid]) -> list[Unit]:
    """Each once, after those that it needs. Neighbours differ in their seed, and so seldom wait for each other."""
    units: dict[Path, Unit] = {}

    def add(unit: Unit) -> None:
        for needed in unit.needs:
            add(needed)
        units.setdefault(unit.path, unit)

    for cell in (cell for grid in grids for row in grid.rows for cell in row.cells):
        add(cell)
    return list(units.values())


def likely_access(options: Options) -> Access:
    """Before any model is loaded."""
    return options.access or ("scores" if changes_for("outputs", options.settings) else "white-box")


def _axes(table: recipe.Table) -> dict[str, Sequence[Any]]:
    return {axis: getattr(table, axis) or [None] for axis in AXES} | table.sweep | {"attack": table.attack}


def _row(
    resolver: Resolver, table: recipe.Table, chosen: dict[str, Any], seeds: Sequence[int], changes: Changes
) -> Row:
    data, defence = named(resolver.recipe.data, chosen["data"], "data"), resolver.defence(chosen["defence"])
    attack = resolver.recipe.attacks.get(chosen["attack"], recipe.Attack(name=chosen["attack"]))
    private, public = resolver.selection(data.private, True), resolver.selection(data.public, False)
    if (target := chosen["target"] or data.target) is None:
        raise InputError(f"Name a `target`, here or in data.{chosen['data']}.")
    swept = {key: chosen[key] for key in table.sweep}
    in_training = tuple((key, swept.pop(key)) for key in table.sweep if key.partition(".")[0] in DEFENCES)

    def targets_at(seed: int) -> list[Network]:
        own = chosen["defence"], seed * resolver.recipe.retrain, in_training
        return [resolver.network(name.strip(), data.private, *own) for name in target.split("+")]

    targets = targets_at(seeds[0])
    judge_name = chosen["judge"] or data.judge
    judge = None if judge_name == OWN else resolver.network(judge_name, data.private)

    has_no_gradient = any(isinstance(each.source, str) and each.source.lower().endswith(".onnx") for each in targets)
    options: dict[str, Any] = {
        "threat": ("class", "membership") if OF_MEMBERSHIP.keys() & set(table.columns) else ("class",),
        "attack": None if attack.name == SUITE else attack.name,
        "effort": table.effort or resolver.recipe.effort,
        "access": defence.access or table.access or ("scores" if has_no_gradient else None),
        "max_queries": attack.max_queries,
        "plain": attack.plain,
        "skip_accuracy_check": table.skip_accuracy_check,
    }
    if table.classes and len(private):
        options["classes"] = [private.class_names[i] for i in within(table.classes, len(private.class_names), "data")]
    prefix = "" if attack.name == SUITE else f"{attack.name}."
    every = resolver.with_paths(
        ({"zhou.simba.shown": EXAMPLES_SHOWN} if "adversarial" in table.figures else {})
        | resolver.recipe.settings
        | data.settings
        | table.settings
        | {f"outputs.{key}": value for key, value in defence.outputs.items()}
        | {f"{prefix}{key}": value for key, value in attack.settings.items()}
        | dict(changes)
        | swept
    )
    checked = Options(**options, settings=every)
    check_options(checked)
    always = {name: kind for name, kind in setting_owners().items() if name not in (*ATTACKS, "shadow")}
    attacks = attacks_of(checked, likely_access(checked), len(targets), bool(changes_for("composite", every)))
    owners = [*attacks, *always, *("shadow" for each in attacks.values() if isinstance(each, OnShadows))]
    own = {key: value for key, value in every.items() if key.partition(".")[0] in owners}

    prior = _prior(resolver, chosen["prior"], data.prior, attacks, attack.name == SUITE)
    prior_key = prior.path.name if isinstance(prior, PriorTraining) else prior and _content(prior)
    others = [configure_owner(kind, name, options["effort"], own) for name, kind in always.items()]
    code = [source_hash(ATTACKS[name]) for name in attacks], {name: source_hash(each) for name, each in METRICS.items()}
    helpers = [
        own.get("metrics.face"),
        *(name for each in attacks.values() for name in getattr(each, "classifiers", ())),
    ]
    recogniser = data.recogniser
    if recogniser and recogniser not in (NONE, *EXTRACTORS):
        helpers.append(recogniser := resolver.model_source(recogniser))
    networks = [judge and judge.key]
    networks += [
        key_of(resolver.given_key(name, None, Metadata(), private))
        for name in helpers
        if isinstance(name, str) and name not in EXTRACTORS
    ]
    key = key_of(
        private.key, public.key, networks, prior_key, options, attacks, others, code, recogniser, resolver.scope
    )

    labels = {
        axis: str(value)
        for axis, value in chosen.items()
        if axis in table.sweep or axis == "attack" or len(_axes(table)[axis]) > 1
    }
    cells = [
        Cell(
            resolver.out
            / "runs"
            / f"{attack.name}-{key_of(key, [each.key for each in targets_at(seed)])[:12]}-seed{seed}",
            f"{'/'.join(dict.fromkeys([chosen['data'], *labels.values()]))}, seed {seed}",
            *(private, public, targets_at(seed), judge, prior),
            replace(checked, seed=seed, settings=own),
            recogniser,
        )
        for seed in seeds
    ]
    return Row(labels, cells, list(attacks))


def _content(file: HashedFile | Path) -> str:
    return file.sha256 if isinstance(file, HashedFile) else str(file)


def _prior(
    resolver: Resolver, chosen: str | None, usual: str, attacks: Mapping[str, Attack], is_suite: bool
) -> PriorTraining | HashedFile | Path | None:
    """The data's prior goes only to attacks that search any; a table's must suit its attacks."""
    searchers = [getattr(attack, "attack", attack) for attack in attacks.values()]
    if is_suite or any(isinstance(attack, OnAnyPrior) for attack in searchers):
        return resolver.prior(chosen or usual)
    prior = resolver.prior(chosen or OWN)
    may_be_dcgan = not isinstance(prior, PriorTraining) or prior.options.arch == "dcgan"
    if prior is not None and not (may_be_dcgan and getattr(searchers[0], "takes_any_dcgan", False)):
        raise InputError(f"{', '.join(attacks)} cannot search the prior {chosen}. Give it a table of its own.")
    return prior


def _check_row_keys(table: recipe.Table, rows: Sequence[Row]) -> None:
    keys = [row.key(attack) for row in rows for attack in row.attacks]
    problems = [
        f"{kind} has {key!r}, which is no row. The rows are: {some_of(keys, 12)}."
        for kind, given in (("paper", table.paper), ("expected", table.expected))
        for key in given
        if key not in keys
    ]
    attacks = (row.attack_label(attack) for row in rows for attack in row.attacks)
    if table.baseline not in (None, *attacks, *(row.labels.get("defence") for row in rows)):
        problems.append(f"The baseline {table.baseline!r} is none of its attacks or defences.")
    for key, values in table.sweep.items():
        runs = [[row.cells[0].path for row in rows if row.labels[key] == str(value)] for value in values]
        if len(values) > 1 and all(each == runs[0] for each in runs):
            problems.append(f"Sweeping {key} changes no audit. Name a setting of the table's attacks or defences.")
    if "sweep" in table.figures and not table.sweep:
        problems.append("The figure `sweep` needs a `sweep`.")
    if problems:
        raise InputError(*problems)
