"""Picks the reader for whatever the user gave as DATA."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vestige.core.progress import console
from vestige.data.arrays import read_arrays, read_npz
from vestige.data.datasets import read_dataset, read_loader
from vestige.data.folders import read_folders
from vestige.data.labels import UNLABELLED
from vestige.data.layouts import LAYOUTS
from vestige.data.lists import read_list
from vestige.data.parquet import read_parquet
from vestige.data.source import SPLITS, Item, Source, joined
from vestige.data.tree import PACKED_SUFFIXES, open_tree
from vestige.errors import InputError, summary_of

LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".lst")
HUB_SHARD = re.compile(r"-\d{5}-of-\d{5}")


def open_source(data: Any, role: str, labelled: bool) -> Source:
    """`role` names data that has no file name of its own."""
    if isinstance(data, Source):
        return data
    source = _open(data, role, labelled)
    return _without_unlabelled_tests(source) if labelled else source


def _without_unlabelled_tests(source: Source) -> Source:
    """A competition keeps its test labels to itself."""
    is_said = False

    def items() -> Iterator[Item]:
        nonlocal is_said
        for item in source.items():
            if not item.is_test or item.label not in UNLABELLED:
                yield item
            elif not is_said:
                is_said = True
                console.print(f"{source.name}: leaving out the test images that have no label, such as {item.name}")

    return replace(source, items=items)


def _open(data: Any, role: str, labelled: bool) -> Source:
    if isinstance(data, tuple) and len(data) == 2 and all(isinstance(part, tuple) and len(part) == 2 for part in data):
        data = {"train": data[0], "test": data[1]}  # As Keras's load_data() gives them.
    if isinstance(data, Mapping) and data and all(key in SPLITS for key in data):
        return joined(role, {split: _open(part, f"{role}:{split}", labelled) for split, part in data.items()})
    if isinstance(data, str | os.PathLike):
        return _open_path(os.fspath(data), labelled)
    if isinstance(data, np.ndarray | torch.Tensor):
        return read_arrays(role, {"images": data}, labelled)
    if isinstance(data, tuple) and len(data) == 2:
        return read_arrays(role, {"images": data[0], "labels": data[1]}, labelled)
    if isinstance(data, Mapping):
        return read_arrays(role, data, labelled)
    if isinstance(data, torch.utils.data.DataLoader):
        return read_loader(role, data, labelled)
    if isinstance(data, torch.utils.data.Dataset) or hasattr(data, "__getitem__"):
        return read_dataset(role, data, labelled)
    raise InputError(f"{role} is a {type(data).__name__}. Give a path, (images, labels) or a torch dataset.")


def _open_path(text: str, labelled: bool) -> Source:
    layout, colon, rest = text.partition(":")
    if colon and layout in LAYOUTS:
        return _open_layout(layout, Path(rest).expanduser())
    path = Path(text).expanduser()
    if not text or not path.exists():
        raise InputError(f"{text or 'An empty path'} does not exist. Check the path.")
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (".zip", *PACKED_SUFFIXES):
        tree = open_tree(path)
        shards = [path / file for file in tree.files if file.lower().endswith(".parquet")]
        # A download from the Hub may have the pictures of its README beside the shards.
        is_from_hub = any(HUB_SHARD.search(shard.name) for shard in shards)
        if shards and path.is_dir() and all(is_from_hub and "/" not in image for image in tree.images()):
            return read_parquet(str(path), shards, labelled)
        return read_folders(tree, labelled)
    if suffix == ".parquet":
        return read_parquet(str(path), [path], labelled)
    if suffix in LIST_SUFFIXES:
        return read_list(path, labelled)
    if suffix == ".npz":
        return read_npz(path, labelled)
    raise InputError(f"{path} is not a folder, .zip, .npz, .parquet or list ({', '.join(LIST_SUFFIXES)}).")


def _open_layout(layout: str, path: Path) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        return LAYOUTS[layout](open_tree(path))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is not laid out as {layout} is published: {summary_of(error)}") from error
