"""Remembers what a finished model or prior was made from.

The file itself cannot say: with a hash of the data, whoever knows the other images could test for one exactly.
"""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from vestige.core import files
from vestige.core.digests import identity_of, sha256_of
from vestige.errors import InputError


@dataclass(frozen=True)
class Receipt:
    out: Path
    outputs: tuple[Path, ...]
    made_from: object

    def is_made_already(self, overwrite: bool) -> bool:
        """Raises `InputError` rather than let a finished output of other origin be replaced unasked."""
        if overwrite or not all(file.exists() for file in self.outputs):
            return False
        if not self._path().exists():
            raise InputError(
                f"{self.out} is finished, and was made from other data or settings, or on another machine. "
                "Choose another --out, or add --overwrite to replace it."
            )
        return True

    def keep(self) -> None:
        with contextlib.suppress(OSError):  # Without it, the same command only asks for --overwrite.
            (path := self._path()).parent.mkdir(0o700, parents=True, exist_ok=True)
            files.mark(path)

    def _path(self) -> Path:
        contents = [sha256_of(file) for file in self.outputs]
        return platformdirs.user_state_path("vestige") / "receipts" / identity_of(contents, self.made_from)
