"""Splits the text of a table into cells, by each separator that users' files have."""

import csv
import io
from collections.abc import Callable, Iterator

Row = tuple[int, list[str]]
"""A line number and its cells."""
SEPARATORS = "\t;,|"


def readings(text: str, split_spaced: Callable[[str], list[str]] = str.split) -> Iterator[list[Row]]:
    """Yields the rows that are not empty under each separator in turn, and last with cells divided by spaces."""
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        yield _filled((reader.line_num, cells) for cells in reader)
    yield _filled(enumerate(map(split_spaced, io.StringIO(text, newline=None)), 1))


def _filled(rows: Iterator[Row]) -> list[Row]:
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    return [(line, cells) for line, cells in stripped if any(cells)]
