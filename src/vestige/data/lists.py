"""Lists of files and labels: CSV, TSV or separated by spaces."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from vestige.data.arrays import is_test_split
from vestige.data.decoding import SUFFIXES
from vestige.data.labels import GROUP_HEADINGS, Label, bare, split_cells
from vestige.data.source import Item, Source
from vestige.data.tables import SEPARATORS, Row, readings
from vestige.data.tree import read_file
from vestige.errors import InputError, some_of

LABEL_HEADINGS = ("label", "labels", "class", "class_name", "class_id", "target", "category", "identity")
LIST_HEADINGS = ("finding_labels", "findings", "tags")
SPLIT_HEADINGS = ("split", "set", "subset")
NO_LABEL = ("", "n/a", "#n/a", "nan", "null", "#div/0!", "#value!", "#ref!", "#name?")
FLAGS = {"0": False, "1": True, "false": False, "true": True}
IMAGE_ENDING = rf"\.(?:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})"
FILE_THEN_LABEL = re.compile(rf'"?(.*?{IMAGE_ENDING})"?(?:\s+(.*))?', re.IGNORECASE)


def read_list(path: Path, labelled: bool) -> Source:
    try:
        text = read_file(path).decode("utf-8-sig")
        titles, rows = _table(text, path)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not a table in UTF-8 ({error}). Save it as CSV UTF-8.") from None
    header = [re.sub(r"[\s-]+", "_", title.casefold()) for title in titles]
    file_column = _file_column(rows[0], path)
    split_column = next((i for i, heading in enumerate(header) if heading in SPLIT_HEADINGS), None)
    others = [i for i in range(len(header)) if i not in (file_column, split_column)]
    group_column = next((i for i in others if bare(header[i]) in GROUP_HEADINGS and len(others) > 1), None)
    label_columns = _label_columns(header, rows, {file_column, split_column, group_column}, path) if labelled else []
    only = ["".join(cells[i : i + 1]) for i in label_columns if len(label_columns) == 1 for _, cells in rows]
    lists = split_cells(only) or {}

    entries: dict[str, tuple[int, Label | None, bool, str | None]] = {}
    width = len(header) or len(rows[0][1])
    for line, cells in rows:
        where = f"{path}, line {line},"
        if any(cells[width:]):
            raise InputError(
                f"{where} has more cells than the rows above. Put quotes around text with a separator in it."
            )
        cells = cells + [""] * width
        if not _is_image(cells[file_column]):
            raise InputError(
                f"{where} has {cells[file_column]!r} where an image file should be. Fix or remove the line."
            )
        is_test = split_column is not None and is_test_split(cells[split_column], where)
        label = _label([cells[column] for column in label_columns], lists, is_test, where) if labelled else None
        file = str(PurePosixPath(cells[file_column].replace("\\", "/")))
        group = None if group_column is None else whole_number(cells[group_column]) or None
        first = entries.setdefault(file, (line, label, is_test, group))
        if first[1:3] != (label, is_test):
            raise InputError(f"{where} gives {file} another label or split than line {first[0]}. Keep one.")
    labels = (label for _, label, *_ in entries.values() if label is not None)
    _check_spellings([name for label in labels for name in ([label] if isinstance(label, str) else label)], path)
    files = _locate(list(entries), path)

    def items() -> Iterator[Item]:
        for file, (_, label, is_test, group) in zip(files, entries.values(), strict=True):
            yield Item(file, read_file(Path(file)), label, is_test, group=group)

    is_one_hot = len(label_columns) > 1
    names = tuple(titles[column] for column in label_columns) if is_one_hot and titles else None
    return Source(str(path), items, names)


def _is_image(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def _split_spaced(line: str) -> list[str]:
    """Splits a line at its file's suffix, since file names and labels may themselves hold spaces."""
    match = FILE_THEN_LABEL.fullmatch(line.strip())
    if match is None:
        return line.split()
    label = (match[2] or "").strip('"')
    return [match[1], *(label.split() if re.fullmatch(r"[\d\s.-]*", label) else [label])]


def _table(text: str, path: Path) -> tuple[list[str], list[Row]]:
    """Returns the headings, if any, and the rows from the first that names an image."""
    suffixes = cache(lambda: _suffixes_beside(path))
    tries = ((by_id, *each) for by_id in (False, True) for each in enumerate(readings(text, _split_spaced)))
    for by_id, number, rows in tries:
        if by_id:
            _add_suffixes(rows, suffixes(), path)
        first = next((i for i, (_, cells) in enumerate(rows) if any(map(_is_image, cells))), None)
        if first is not None and (len(rows[first][1]) > 1 or number == len(SEPARATORS)):
            break
    if first is None:
        if re.search(r"\.dcm\b", text, re.IGNORECASE):
            raise InputError(
                f"{path} names DICOM files, which are not read here. Save them as the model gets them, in PNG."
            )
        raise InputError(f"{path} names no image file. Each line needs a file, such as cat/1.png, and its label.")
    if first == 0:
        return [], rows
    line, above = rows[first - 1]
    if any(re.search(r"\S\.[A-Za-z]{2,4}$", cell) for cell in above):
        raise InputError(f"{path}, line {line}, is neither a header nor an image and its label. Fix or remove it.")
    if len(above) < len(rows[first][1]) and not any(above[1:]):
        return [], rows[first:]
    return above, rows[first:]


