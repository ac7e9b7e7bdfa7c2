"""The command that tries to mend the audited model."""

import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from vestige.core.signatures import declared, flag_of
from vestige.options import AuditArguments
from vestige.results import Results
from vestige.settings import Access, HashedFile

NOT_PASSED_ON = "model", "out", "dry_run", "fail_on", "gate", "ray"
"""A gate's limits have no flags, and reach `harden` in the config. Using Ray must not change an audit's files."""
FROM_PYTHON = 'vestige.harden(model, ..., out="hardened")  # with the arguments of this audit'


def has_leak(results: Results) -> bool:
    """Returns whether something leaks that the user's policy does not accept."""
    is_accepted = results.gate is not None and results.gate.passed
    return not is_accepted and any(each.verdict == "leaks" for each in results.threats.values())


def next_command_of(options: AuditArguments, results: Results) -> str | None:
    if not has_leak(results):
        return None
    # No defence hides classes from someone who holds the weights, so their remedy is to serve the model.
    must_serve = results.run.access == "white-box" and any(each.verdict == "leaks" for each in results.classes)
    return harden_command(options, "labels" if must_serve else results.run.access)


def harden_command(options: AuditArguments, access: Access) -> str:
    """Returns the command with every option of this audit, for the first model if there were several."""
    words: list[object] = ["vestige", "harden", options.model[0]]
    values = vars(options) | {"access": access, "weights": options.weights[:1]}
    for parameter, doc in declared(AuditArguments):
        value = values[parameter.name]
        is_set = value is not None and (value is True or not _is_plain(value) or value != parameter.default)
        if is_set and parameter.name not in NOT_PASSED_ON:
            words += _as_words(flag_of(parameter.name, doc), value, doc.repeatable)
    has_gate_from_python = options.gate is not None and options.config is None
    if has_gate_from_python or not all(isinstance(word, str | int | float | os.PathLike) for word in words):
        return FROM_PYTHON
    line = [*map(str, words), "--out", "hardened"]
    return subprocess.list2cmdline(line) if os.name == "nt" else shlex.join(line)


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float)


def _as_words(flag: str, value: Any, is_repeatable: bool) -> list[object]:
    if isinstance(value, bool):
        return [flag if value else f"--no-{flag[2:]}"]
    if isinstance(value, HashedFile):
        return [flag, f"hf:{value.path}" if Path(value.path).is_dir() else value.path]
    if flag == "--set":
        return [word for key, each in sorted(value.items()) for word in (flag, _as_assignment(key, each))]
    if is_repeatable:
        return [word for each in value for word in (flag, each)]
    if isinstance(value, tuple) and all(map(_is_plain, value)):
        return [flag, ",".join(map(str, value))]
    return [flag, value]


def _as_assignment(key: str, value: Any) -> object:
    """Returns `key=value` with the value in TOML, or the value itself if it has no such form."""
    if isinstance(value, str | os.PathLike):
        return f"{key}={value}"
    try:
        # JSON differs from TOML only in what follows a table's key.
        return f"{key}={json.dumps(value, separators=(',', '='), default=os.fspath)}"
    except TypeError:
        return value
