"""Finds plug-ins in installed packages, in files and among Python objects, and registers them for a while."""

import dataclasses
import inspect
import os
import re
from collections.abc import Iterator, Mapping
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
from vestige.keywords import Plugins
from vestige.membership.catalogue import MEMBERSHIP_ATTACKS, MembershipAttack
from vestige.metrics.catalogue import METRICS
from vestige.nets.alterations import ALTERATIONS
from vestige.runs.layout import MEMBERSHIP_HEADINGS
from vestige.settings import as_changes, several
from vestige.targets.target import ACCESS_LEVELS

ENTRY_POINTS = "vestige.plugins"
REGISTRIES: dict[str, Registry[Any]] = {
    "ATTACKS": ATTACKS,
    "DEFENCES": DEFENCES,
    "METRICS": METRICS,
    "MEMBERSHIP_ATTACKS": MEMBERSHIP_ATTACKS,
}
NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
RESERVED = {*setting_owners().keys() - ATTACKS.keys(), *ALTERATIONS, FALLBACK, "none", "suite"}
RESERVED_BY_KIND = {ATTACKS.kind: {"lookalikes"}, MEMBERSHIP_ATTACKS.kind: {*MEMBERSHIP_HEADINGS, "blind"}}

Added = dict[str, list[str]]
"""The names that plug-ins brought, by kind."""

_active: list[object] = []


@contextmanager
def plugged_in(plugins: Plugins | None = None) -> Iterator[Added]:
    """Registers the installed plug-ins, and these files, modules or objects. Calls may nest."""
    added: Added = {registry.kind: [] for registry in REGISTRIES.values()}
    before = len(_active)
    try:
        for point in entry_points(group=ENTRY_POINTS):
            if _activate(point.value):
                _register(vars(_load(point)), f"The installed plug-in {point.name}", added)
        for plugin in several(plugins):
            if isinstance(plugin, str | os.PathLike):
                file = Path(plugin).expanduser()
                if _activate(file.resolve()):
                    with running(file, str(file)) as module:
                        _register(vars(module), str(file), added)
            elif _activate(plugin):
                _register(_offered_by(plugin), "plugins", added)
        yield added
    finally:
        del _active[before:]
        for registry in REGISTRIES.values():
            for name in added[registry.kind]:
                del registry[name]
        for name in added[DEFENCES.kind]:
            ALTERATIONS.pop(name, None)


def with_names(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces each attack or defence that was given as an object by its name, its plug-in and its settings."""
    named = dict(keywords)
    for keyword, registry in (("attack", ATTACKS), ("defence", DEFENCES)):
        given = keywords.get(keyword)
        names = list(several(given))
        for place, each in enumerate(names):
            if not dataclasses.is_dataclass(each):
                continue
            kind = each if isinstance(each, type) else type(each)
            known = [name for name, registered in registry.items() if registered is kind]
            names[place] = known[0] if known else _name_of(kind)
            if not known:
                named["plugins"] = [*several(named.get("plugins")), kind]
            if each is not kind:
                named["settings"] = as_changes(each, f"{names[place]}.") | dict(named.get("settings") or {})
            named[keyword] = names if isinstance(given, list | tuple) else names[0]
    return named


def _activate(plugin: object) -> bool:
    """Returns whether the plug-in is new."""
    is_new = plugin not in _active
    _active.append(plugin)
    return is_new


def _offered_by(plugin: Any) -> Mapping[str, Any]:
    if isinstance(plugin, ModuleType):
        return vars(plugin)
    if isinstance(plugin, MembershipAttack):
        return {"MEMBERSHIP_ATTACKS": {_name_of(plugin.score): plugin}}
    if isinstance(plugin, type):
        return {"DEFENCES" if issubclass(plugin, Defence) else "ATTACKS": {_name_of(plugin): plugin}}
    if inspect.isfunction(plugin):
        return {"METRICS": {_name_of(plugin): plugin}}
    raise InputError("--plugin: give a file, a module, the class of an attack or a defence, or a metric's function.")


def _name_of(defined: object) -> str:
    """Returns `my_attack` for `MyAttack`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", getattr(defined, "__name__", "")).lower()


def _load(point: Any) -> ModuleType:
    try:
        return point.load()
    except Exception as error:
        raise InputError(
            f"The installed plug-in {point.name} failed with {summary_of(error)}. Mend it, or uninstall it."
        ) from error


def _register(namespace: Mapping[str, Any], title: str, added: Added) -> None:
    offered = {key: namespace[key] for key in REGISTRIES if key in namespace}
    if not any(offered.values()) or not all(isinstance(each, Mapping) for each in offered.values()):
        raise InputError(f'{title} must define {" or ".join(REGISTRIES)}, such as ATTACKS = {{"mine": Mine}}.')
    problems = Problems()
    for key, entries in offered.items():
        registry = REGISTRIES[key]
        for name, entry in entries.items():
            if isinstance(name, str) and registry.get(name) is entry:
                continue
            fault = _fault_of_name(name, registry) or _fault_of(entry, registry.kind)
            if fault is not None:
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
    taken = {*registry, *RESERVED, *RESERVED_BY_KIND.get(registry.kind, ())}
    return "has a name that is taken. Rename it" if name in taken else None


def _defines_settings(kind: Any) -> bool:
    return bool(inspect.get_annotations(kind) or vars(kind).keys() & kind.__dataclass_fields__.keys())


def _fault_of(entry: Any, kind: str) -> str | None:
    if kind == "metric":
        return None if callable(entry) else "must be a function"
    if kind == MEMBERSHIP_ATTACKS.kind:
        return None if isinstance(entry, MembershipAttack) else "must be a MembershipAttack"
    if not (isinstance(entry, type) and "__pydantic_config__" in dir(entry)):
        return "must be a class under @settings"
    if "__dataclass_fields__" not in vars(entry) and _defines_settings(entry):
        return "has settings of its own, so it must be a class under @settings"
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
