"""The error that users are meant to read."""

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType


class InputError(ValueError):
    """Bad input. Each problem names its cause and the fix; the command line exits 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)

    def reword(self, change: Callable[[str], str]) -> None:
        self.problems = self.args = tuple(map(change, self.problems))


class Problems:
    """Gathers the errors of independent checks, so that the user sees them all at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.found.extend(error.problems)

    def raise_if_any(self) -> None:
        if self.found:
            raise InputError(*self.found)


def some_of(names: Sequence[object], limit: int = 5) -> str:
    """Returns the first few names, and a count of the rest."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def printable(text: str) -> str:
    """Returns text with its control characters spelt out, since a terminal would obey those in a user's names."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def summary_of(error: BaseException) -> str:
    """Returns another library's error, cut to one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'This needs {module}, which is not installed. In your clone of vestige: pip install ".[{extra}]"'
        ) from error
