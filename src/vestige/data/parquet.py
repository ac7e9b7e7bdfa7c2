"""Parquet as Hugging Face saves images: a column of `{bytes, path}`, and class names in the metadata."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vestige.data.arrays import is_test_split
from vestige.data.labels import GROUP_HEADINGS, bare, read_label
from vestige.data.lists import LABEL_HEADINGS
from vestige.data.source import Item, Source, is_withheld
from vestige.data.tree import read_file
from vestige.errors import InputError, import_extra, some_of, summary_of

ROWS_AT_ONCE = 64


def read_parquet(name: str, files: Sequence[Path], labelled: bool) -> Source:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")

    def damaged(file: Path, error: Exception) -> InputError:
        return InputError(f"{file} is not a whole Parquet file like the others: {summary_of(error)}")

    try:
        schema = parquet.read_schema(files[0])
    except (arrow.ArrowException, OSError) as error:
        raise damaged(files[0], error) from None
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    binary = arrow.binary(), arrow.large_binary()
    pictures = [
        f.name for f in schema if f.type in binary or (arrow.types.is_struct(f.type) and "bytes" in f.type.names)
    ]
    columns = [_only(pictures, ("image", "img"), "images", name, schema.names)]
    split = next((key for key in schema.names if key.casefold() == "split"), None)
    if labelled:
        classes = [key for key, feature in features.items() if _names_of(feature) and key != split]
        classes = classes or [key for key in schema.names if key.casefold() in LABEL_HEADINGS]
        columns.append(_only(classes, ("label",), "labels", name, schema.names))
    names = _names_of(features.get(columns[-1])) if labelled else None
    group = next((key for key in schema.names if bare(key) in GROUP_HEADINGS and key not in columns), None)
    columns += [group] if group else []

    def test_rows(file: Path) -> np.ndarray:
        """Flags a file's test images by the `split` column, or else by the file's own name."""
        try:
            with parquet.ParquetFile(file) as table:
                if split is None:
                    is_test = is_withheld("/".join(reversed(file.relative_to(name).parts)))
                    return np.full(table.metadata.num_rows, bool(is_test))
                values = table.read([split])[split].to_pylist()
        except (arrow.ArrowException, OSError, KeyError) as error:
            raise damaged(file, error) from None
        meanings = {each: _is_test(each, _names_of(features.get(split)), file, labelled) for each in set(values)}
        return np.array([meanings[each] for each in values], bool)

    withheld = [test_rows(file) for file in files]
    is_one_split = all(each.all() for each in withheld)

    def items() -> Iterator[Item]:
        for file, are_tests in zip(files, withheld, strict=True):
            try:
                with parquet.ParquetFile(file) as table:
                    rows = (
                        row for batch in table.iter_batches(ROWS_AT_ONCE, columns=columns) for row in batch.to_pylist()
                    )
                    for index, row in enumerate(rows):
                        where = f"{file}[{index}]"
                        label = row[columns[1]] if labelled else None
                        text = None if label is None else read_label(np.asarray(label), where)
                        is_test = bool(are_tests[index]) and not is_one_split
                        who = None if row.get(group) is None else str(row[group])
                        yield Item(where, _content(row[columns[0]], file, where), text, is_test, group=who)
            except (arrow.ArrowException, OSError, KeyError) as error:
                raise damaged(file, error) from None

    return Source(name, items, None if names is None else tuple(names))


def _is_test(value: Any, names: list[str] | None, file: Path, labelled: bool) -> bool:
    """Reads a cell of the `split` column. Public data may have parts by any other name, such as `unlabeled`."""
    if names and value in range(len(names)):
        value = names[value]
    text = str(int(value)) if value in (0, 1) else str(value)
    try:
        return is_test_split(text, str(file))
    except InputError:
        if labelled:
            raise
        return False


def _names_of(feature: Any) -> list[str] | None:
    """Of a `ClassLabel`, or of a list of them."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    return feature.get("names") or _names_of(feature.get("feature")) if isinstance(feature, dict) else None


def _only(candidates: list[str], usual: Sequence[str], what: str, name: str, columns: Sequence[str]) -> str:
    chosen = [key for key in candidates if key.casefold() in usual] or candidates
    if len(chosen) != 1:
        found = f"several columns of {what}: {some_of(chosen)}" if chosen else f"no {what} among {some_of(columns)}"
        raise InputError(f"{name} has {found}. Name the one to use {usual[0]!r}.")
    return chosen[0]


def _content(cell: Any, file: Path, where: str) -> bytes:
    if isinstance(cell, dict) and not cell["bytes"] and cell.get("path"):
        return read_file(file.parent / cell["path"])
    content = cell["bytes"] if isinstance(cell, dict) else cell
    if not content:
        raise InputError(f"{where} has no image. Remove the row.")
    return bytes(content)
