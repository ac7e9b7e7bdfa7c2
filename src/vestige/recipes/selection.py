"""The images that a recipe chooses from a data set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vestige.core.store import key_of
from vestige.data.classes import classes_of
from vestige.data.layouts import LAYOUTS
from vestige.data.opening import open_source
from vestige.data.source import Item, Source
from vestige.data.survey import sample_shapes, survey
from vestige.errors import InputError
from vestige.recipes.recipe import File, Part, Positions, Subjects


@dataclass(frozen=True, eq=False)
class Selection:
    """Small enough to send to a worker, which reads the images itself."""

    path: str
    labelled: bool
    key: str
    kept: np.ndarray
    is_test: np.ndarray
    """Both have a value for each image of the whole data set."""
    class_names: tuple[str, ...] = ()
    size: tuple[int, int] = (0, 0)
    channels: int = 0

    def __len__(self) -> int:
        return int(self.kept.sum())

    @property
    def file(self) -> Path:
        return located(self.path, Path())[1]

    def open(self) -> Source:
        whole = open_source(self.path, "", self.labelled)

        def items() -> Iterator[Item]:
            for item, is_kept, is_test in zip(whole.items(), self.kept, self.is_test, strict=True):
                if is_kept:
                    yield replace(item, is_test=bool(is_test))

        return replace(whole, items=items)


def located(text: str, folder: Path) -> tuple[str, Path]:
    """DATA, and its file or folder, starting from `folder`."""
    layout, colon, rest = text.partition(":")
    prefix = f"{layout}:" if colon and layout in LAYOUTS else ""
    path = folder / Path(rest if prefix else text).expanduser()
    return f"{prefix}{path}", path


def absent(path: str, part: Part, described: File | None) -> Selection:
    """Stands in for data that a dry run does not have."""
    if described is None or described.images is None:
        return Selection(path, False, repr(part), np.zeros(0, bool), np.zeros(0, bool))
    classes = within(part.classes, described.classes, path)
    kept = np.ones(described.images * len(classes) // described.classes, bool)
    return Selection(path, False, repr(part), kept, ~kept, tuple(map(str, classes)), (described.size,) * 2, 3)


def select(part: Part, path: str, needs_labels: bool) -> Selection:
    labelled = needs_labels or any((part.classes, part.most, part.test))
    whole = survey(open_source(path, "", labelled))
    kept, is_test = np.ones(len(whole), bool), whole.is_test.copy()
    if part.subjects is not None:
        digits = _last_digits(path, part.subjects, len(whole))
        kept = np.isin(digits, part.subjects.ending)
        is_test = np.isin(digits, part.subjects.test_ending) if part.subjects.test_ending else is_test
    names: tuple[str, ...] = ()
    if labelled:
        (classes := classes_of(whole)).require_one_each(path, "a recipe")
        kept &= np.isin(classes.labels, within(part.classes, len(classes.names), path))
        for label in np.unique(classes.labels[kept]) if part.most or part.test else ():
            members = np.flatnonzero(kept & (classes.labels == label))
            members, surplus = np.split(members, [part.most or len(members)])
            kept[surplus] = False
            if part.test is not None:
                is_test[members] = np.arange(len(members)) >= len(members) - part.test
        names = tuple(classes.names[label] for label in np.unique(classes.labels[kept]))
    if not kept.any():
        raise InputError(f"The recipe chooses no image of {path}.")
    shapes = sample_shapes(whole)
    labels = [label for label, is_kept in zip(whole.labels, kept, strict=True) if is_kept and needs_labels]
    key = key_of(
        whole.content_hash, kept.tobytes().hex(), (is_test & kept).tobytes().hex(), labels, names * needs_labels
    )
    return Selection(path, labelled, key, kept, is_test, names, shapes.sizes.most_common(1)[0][0], shapes.channels)


def within(positions: Positions | None, count: int, where: str) -> range:
    first, last = positions or (0, None)
    last = count - 1 if last is None else last
    if not first <= last < count:
        raise InputError(f"{where} has classes 0 to {count - 1}, and the recipe asks for {first} to {last}.")
    return range(first, last + 1)


def _last_digits(path: str, subjects: Subjects, count: int) -> np.ndarray:
    if path.lower().endswith(".npz"):
        with np.load(path) as arrays:
            numbers = arrays.get(subjects.array, np.empty(0))
        if numbers.shape == (count,) and numbers.dtype.kind in "iu":
            return numbers % 10
    raise InputError(f"{path} must be an .npz with a whole number for each image in {subjects.array!r}.")
