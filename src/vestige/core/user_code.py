"""The user's own Python files: a model's factory, a plug-in, and what they import."""

import ast
import hashlib
import importlib.util
import secrets
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import cloudpickle

from vestige.core import switches
from vestige.core.digests import sha256_of
from vestige.errors import InputError, summary_of

PREFIX = "vestige_model_"
LIBRARY_FOLDERS = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
]
OWN_FOLDER = Path(__file__).parents[1].resolve()

_neighbours: dict[str, tuple[Path, str]] = {}
"""The user's modules that `running` has imported, each with its file and that file's hash."""


@contextmanager
def running(file: Path, title: str) -> Iterator[ModuleType]:
    """Runs a file as `python file.py` would: it may import its neighbours, and does not see our arguments."""
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    name = PREFIX + hashlib.sha256(bytes(file.resolve())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, file.resolve())
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _forget_stale_neighbours(file.resolve().parent)
    before, known = (sys.path, sys.argv, sys.dont_write_bytecode), set(sys.modules)
    # Cached bytecode misses an edit made within the same second.
    sys.path, sys.argv, sys.dont_write_bytecode = [str(file.resolve().parent), *sys.path], [str(file)], True
    try:
        with switches.guarded():
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
            yield module
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{title} failed with {summary_of(error)}") from error
    finally:
        sys.path, sys.argv, sys.dont_write_bytecode = before
        for new in sys.modules.keys() - known:
            if (source := _source_of(new)) and is_users(source) and not new.startswith(PREFIX):
                _neighbours[new] = source, sha256_of(source)


def _forget_stale_neighbours(folder: Path) -> None:
    """All of them, if one has been edited, or if `folder` has another of its name."""
    if any(
        not file.is_file() or sha256_of(file) != digest or _files_named(name, [folder])[-1:] not in ([], [file])
        for name, (file, digest) in _neighbours.items()
    ):
        for name in _neighbours:
            sys.modules.pop(name, None)
        _neighbours.clear()
    importlib.invalidate_caches()


def file_of(module: str) -> Path | None:
    """If the module is one that `running` made."""
    return _source_of(module) if module.startswith(PREFIX) else None


def is_users(file: Path) -> bool:
    return not any(file.is_relative_to(folder) for folder in (*LIBRARY_FOLDERS, OWN_FOLDER))


def source_hash(thing: object) -> list[str]:
    """Returns hashes of the code that defines a plug-in, or none for our own."""
    module = getattr(thing, "__module__", "vestige")
    if module.partition(".")[0] == "vestige":
        return []
    file = _source_of(module)
    hashes = hashes_with_imports([file]) if file else []
    defined = thing if hasattr(thing, "__qualname__") else type(thing)
    # No file tells what a notebook's class does now, or which values a function's own class has closed over.
    if file is None or "<locals>" in getattr(defined, "__qualname__", ""):
        hashes.append(_hash_of_definition(defined))
    return hashes


def _hash_of_definition(defined: object) -> str:
    try:
        return hashlib.sha256(cloudpickle.dumps(defined)).hexdigest()
    except Exception:  # Whatever cannot be pickled cannot be compared, so its work is never reused.
        return secrets.token_hex()


def hashes_with_imports(files: Iterable[Path]) -> list[str]:
    """Of these files and of the user's files that they import, so that edited code never finds old work."""
    left, seen = [file.resolve() for file in files], set()
    scripts = [file.parent for file in left if not (file.parent / "__init__.py").exists()]
    roots = [root for root in (*scripts, *(Path(each).resolve() for each in sys.path)) if is_users(root)]
    while left:
        if (file := left.pop()) not in seen:
            seen.add(file)
            left += _imported_by(file, roots)
    return sorted(map(sha256_of, seen))


def _imported_by(file: Path, roots: list[Path]) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # It cannot have run.
        return
    package = next(parent for parent in file.parents if not (parent / "__init__.py").exists())
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level:
            for alias in node.names:
                yield from _files_named(f"{node.module or ''}.{alias.name}", file.parents[node.level - 1 : node.level])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                top = name.partition(".")[0]
                found = _files_named(name, [package] if file.is_relative_to(package / top) else roots)
                found += [each for each in map(_source_of, (name, name.rpartition(".")[0])) if each and is_users(each)]
                yield from (each for each in found if not each.is_relative_to(OWN_FOLDER))


def _files_named(name: str, roots: Iterable[Path]) -> list[Path]:
    """Of a dotted module, after those of the packages above it."""
    parts = name.strip(".").split(".")
    stems = (root.joinpath(*parts[: depth + 1]) for root in roots for depth in range(len(parts)))
    return [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]


def _source_of(module: str) -> Path | None:
    name = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return Path(name).resolve() if isinstance(name, str) and name.endswith(".py") and Path(name).is_file() else None
