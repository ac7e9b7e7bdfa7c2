"""Starts a Ray cluster that stays on this machine, or joins the user's."""

import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import joblib

from vestige.core import files
from vestige.errors import InputError, import_extra, summary_of
from vestige.runs.temporary import TemporaryFolder

SECONDS_TO_CONNECT = 5
LONGEST_PARENT = 16
WITH_TOKEN = {"RAY_AUTH_MODE": "token"}
FORMS = "Give local, auto or the head's HOST:PORT."


def import_ray(address: str) -> Any:
    """Ray reads once, as it is imported, whether to ask for a token."""
    with patch.dict(os.environ, WITH_TOKEN if address == "local" else {}):
        return import_extra("ray", "ray")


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
    with ExitStack() as stack:
        try:
            if address == "local":
                _start_in_private(ray, options, stack)
            else:
                stack.callback(ray.shutdown)
                ray.init(address, **options)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"--ray {address}: {summary_of(error)}") from error
        yield {"HOME": str(Path.home())} if address == "local" else {}


@cache
def _token() -> str:
    """One for the process, since Ray remembers the first."""
    own = Path.home() / ".ray/auth_token"
    return own.read_text() if own.is_file() else secrets.token_hex(32)


def _start_in_private(ray: Any, options: dict[str, Any], stack: ExitStack) -> None:
    if ray._raylet.get_authentication_mode() != ray._raylet.AuthenticationMode.TOKEN:
        raise InputError("--ray local needs a token, and Ray was imported without one. Set RAY_AUTH_MODE=token.")
    # Ray's sockets lie in this folder, and their paths must be short.
    is_too_long = len(tempfile.gettempdir()) > LONGEST_PARENT and os.name == "posix"
    home = stack.enter_context(TemporaryFolder("/tmp" if is_too_long else None))
    stack.callback(ray.shutdown)
    # Even with statistics off, a head asks the clouds' metadata services where it is, unless it finds this file.
    files.write(home / "ray_bootstrap_config.yaml", b"{}", "private")
    (home / ".ray").mkdir()
    files.write(home / ".ray/auth_token", _token().encode(), "private")
    variables = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase(), "RAY_USAGE_STATS_ENABLED": "0"}
    # Despite its name, this keeps Ray on loopback on Linux too. This process has read it already.
    variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **WITH_TOKEN}
    with patch.dict(os.environ, variables), patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
        ray.init("local", num_cpus=joblib.cpu_count(), include_dashboard=False, _temp_dir=str(home), **options)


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
