"""Things that users choose by name."""

from typing import TypeVar

from vestige.errors import InputError

T = TypeVar("T")


class Registry(dict[str, T]):
    def __init__(self, kind: str, entries: dict[str, T]) -> None:
        super().__init__(entries)
        self.kind = kind

    def __missing__(self, name: str) -> T:
        raise InputError(f"There is no {self.kind} {name!r}. Choose from: {', '.join(self)}.")
