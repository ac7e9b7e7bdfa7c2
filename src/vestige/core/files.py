"""The one place where vestige writes a file. Every file is of a declared kind, which decides where it may lie.

- A `shareable` file is fit to pass on. It holds no private pixel, no private file's name and no hash of the data.
- A `private` file stays with the data's owner. Only they can read it, and git never stages it.
- A `scratch` file may hold private pixels. It lies in a scratch folder, which is removed when its command ends.
"""

import os
from pathlib import Path
from typing import BinaryIO, Literal

Kind = Literal["shareable", "private", "scratch"]

SCRATCH = "scratch"
IGNORE_ALL = b"*\n"
OWNER_ONLY = 0o600


def write(path: Path, content: bytes, kind: Kind) -> None:
    """Writes a file so that, after a crash, it holds either its old content or all of the new."""
    _prepare_place(path, kind)
    partial = path.with_name(f".{path.name}.vestige-partial")
    try:
        with _create(partial, kind) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def move(source: Path, path: Path, kind: Kind) -> None:
    """Moves a file that was written with the same kind to its final place."""
    _prepare_place(path, kind)
    source.replace(path)


def open_scratch(path: Path) -> BinaryIO:
    """Opens a scratch file, for content that is too large to hold in memory."""
    _prepare_place(path, "scratch")
    return _create(path, "scratch")


def scratch_folder(work: Path) -> Path:
    """Returns the scratch folder of a command's working folder, and makes it if need be."""
    folder = work / SCRATCH
    folder.mkdir(0o700, exist_ok=True)
    return folder


def mark(path: Path) -> None:
    """Makes an empty file. Several processes may do so at once."""
    path.touch()


def keep_from_git(folder: Path) -> None:
    """Has git ignore the whole folder, unless the user keeps a `.gitignore` of their own there."""
    rules = folder / ".gitignore"
    if not rules.exists():
        rules.write_bytes(IGNORE_ALL)


def _prepare_place(path: Path, kind: Kind) -> None:
    if kind == "scratch" and path.parent.name != SCRATCH:
        raise ValueError(f"{path} may hold private pixels, and is not in a scratch folder.")
    if kind == "private":
        _keep_file_from_git(path)


def _keep_file_from_git(path: Path) -> None:
    keep_from_git(path.parent)
    rules = path.parent / ".gitignore"
    content = rules.read_bytes()
    if content == IGNORE_ALL:
        return
    rule = b"/" + os.fsencode(path.name) + b"\n"
    # Git obeys the last rule that matches, so a later rule of the user's that starts with ! could undo this one.
    if rule not in content or b"!" in content.rpartition(rule)[2]:
        with rules.open("ab") as file:
            file.write(b"\n" + rule)


def _create(path: Path, kind: Kind) -> BinaryIO:
    path.unlink(missing_ok=True)
    mode = 0o666 if kind == "shareable" else OWNER_ONLY
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode))
