"""Picks the reader for whatever the user gave as DATA."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vestige.data.arrays import read_arrays, read_dataset, read_npz
from vestige.data.folders import read_folders
from vestige.data.layouts import LAYOUTS
from vestige.data.lists import read_list
from vestige.data.parquet import read_parquet
from vestige.data.source import Source
from vestige.data.tree import open_tree
from vestige.errors import InputError, summary_of

LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".lst")


def open_source(data: Any, role: str, labelled: bool) -> Source:
    """`role` names data that has no file name of its own."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_path(os.fspath(data), labelled)
    if isinstance(data, np.ndarray | torch.Tensor):
        return read_arrays(role, {"images": data}, labelled)
    if isinstance(data, tuple) and len(data) == 2:
        return read_arrays(role, {"images": data[0], "labels": data[1]}, labelled)
    if isinstance(data, Mapping):
        return read_arrays(role, data, labelled)
    if isinstance(data, torch.utils.data.DataLoader):
        return read_dataset(role, data.dataset, labelled)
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
    if path.is_dir() or suffix == ".zip":
        tree = open_tree(path)
        shards = [path / file for file in tree.files if file.lower().endswith(".parquet")]
        if shards and path.is_dir() and not tree.images():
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
