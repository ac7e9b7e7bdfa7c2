"""Hashes of private data that may be passed on.

With a plain hash of a data set, someone who knows all its other images could test for one exactly. These hashes also
depend on a secret that stays in the user's state folder.
"""

import contextlib
import hmac
import secrets

import platformdirs

from vestige.core import files


def keyed_hash(text: str) -> str:
    """Returns a hash that is the same for the same text on this machine, and tells nothing on any other."""
    return hmac.new(_secret(), text.encode(), "sha256").hexdigest()


def _secret() -> bytes:
    path = platformdirs.user_state_path("vestige") / "secret"
    with contextlib.suppress(OSError):
        return path.read_bytes()
    secret = secrets.token_bytes(32)
    # If it cannot be kept, the hash is still safe, and only never repeats.
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        files.write(path, secret, "private")
    return secret
