"""Atomic artefacts, keyed by everything that they depend on."""

import dataclasses
import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import filelock
import platformdirs
import torch

from vestige.core import files
from vestige.core.digests import identity_of, sha256_of
from vestige.core.ledger import Cost, Ledger
from vestige.core.progress import SECONDS_BETWEEN_LINES, console, posted_at
from vestige.errors import InputError

T = TypeVar("T")


def key_of(*inputs: object) -> str:
    """For stored work, which other code might have done otherwise."""
    return identity_of(own_code(), *inputs)


@cache
def own_code() -> str:
    """A digest of vestige's source and torch's version."""
    root = Path(__file__).parents[1]
    hashes = {file.relative_to(root).as_posix(): sha256_of(file) for file in root.rglob("*.py")}
    return identity_of(torch.__version__, hashes)


@dataclass(frozen=True)
class Artefact:
    """Tensors and plain values in one file, with what they cost to make."""

    path: Path
    ledger: Ledger
    is_contested: bool = False
    """Whether another process may be making it too."""

    def save(self, value: object, cost: Cost) -> None:
        # Through memory, because torch reports a full disk as a corrupt stream.
        buffer = io.BytesIO()
        torch.save({"value": value, "cost": list(cost)}, buffer)
        files.write(self.path, buffer.getvalue(), "private")
        self.ledger.spared.setdefault(self.path, 0.0)

    def load(self) -> Any:
        saved = torch.load(self.path, map_location="cpu", weights_only=True)
        self.ledger.replay(cost := Cost(*saved["cost"]))
        self.ledger.spared.setdefault(self.path, cost.seconds)
        return saved["value"]

    @property
    def is_whole(self) -> bool:
        """A copy that was broken off, or a failing disk, can leave a file that is not."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.testzip() is None
        except (OSError, EOFError, zipfile.BadZipFile):
            return False

    @property
    def checkpoint(self) -> "Artefact":
        """Where unfinished work towards this artefact is kept."""
        return Artefact(self.path.with_suffix(".checkpoint"), self.ledger)

    def beside(self, name: str) -> "Artefact":
        """Returns the artefact of an earlier stage of the same work."""
        return dataclasses.replace(self, path=self.path.with_name(f"{name}-{self.path.name}"))

    def get(self, build: Callable[[], T]) -> T:
        with self._alone():
            if self.is_whole:
                value: T = self.load()
            else:
                start = self.ledger.now()
                value = build()
                self.save(value, self.ledger.since(start))
            self.checkpoint.path.unlink(missing_ok=True)
        return value

    def put(self, value: object, cost: Cost) -> None:
        """For what was made elsewhere."""
        with self._alone():
            self.save(value, cost)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self.is_contested:
            yield
            return
        start, notice = self.ledger.now(), self.path.with_suffix(".progress")
        with _waiting_for(filelock.FileLock(self.path.with_suffix(".lock")), notice), posted_at(notice):
            # The other process's time comes with the artefact, and must not count twice.
            self.ledger.replay(Cost(0, -self.ledger.since(start).seconds))
            yield


def _waiting_for(lock: filelock.BaseFileLock, notice: Path) -> filelock.AcquireReturnProxy:
    while True:
        try:
            return lock.acquire(timeout=SECONDS_BETWEEN_LINES)
        except filelock.Timeout:
            news = ""
            with suppress(OSError):
                news = notice.read_text("utf-8")
            console.print(f"Waiting for another process that is doing the same work. {news}")


@dataclass(frozen=True)
class Store:
    """Where a command keeps its finished work, so that the same command can resume."""

    folder: Path
    """The working folder of this process."""
    ledger: Ledger
    scope: str = ""
    shared: Path | None = None
    """A folder that holds the artefacts in place of `folder`, for other processes to use as well."""
    parent: Path | None = None
    """The working folder of the `bench` or `harden` that runs this audit. Its audits decode each image once."""

    def within(self, *inputs: object) -> "Store":
        """Returns a store whose every key also depends on `inputs`."""
        return dataclasses.replace(self, scope=key_of(self.scope, *inputs))

    def pixels(self, name: str) -> Path:
        """Returns a scratch file for images, which no store of another scope writes to."""
        return files.scratch_folder(self.folder) / f"{name}-{self.scope}.pixels"

    def artefact(self, name: str, *inputs: object) -> Artefact:
        path = (self.shared or self.folder) / f"{name}-{key_of(self.scope, *inputs)}.pt"
        return Artefact(path, self.ledger, self.shared is not None)

    def scratch_artefact(self, name: str, *inputs: object) -> Artefact:
        """Returns an artefact that lasts only until the command ends."""
        path = files.scratch_folder(self.parent or self.folder) / f"{name}-{key_of(self.scope, *inputs)}.pt"
        return Artefact(path, self.ledger, self.parent is not None)


def shared_folder() -> Path:
    """For work that later runs reuse. Nothing in it may depend on a model or a private image."""
    folder = platformdirs.user_cache_path("vestige")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        files.mark(folder / ".writable")
        files.keep_from_git(folder)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Set XDG_CACHE_HOME to a folder for trained priors.") from None
    return folder
