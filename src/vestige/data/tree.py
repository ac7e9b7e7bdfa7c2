"""A folder or a zip file, seen alike and without system litter or vestige's own output."""

import os
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vestige.data.decoding import SUFFIXES
from vestige.data.own_output import HEAD_BYTES, MARKER_PREFIX, without_own_output
from vestige.errors import InputError, summary_of

MOST_FILES = 5_000_000
MOST_FILE_BYTES = 512 * 2**20
MOST_ARCHIVE_BYTES = 2**40
LITTER = frozenset(("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"))
UTF8_NAME_FLAG = 0x800
PACKED_SUFFIXES = (".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")


@dataclass(frozen=True)
class Tree:
    name: str
    files: list[str]
    """Relative paths with forward slashes, sorted."""
    folders: list[str]
    read: Callable[[str], bytes]
    head: Callable[[str, int], bytes]
    """Reads only so many of a file's first bytes."""

    def images(self) -> list[str]:
        return [file for file in self.files if PurePosixPath(file).suffix.lower() in SUFFIXES]

    def enter(self, folder: str) -> "Tree":
        def inside(paths: list[str]) -> list[str]:
            return [path.removeprefix(f"{folder}/") for path in paths if path.startswith(f"{folder}/")]

        def read(file: str) -> bytes:
            return self.read(f"{folder}/{file}")

        def head(file: str, count: int) -> bytes:
            return self.head(f"{folder}/{file}", count)

        return Tree(f"{self.name}/{folder}", inside(self.files), inside(self.folders), read, head)


def open_tree(path: Path) -> Tree:
    if path.is_file() and path.suffix.lower() in PACKED_SUFFIXES:
        raise InputError(f"{path} is packed, and only .zip files are read so. Unpack it, and give what comes out.")
    return _folder(path) if path.is_dir() else _archive(path)


def read_file(path: Path) -> bytes:
    try:
        _check_size(str(path), path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def text_of(name: str) -> str:
    """One spelling for a name that macOS stores decomposed and other systems composed."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _is_litter(name: str) -> bool:
    return (name.startswith(".") and not name.startswith(MARKER_PREFIX)) or name.lower() in LITTER


def _check_size(name: str, size: int) -> None:
    if size > MOST_FILE_BYTES:
        raise InputError(f"{name} is over the limit of {MOST_FILE_BYTES >> 20} MiB a file. Remove it.")


def _check_count(name: Path, count: int) -> None:
    if count > MOST_FILES:
        raise InputError(f"{name} is over the limit of {MOST_FILES:,} files. Use a part of it.")


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, bool]]:
    real = folder.resolve()
    if real in ancestors:
        raise InputError(f"{folder} links to a folder that contains it. Remove the link.")
    entries = list(os.scandir(folder))
    # The marker alone is enough to leave a folder out, and a run may be changing the rest.
    for entry in [entry for entry in entries if entry.name.startswith(MARKER_PREFIX)] or entries:
        if not _is_litter(entry.name):
            yield prefix + entry.name, entry.is_dir()
            if entry.is_dir():
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})


def _folder(root: Path) -> Tree:
    files: set[str] = set()
    folders: set[str] = set()
    for path, is_folder in _walk(root, "", frozenset()):
        (folders if is_folder else files).add(path)
        _check_count(root, len(files))

    def head(file: str, count: int) -> bytes:
        if not (root / file).is_file():  # A pipe would block, and a link may lead nowhere.
            return b""
        with (root / file).open("rb") as opened:
            return opened.read(count)

    kept = without_own_output(str(root), files, folders, lambda file: head(file, HEAD_BYTES))
    return Tree(str(root), *kept, lambda file: read_file(root / file), head)


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & UTF8_NAME_FLAG and member.filename == member.orig_filename.replace(os.sep, "/"):
        # zip on Linux and macOS writes the file system's bytes, and does not flag them as UTF-8.
        name = name.encode("cp437").decode(errors="backslashreplace")
    return PurePosixPath(name.lstrip("/")).as_posix()


def _archive(path: Path) -> Tree:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Copy it again.") from None
    _check_count(path, len(archive.infolist()))
    if sum(member.file_size for member in archive.infolist()) > MOST_ARCHIVE_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MOST_ARCHIVE_BYTES >> 30} GiB.")
    members: dict[str, zipfile.ZipInfo] = {}
    folders: set[str] = set()
    for member in archive.infolist():
        name = _member_name(member)
        if any(_is_litter(part) for part in name.split("/")):
            continue
        folders.update(str(parent) for parent in PurePosixPath(name).parents[:-1])
        if member.filename.endswith(("/", "\\")):
            folders.add(name)
        else:
            members[name] = member

    def read(file: str, count: int = -1) -> bytes:
        _check_size(f"{path}/{file}", members[file].file_size if count < 0 else count)
        try:
            with archive.open(members[file]) as opened:
                return opened.read(count)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise InputError(f"{path}/{file} cannot be unpacked: {summary_of(error)}") from None

    kept = without_own_output(str(path), members, folders, lambda file: read(file, HEAD_BYTES))
    return Tree(str(path), *kept, read, read)
