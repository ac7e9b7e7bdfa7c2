"""A table of attributes, with a row per class or per image file."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from vestige.data.lists import NO_LABEL, whole_number
from vestige.data.tables import readings
from vestige.data.tree import read_file
from vestige.errors import InputError, some_of

MOST_VALUES = 20
UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Attributes:
    names: tuple[str, ...]
    values: np.ndarray
    """A row per image and a column per attribute, with each value as a number from 0, or `UNKNOWN`."""


def read_attributes(path: Path, files: Sequence[str], classes: Sequence[Sequence[str]]) -> Attributes:
    """`files` has each image's name, and `classes` the names that its class goes by."""
    names, rows = _table(path)

    def row_of(file: str, own_class: Sequence[str]) -> list[str] | None:
        parts = PurePosixPath(_key(file)).parts
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        found = next((key for key in (*endings, *map(_key, own_class)) if key in rows), None)
        return None if found is None else rows[found]

    matched = [row_of(file, own) for file, own in zip(files, classes, strict=True)]
    if not any(matched):
        raise InputError(
            f"{path} names no private class or file: its first column has {some_of(list(rows), 3)}, and the "
            f"first image is {files[0]}, of class {classes[0][0]}. Put classes or file names in the first column."
        )
    cells = np.array([row or [""] * len(names) for row in matched])
    columns = {}
    for name, column in zip(names, cells.T, strict=True):
        kinds = np.unique(column[column != ""])
        if len(kinds) > MOST_VALUES:
            raise InputError(f"{path}: {name} has {len(kinds):,} values. Group them into {MOST_VALUES} or fewer.")
        if len(kinds) > 1:
            columns[name] = np.where(column == "", UNKNOWN, np.searchsorted(kinds, column))
    if not columns:
        raise InputError(f"{path} has no attribute that differs between the private images.")
    return Attributes(tuple(columns), np.stack(list(columns.values()), axis=1))


def _key(text: str) -> str:
    return whole_number(unicodedata.normalize("NFKC", text).replace("\\", "/").removeprefix("./"))


def _table(path: Path) -> tuple[list[str], dict[str, list[str]]]:
    try:
        text = read_file(path).decode("utf-8-sig")
        for lines in readings(text):
            if len(lines) > 1 and len(lines[-1][1]) > 1:
                break
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not a table in UTF-8 ({error}). Save it as CSV UTF-8.") from None
    # CelebA's list starts with a count, and its header has no cell above the file names.
    is_celeba = len(lines) > 2 and re.fullmatch(r"\d+", "".join(lines[0][1])) and len(lines[0][1]) == 1
    while lines and not any(lines[0][1][1:]):
        del lines[0]
    if len(lines) < 2:
        raise InputError(f"{path} needs a header of attribute names, and then a row for each class or file.")
    names = lines[0][1] if is_celeba else lines[0][1][1:]
    while not names[-1]:
        del names[-1]
    if "" in names or len(set(names)) < len(names):
        raise InputError(f"{path}, line {lines[0][0]}, must give each attribute a name of its own.")
    rows: dict[str, list[str]] = {}
    for line, (key, *cells) in lines[1:]:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(f"{path}, line {line}, has {len(cells)} values for {len(names)} attributes.")
        values = ["" if cell.casefold() in NO_LABEL else _key(cell).casefold() for cell in cells[: len(names)]]
        if rows.setdefault(_key(key), values) != values:
            raise InputError(
                f"{path}, line {line}, gives {key!r} other values than an earlier line. The first column must name "
                "each class or file once."
            )
    return names, rows
