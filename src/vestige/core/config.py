"""TOML files: a recipe, or the options of `audit --config`."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from vestige.errors import InputError, some_of
from vestige.options import AuditArguments, GateSettings
from vestige.settings import configure, dotted

T = TypeVar("T")

MOST_BYTES = 2**20
AS_FLAGS = {"set": "settings", "plugin": "plugins"}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is over the limit of {MOST_BYTES >> 20} MiB.")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None


def audit_options(kind: type[T], keywords: dict[str, Any]) -> T:
    """Validates the options of `audit` or `harden`, with those of their config."""
    return configure(kind, with_config(keywords), "--")


def with_config(keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns the options of the config file, overridden by those that were given beside it."""
    if keywords.get("config") is None:
        return keywords
    if not isinstance(keywords["config"], str | os.PathLike):
        raise InputError("--config: give the path of a TOML file.")
    path = Path(keywords["config"]).expanduser()
    read = {AS_FLAGS.get(key, key.replace("-", "_")): value for key, value in read_toml(path).items()}
    if not all(isinstance(read.get(table, {}), dict) for table in ("gate", "settings")):
        raise InputError(f"{path}: write gate and set as tables, under [gate] and [set].")
    for table, kind, where in ((read, AuditArguments, ""), (read.get("gate", {}), GateSettings, "gate.")):
        known = [field.name for field in dataclasses.fields(kind) if field.name != "config"]
        if unknown := [f"{where}{key}" for key in table if key not in known]:
            raise InputError(f"{path} has no use for {some_of(unknown)}. The keys are: {', '.join(known)}.")
    settings = dotted(read.get("settings", {})) | dict(keywords.get("settings") or {})
    return read | {key: value for key, value in keywords.items() if value is not None} | {"settings": settings}
