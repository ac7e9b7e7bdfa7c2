"""Validated, frozen settings, and the `--set owner.key=value` changes to them."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, dataclass_transform

import pydantic

from vestige.core.digests import identity_of, sha256_of
from vestige.core.hub import diffusion_files
from vestige.errors import InputError

T = TypeVar("T")

Effort = Literal["quick", "standard", "paper"]
Precision = Literal["auto", "fp32", "bf16"]
Access = Literal["white-box", "scores", "labels"]
Changes = Mapping[str, Any]
"""Values by key. A dotted key, such as `gan.steps`, reaches into nested settings."""
Presets = Mapping[Effort, Changes]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(cls: type[T]) -> type[T]:
    """Makes a frozen dataclass that checks its values and refuses unknown keys."""
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return cast(type[T], pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=config))


def listed(value: Any) -> Any:
    """One value, several, or text that separates them with commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] if isinstance(value, int | float) else value


def several(value: Any) -> Sequence[Any]:
    """Returns none, one or a list of values as a list."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class HashedFile:
    path: str
    sha256: str


def _hashed(value: Any) -> HashedFile:
    if isinstance(value, HashedFile):
        return value
    path = Path(os.fspath(value) if isinstance(value, os.PathLike) else str(value)).expanduser()
    if not path.is_file():
        raise ValueError("Input should be a file that exists")
    return HashedFile(str(path), sha256_of(path))


InputFile = Annotated[HashedFile, pydantic.PlainValidator(_hashed)]
"""A setting that names a file. It carries the file's hash, so that a changed file is never taken for the old."""


def _hashed_prior(value: Any) -> HashedFile:
    if not (isinstance(value, str) and value.startswith("hf:")):
        return _hashed(value)
    folder, files = diffusion_files(value.removeprefix("hf:"))
    return HashedFile(str(folder), identity_of(*map(sha256_of, files)))


PriorFile = Annotated[HashedFile, pydantic.PlainValidator(_hashed_prior)]
"""The same, or `hf:NAME_OR_FOLDER` for a diffusion model's folder."""


def configure(cls: type[T], changes: Changes, prefix: str) -> T:
    """Builds settings from their defaults and `changes`. Errors name each key after `prefix`."""
    values: dict[str, Any] = {}
    for key, value in changes.items():
        *parents, leaf = key.split(".")
        level = values
        for parent in parents:
            level = level.setdefault(parent, {})
            if not isinstance(level, dict):
                raise InputError(f"{prefix}{key}: {parent} has no settings of its own.")
        level[leaf] = value
    try:
        return cls(**values)
    except pydantic.ValidationError as error:
        raise InputError(*(_explain(detail, prefix) for detail in error.errors())) from None


def _explain(detail: Mapping[str, Any], prefix: str) -> str:
    key = prefix + ".".join(part for part in detail["loc"] if isinstance(part, str))
    key = key.replace("_", "-") if prefix == "--" else key
    if detail["type"] == "unexpected_keyword_argument":
        listing = "`vestige audit --help`" if prefix == "--" else "`vestige list --settings`"
        return f"{key} is not a setting. {listing} shows them all."
    if detail["type"] == "missing":
        return f"{key} must be given."
    if not detail["loc"]:
        return f"{key.rstrip('.')}: {detail['msg'].removeprefix('Value error, ').rstrip('.')}."
    return f"{key}: {detail['msg'].removeprefix('Value error, ')}, not {detail['input']!r}."


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `key=value` pairs. A value is TOML, or else a bare word."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as key=value, such as --set linear.steps=200.")
        try:
            changes[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key.strip()] = text.strip()
    return changes


def dotted(table: Any, prefix: str = "") -> Any:
    """TOML nests `gan.steps = 5`, where `--set` has one key."""
    if not isinstance(table, Mapping):
        return table
    parts = (
        dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        for key, value in table.items()
    )
    return {key: value for part in parts for key, value in part.items()}


def as_changes(chosen: Any, prefix: str) -> dict[str, Any]:
    """Returns the changes that make these very settings, at any effort."""
    changes: dict[str, Any] = {}
    for field in fields(chosen):
        value = getattr(chosen, field.name)
        is_nested = is_dataclass(value) and not isinstance(value, HashedFile)
        changes |= as_changes(value, f"{prefix}{field.name}.") if is_nested else {prefix + field.name: value}
    return changes


def changes_for(owner: str, changes: Changes) -> dict[str, Any]:
    prefix = f"{owner}."
    return {key.removeprefix(prefix): value for key, value in changes.items() if key.startswith(prefix)}


def require_owners(changes: Changes, owners: Sequence[str], whose: str) -> None:
    if stray := [key for key in changes if key.partition(".")[0] not in owners or "." not in key]:
        allowed = f"has settings only for {', '.join(owners)}" if owners else "has no settings"
        raise InputError(*(f"--set {key}: {whose} {allowed}." for key in stray))


def configure_owner(cls: type[T], owner: str, effort: Effort, changes: Changes, variant: Changes | None = None) -> T:
    """The effort's preset, overridden by `variant`, and that by the user's `owner.key` changes."""
    preset = getattr(cls, "presets", {}).get(effort, {})
    return configure(cls, {**preset, **(variant or {}), **changes_for(owner, changes)}, f"{owner}.")
