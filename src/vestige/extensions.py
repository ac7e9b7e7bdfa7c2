"""Finds plug-ins, in installed packages and in the user's files, and registers them for a while."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from vestige.attacks.suites import ATTACKS
from vestige.catalogue import setting_owners
from vestige.core.registry import Registry
from vestige.core.user_code import running
from vestige.defences.base import Defence
from vestige.defences.catalogue import DEFENCES
from vestige.errors import InputError, Problems, summary_of
from vestige.inversion.plan import FALLBACK
from vestige.metrics.catalogue import METRICS
from vestige.nets.alterations import ALTERATIONS
from vestige.targets.target import ACCESS_LEVELS

ENTRY_POINTS = "vestige.plugins"
REGISTRIES: dict[str, Registry[Any]] = {"ATTACKS": ATTACKS, "DEFENCES": DEFENCES, "METRICS": METRICS}
NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
RESERVED = {*setting_owners().keys() - ATTACKS.keys(), *ALTERATIONS, FALLBACK, "none", "suite"}

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
Added = dict[str, list[str]]
"""The names that plug-ins brought, by kind."""

_active: set[str | Path] = set()


@contextmanager
def plugged_in(files: Files = None) -> Iterator[Added]:
    """Installed plug-ins, and those of `files`. Calls may nest."""
    listed = [files] if isinstance(files, str | os.PathLike) else files or ()
    added: Added = {registry.kind: [] for registry in REGISTRIES.values()}
    before = set(_active)
    try:
        for point in entry_points(group=ENTRY_POINTS):
            if point.value not in _active:
                _active.add(point.value)
                _register(_load(point), f"The installed plug-in {point.name}", added)
        for file in (Path(each).expanduser() for each in listed):
            if file.resolve() not in _active:
                _active.add(file.resolve())
                with running(file, str(file)) as module:
                    _register(module, str(file), added)
        yield added
    finally:
        _active.intersection_update(before)
        for registry in REGISTRIES.values():
            for name in added[registry.kind]:
                del registry[name]
        for name in added[DEFENCES.kind]:
            ALTERATIONS.pop(name, None)


def _load(point: Any) -> ModuleType:
    try:
        return point.load()
    except Exception as error:
        raise InputError(
            f"The installed plug-in {point.name} failed with {summary_of(error)}. Mend it, or uninstall it."
        ) from error


def _register(module: ModuleType, title: str, added: Added) -> None:
    offered = {key: getattr(module, key) for key in REGISTRIES if hasattr(module, key)}
    if not any(offered.values()) or not all(isinstance(each, Mapping) for each in offered.values()):
        raise InputError(f'{title} must define ATTACKS, DEFENCES or METRICS, such as ATTACKS = {{"mine": Mine}}.')
    problems = Problems()
    for key, entries in offered.items():
        registry = REGISTRIES[key]
        for name, entry in entries.items():
            if fault := _fault_of_name(name, registry) or _fault_of(entry, registry.kind):
                problems.found.append(f"{title}: the {registry.kind} {name!r} {fault}.")
            else:
                registry[name] = entry
                added[registry.kind].append(name)
                if registry is DEFENCES and entry.has_own_layers():
                    ALTERATIONS[name] = lambda network, kind=entry, /, **chosen: kind(**chosen).build_into(network)
    problems.raise_if_any()


def _fault_of_name(name: object, registry: Registry[Any]) -> str | None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        return "needs a name of up to 40 small letters, digits, - and _ that starts with a letter"
    return "has a name that is taken. Rename it" if name in registry or name in RESERVED else None


def _fault_of(entry: Any, kind: str) -> str | None:
    if kind == "metric":
        return None if callable(entry) else "must be a function"
    if not (isinstance(entry, type) and "__dataclass_fields__" in vars(entry) and "__pydantic_config__" in dir(entry)):
        return "must be a class under @settings"
    if kind == "defence" and not issubclass(entry, Defence):
        return "must inherit from Defence"
    try:
        usual: Any = entry()
    except Exception as error:
        return f"needs a valid default for each setting ({summary_of(error)})"
    if kind == "defence":
        return None
    needed = ["access", "images", "within", "prepare", *["steps", "rows_per_class"] * hasattr(usual, "invert")]
    if missing := [name for name in needed if not hasattr(usual, name)]:
        return f"lacks {', '.join(missing)}"
    if "access" in (field.name for field in dataclasses.fields(usual)) or usual.access not in ACCESS_LEVELS:
        return f"needs `access: ClassVar` set to one of {', '.join(ACCESS_LEVELS)}"
    return None
