"""Starts a Ray cluster that stays on this machine, or joins the user's."""

import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from vestige.errors import InputError, summary_of

SECONDS_TO_CONNECT = 5
FORMS = "Give local, auto or the head's HOST:PORT."


@contextmanager
def joined(ray: Any, address: str, **options: Any) -> Iterator[dict[str, str]]:
    """Yields the environment variables that workers must set."""
    if ray.is_initialized():
        if address != "auto":
            raise InputError('This process has joined a Ray cluster already. Use ray="auto" to work on that one.')
        yield {}
        return
    if address not in ("local", "auto"):
        _require_listener(address)
    try:
        try:
            if address == "local":
                _start_in_private(ray, options)
            else:
                ray.init(address, **options)
        except Exception as error:
            raise InputError(f"--ray {address}: {summary_of(error)}") from error
        yield {"HOME": str(Path.home())} if address == "local" else {}
    finally:
        ray.shutdown()


@cache
def _home_for_ray() -> tempfile.TemporaryDirectory[str]:
    """One for the process, which remembers the token that Ray keeps there."""
    home = tempfile.TemporaryDirectory(prefix="vestige-")
    # Even with statistics off, a head asks the clouds' metadata services where it is, unless it finds this file.
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    own, token = (folder / ".ray/auth_token" for folder in (Path.home(), Path(home.name)))
    token.parent.mkdir(0o700)
    token.touch(0o600)
    token.write_text(own.read_text() if own.is_file() else secrets.token_hex(32))
    return home


def _start_in_private(ray: Any, options: dict[str, Any]) -> None:
    variables = {"HOME": _home_for_ray().name, "PYTHONUSERBASE": site.getuserbase(), "RAY_USAGE_STATS_ENABLED": "0"}
    # Despite its name, this keeps Ray on loopback on Linux too. This process has read it already.
    variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with patch.dict(os.environ, variables), patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
        ray.init("local", include_dashboard=False, **options)


def _require_listener(address: str) -> None:
    """Ray itself would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or "/" in address:
        raise InputError(f"--ray {address}: {FORMS}")
    try:
        socket.create_connection((host, port), SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise InputError(f"--ray {address}: no cluster answers there ({error.strerror or error}). {FORMS}") from None