def _suffixes_beside(path: Path) -> dict[str, set[str]]:
    """Of the images beside the list and in the folders there, by the rest of their names."""
    suffixes: dict[str, set[str]] = {}
    for file in (*path.parent.glob("*.*"), *path.parent.glob("*/*.*")):
        if _is_image(file.name):
            suffixes.setdefault(file.stem, set()).add(file.suffix)
    return suffixes


def _add_suffixes(rows: Sequence[Row], suffixes: Mapping[str, set[str]], path: Path) -> None:
    """Kaggle's lists name images by id. That column has the most ids of files, since labels repeat."""
    table = [cells for _, cells in rows if sum(map(bool, cells)) > 1]
    counts = [len(suffixes.keys() & set(column)) for column in itertools.zip_longest(*table)]
    for column in (column for column, count in enumerate(counts) if count == max(counts) > 0):
        for place, cells in enumerate(cells for cells in table if cells[column:]):
            found = sorted(suffixes.get(cells[column], ()))
            # Only the first row may be a header.
            if len(found) > 1 or (place and not found):
                files = some_of([cells[column] + suffix for suffix in found]) or "no image"
                raise InputError(
                    f"{path} names {cells[column]!r}, and has {files} beside it. Give paths, or remove that line."
                )
            cells[column] += "".join(found)


def _file_column(row: Row, path: Path) -> int:
    line, cells = row
    columns = [index for index, cell in enumerate(cells) if _is_image(cell)]
    if len(columns) > 1:
        raise InputError(f"{path}, line {line}, names {len(columns)} image files. Keep one column of them.")
    return columns[0]


def _label_columns(header: Sequence[str], rows: Sequence[Row], taken: set[int | None], path: Path) -> list[int]:
    """Finds the one column of labels, or the column of flags for each class."""
    filled = sorted({index for _, cells in rows for index, cell in enumerate(cells) if cell} - taken)
    named = [index for index in filled if index < len(header) and header[index] in LABEL_HEADINGS]
    named = named or [index for index in filled if index < len(header) and header[index] in LIST_HEADINGS]
    headed = [heading for heading in header if heading in LABEL_HEADINGS + LIST_HEADINGS]
    if headed and not named:
        raise InputError(
            f"{path} has no labels: its column {headed[0]!r} is empty. Fill it in, or remove it and head the "
            "column that holds the classes 'label'."
        )
    flags = {line: [_flag(cells[i]) for i in filled if i < len(cells)] for line, cells in rows}
    if len(filled) > 1 and all(len(row) == len(filled) and None not in row for row in flags.values()):
        is_one_hot = all(row.count(True) == 1 for row in flags.values())
        # One flag beside `label` may just be its opposite.
        if not named or (is_one_hot and len(filled) > 2):
            return filled
    columns = named or (filled if len(filled) == 1 else [i for i in filled if i < len(header or rows[0][1])])
    if not columns:
        raise InputError(f"{path} has no labels. Add each file's class after its name.")
    if len(columns) > 1:
        names = [(header[i] if header else "") or f"column {i + 1}" for i in columns]
        advice = "Head just one 'label'."
        if any(row.count(False) > 1 for row in flags.values()):
            advice = "For a column per class, keep only those, with 0 or 1 in each cell. Else head one 'label'."
        raise InputError(f"{path} has several columns that could be the class: {some_of(names)}. {advice}")
    return columns


def _flag(cell: str) -> bool | None:
    return FLAGS.get(whole_number(cell).casefold())


def _label(cells: Sequence[str], lists: Mapping[str, Label], is_test: bool, where: str) -> Label | None:
    if len(cells) > 1:
        flagged = tuple(str(index) for index, cell in enumerate(cells) if _flag(cell))
        return flagged[0] if len(flagged) == 1 else flagged
    if cells[0] in lists:
        return lists[cells[0]]
    if (cell := cells[0]).casefold() in NO_LABEL:
        if is_test:
            return None
        raise InputError(f"{where} has no label{f' ({cell})' if cell else ''}. Fill it in, or remove the line.")
    return whole_number(cell)


def whole_number(cell: str) -> str:
    """pandas and spreadsheets write the integer 3 as 3.0 or 3,00. 3.000 might be three thousand, and stays."""
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]", cell) and float(cell).is_integer():  # As numpy.savetxt does.
        return str(int(float(cell)))
    whole = re.fullmatch(r"(-?[0-9]+)[.,]0{1,2}", cell)
    return whole[1] if whole else cell


def _check_spellings(labels: Sequence[str], path: Path) -> None:
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(unicodedata.normalize("NFC", label) for label in labels):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        if (other := spellings.setdefault("".join(filter(str.isprintable, plain)), label)) != label:
            raise InputError(f"{path} has the labels {other!r} and {label!r}. If they are one class, spell them alike.")


def _locate(files: Sequence[str], path: Path) -> list[str]:
    """Beside the list, or else in the one folder beside it that holds the first file."""

    def find(root: Path, file: str) -> str | None:
        forms = file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file)
        return next((str(root / form) for form in forms if (root / form).is_file()), None)

    roots = [path.parent]
    if find(path.parent, files[0]) is None:
        roots = [
            folder for folder in sorted(path.parent.iterdir()) if folder.is_dir() and find(folder, files[0])
        ] or roots
    if len(roots) > 1:
        raise InputError(f"{path} names {files[0]}, which is in each of {some_of(roots)}. Put the folder in the list.")
    found = [find(roots[0], file) for file in files]
    if missing := [file for file, place in zip(files, found, strict=True) if place is None]:
        raise InputError(
            f"{path} names files that are not in {roots[0]}: {some_of(missing)}. Fix or remove those lines."
        )
    return [place for place in found if place is not None]
