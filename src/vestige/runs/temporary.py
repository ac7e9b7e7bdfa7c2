"""Temporary folders that only their owner can read, and that outlast a `kill -9` only until the next run."""

import contextlib
import shutil
import tempfile
import weakref
from pathlib import Path

import filelock

from vestige.core import files

PREFIX, LOCK, MARKER = "vestige-", ".lock", ".vestige-temporary"


class TemporaryFolder:
    """It goes with this object, or at `remove`."""

    def __init__(self, parent: str | None = None) -> None:
        remove_abandoned(parent)
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
        lock = filelock.FileLock(self.path / LOCK, thread_local=False)
        lock.acquire()
        files.mark(self.path / MARKER)
        self.remove = weakref.finalize(self, _remove, self.path, lock)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()


def remove_abandoned(parent: str | None = None) -> None:
    """Those whose lock no process holds."""
    for folder in Path(parent or tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):  # It is in use, or another user's.
            if not folder.is_symlink() and (folder / MARKER).exists():
                lock = filelock.FileLock(folder / LOCK, blocking=False)
                lock.acquire()
                _remove(folder, lock)


def _remove(folder: Path, lock: filelock.BaseFileLock) -> None:
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)
