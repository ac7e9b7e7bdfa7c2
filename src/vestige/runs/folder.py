"""An output folder: private to its owner, written by one process, and never somebody else's files.

Decoded images lie in its scratch folder only while a command runs. A resumed command decodes them again.
"""

import errno
import itertools
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from vestige.core import files
from vestige.core.signals import cleaning_up_on_signals
from vestige.errors import InputError
from vestige.runs.temporary import TemporaryFolder, remove_abandoned

MARKER = ".vestige-{kind}"
WORK = "work"
LOCK = ".lock"
CONTENTS = {"run": {"results.json", "report.html", "reconstructions"}, "model": {"model.json", "weights.safetensors"}}
LITTER = {".DS_Store", ".gitignore", ".gitkeep", ".keep"}
HOLDS_IMAGES = files.SCRATCH, "*.pixels", "images-*", "staged"
"""Earlier releases left the last three beside their finished work."""


@contextmanager
def claim_folder(folder: Path, kind: str) -> Iterator[Path]:
    """Takes a folder for this process, and yields its subfolder for unfinished work. `kind` names the command."""
    remove_abandoned()
    with cleaning_up_on_signals(), _explaining_errors(folder):
        was_ours = require_free(folder, kind)
        before = (folder.stat().st_mode, set(folder.iterdir())) if folder.exists() else None
        make_ours(folder, kind)
        is_refused = False
        try:
            with filelock.FileLock(folder / LOCK, blocking=False):
                work = _make_work(folder)
                if kind != "bench":
                    files.keep_from_git(folder)
                _remove_images(folder)
                try:
                    yield work
                except InputError:
                    is_refused = not was_ours and not _has_trained(work)
                    raise
                finally:
                    _remove_images(folder)
        finally:
            # Windows cannot delete a lock that is held.
            if is_refused:
                _restore(folder, before)


@contextmanager
def claim_unfinished(out: Path, kind: str) -> Iterator[Path]:
    """Yields a working folder beside `out`, which may be released and so must never hold one. Success removes it."""
    out = out.resolve()
    with cleaning_up_on_signals(), ExitStack() as stack:
        scratch = out.with_name(f"{out.name}.unfinished")
        if out.is_dir() and not os.access(out.parent, os.W_OK):  # As when a container mounts only this folder.
            scratch = stack.enter_context(TemporaryFolder()) / kind
        with claim_folder(scratch, kind) as work:
            yield work
        shutil.rmtree(scratch)


def claim_reuse(folder: Path) -> Path:
    """Returns a place in `--reuse` for finished work that several audits share, also at the same time."""
    with _explaining_errors(folder):
        require_free(folder, "reuse")
        make_ours(folder, "reuse")
        files.keep_from_git(folder)
        # Release 0.2.0 left the decoded private images here.
        _remove(list(folder.glob("images-*.pixels")))
        return _make_work(folder)


def require_free(folder: Path, kind: str) -> bool:
    """Returns whether the folder is ours, perhaps copied without its hidden files. Any other must be new or empty."""
    if not folder.exists():
        return False
    names = {entry.name for entry in folder.iterdir()} - LITTER if folder.is_dir() else {folder.name}
    visible = {name for name in names if not name.startswith(".")}
    is_ours = MARKER.format(kind=kind) in names or visible - {WORK, "summary.md"} == CONTENTS.get(kind)
    if names and not is_ours:
        flag = "--reuse" if kind == "reuse" else "--out"
        raise InputError(f"{folder} exists, and is not a {kind} folder. Choose a new or empty one for {flag}.")
    return is_ours


def make_ours(folder: Path, kind: str) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    files.mark(folder / MARKER.format(kind=kind))


def unused_name(path: Path, is_ours: Callable[[Path], bool] = lambda _: False) -> Path:
    """Returns `path`, numbered if another's file has that name."""
    numbered = (path.with_name(f"{path.stem}-{number}{path.suffix}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not each.exists() or is_ours(each))


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except filelock.Timeout:
        raise InputError(f"Another process is working in {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise InputError(
                f"The disk of {folder} is full. Make room and run the same command: finished work is kept."
            ) from None
        if error.errno == errno.ENOLCK:
            raise InputError(f"The disk of {folder} grants no locks. Choose another --out.") from None
        if error.filename is None:
            raise
        raise InputError(f"{os.fsdecode(error.filename)}: {error.strerror}.") from None


def _remove_images(folder: Path) -> None:
    """Removes the scratch files of a folder, and of those that a bench or the demo keeps within it."""
    nested = [marker.parent for marker in folder.glob(f"*/*/{MARKER.format(kind='*')}")]
    for owner in (folder, *nested):
        _remove([path for pattern in HOLDS_IMAGES for path in (owner / WORK).glob(pattern)])


def _make_work(folder: Path) -> Path:
    work = folder / WORK
    work.mkdir(exist_ok=True)
    files.keep_from_git(work)
    return work


def _restore(folder: Path, before: tuple[int, set[Path]] | None) -> None:
    if before is None:
        shutil.rmtree(folder, ignore_errors=True)
    else:
        _remove(set(folder.iterdir()) - before[1])
        folder.chmod(before[0])


def _remove(paths: Collection[Path]) -> None:
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _has_trained(work: Path) -> bool:
    return any(not file.name.startswith((".", files.SCRATCH, "predictions-", "salt")) for file in work.iterdir())
