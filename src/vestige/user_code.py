"""The user's own Python files: a model's factory, a plug-in."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from vestige.errors import InputError, summary_of

PREFIX = "vestige_model_"


@contextmanager
def running(file: Path, title: str) -> Iterator[ModuleType]:
    """As under `python file.py`, the file may import its neighbours, and does not see our arguments."""
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    name = PREFIX + hashlib.sha256(bytes(file.resolve())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, file.resolve())
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    search_path, arguments = sys.path, sys.argv
    sys.path, sys.argv = [str(file.resolve().parent), *search_path], [str(file)]
    try:
        # From the source, since cached bytecode misses an edit made within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
        yield module
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{title} failed with {summary_of(error)}") from error
    finally:
        sys.path, sys.argv = search_path, arguments


def file_of(module: str) -> Path | None:
    """If the module is one that `running` made."""
    return Path(sys.modules[module].__file__ or "") if module.startswith(PREFIX) else None


def source_hash(thing: object) -> list[str]:
    """Of the file that defines a plug-in, so that edited code never finds old work. Empty for our own."""
    name = getattr(thing, "__module__", "vestige")
    file = None if name.partition(".")[0] == "vestige" else getattr(sys.modules.get(name), "__file__", None)
    return [hashlib.sha256(Path(file).read_bytes()).hexdigest()] if file else []
