"""An image's classes as arrays and tables encode them: an index, a name, a row of flags, or a list."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from vestige.errors import InputError

Label = str | tuple[str, ...]
"""A tuple holds several classes, or none."""
RawLabel = Label | bytes
"""Bytes are a row of 0 and 1. Only the whole set shows whether those are flags or a list of indices."""

UNLABELLED = (None, "-1")
GROUP_HEADINGS = ("group", "groupid", "groups", "patient", "patientid", "person", "personid", "subject", "subjectid")
"""They are spelt as `bare` gives them."""
NO_FINDING = "no finding"


def bare(heading: object) -> str:
    """Returns a heading's letters and digits in lower case, so that `Patient ID` and `patient_id` are the same."""
    return re.sub(r"[\W_]+", "", str(heading).casefold())


def read_label(label: np.ndarray, where: str) -> RawLabel:
    if label.size == 1:
        return text_of_value(label.item(), where)
    if label.size and label.dtype.kind in "biuf" and np.isin(label, (0, 1)).all():
        return label.astype(np.uint8).tobytes()
    return tuple(text_of_value(value, where) for value in label.flat)


def settle(kinds: Sequence[RawLabel], source: str) -> dict[RawLabel, Label]:
    """What each of a source's distinct labels means."""
    rows = [each for each in kinds if not isinstance(each, str)]
    are_even = len(rows) == len(kinds) and len(set(map(len, rows))) == 1
    if are_even and all(isinstance(row, bytes) for row in rows):
        return {row: _plain(tuple(str(index) for index, flag in enumerate(row) if flag)) for row in rows}
    lists = {row: tuple(map(str, row)) for row in rows}
    odd = [row for row in lists.values() if len(set(row)) < len(row) or "-1" in row or (are_even and row[0].isdigit())]
    if odd:
        raise InputError(
            f"{source} has the label [{', '.join(odd[0][:12])}]. Give a class index or name, a list of classes, or a "
            "row with 0 or 1 for each class, as the model was trained."
        )
    return {each: each if isinstance(each, str) else _plain(lists[each]) for each in kinds}


def split_cells(cells: Sequence[str]) -> dict[str, Label] | None:
    """A column whose cells list classes, as `Mass|Nodule`, `['a', 'b']` and `16 0` do. None if each names one."""
    distinct = set(cells) - {""}
    if distinct and all(cell[0] + cell[-1] == "[]" for cell in distinct):
        parts = {cell: [part.strip(" '\"") for part in cell[1:-1].split(",") if part.strip()] for cell in distinct}
    else:
        are_indices = all(re.fullmatch(r"[0-9]+([ |;]+[0-9]+)*", cell) for cell in distinct)
        parts = {cell: re.split(r"[ |;]+" if are_indices else r"\s*[|;]\s*", cell) for cell in distinct}
        # A name that merely holds a separator has no part that stands alone elsewhere.
        if not any(len(own) > 1 and distinct.intersection(own) for own in parts.values()):
            return None
    named = {cell: tuple(part for part in own if part.casefold() != NO_FINDING) for cell, own in parts.items()}
    return {"": (), **named}


def _plain(classes: tuple[str, ...]) -> Label:
    return classes[0] if len(classes) == 1 else classes


def text_of_value(value: Any, where: str) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return str(value)  # NumPy has its own kind of string.
    if value is None or not float(value).is_integer():
        raise InputError(f"{where} has the label {value}. Give a class index or name.")
    return str(int(value))
