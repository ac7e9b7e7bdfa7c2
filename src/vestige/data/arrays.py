"""`.npz` files and arrays."""

import itertools
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import Image

from vestige.data.decoding import MOST_PIXELS
from vestige.data.labels import GROUP_HEADINGS, bare, read_label, text_of_value
from vestige.data.source import SPLITS, Item, Source, joined
from vestige.data.tree import MOST_FILES
from vestige.errors import InputError, some_of, summary_of

CHANNEL_COUNTS = (1, 3, 4)
DAMAGED = (zipfile.BadZipFile, zlib.error, ValueError, EOFError)
IMAGE_WORDS, LABEL_WORDS = ("images", "image", "imgs", "x", "pixel_values"), ("labels", "label", "targets", "y")


def read_npz(path: Path, labelled: bool) -> Source:
    splits = {}
    try:
        with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
            for split, (key, beside) in _arrays_by_split(str(path), arrays.files).items():
                with archive.open(f"{key}.npy") as file:
                    shape, _, _ = _npy_header(file)
                columns = {role: arrays[each] for role, each in beside.items() if labelled or role == "split"}
                name = f"{path}:{key}" if split else str(path)
                splits[split] = _source(name, shape, partial(_stream_images, path, key), columns, labelled)
    except InputError:
        raise
    except DAMAGED as error:
        raise InputError(
            f"{path} is not an .npz file of plain arrays ({summary_of(error)}). "
            "Save it with numpy.savez, with images of one size, and any names as astype(str)."
        ) from None
    return joined(str(path), splits)


def read_arrays(name: str, arrays: Mapping[str, Any], labelled: bool) -> Source:
    """`arrays` has the keys of an `.npz` file. `images` may also be a list of pictures."""
    splits = {}
    for split, (key, beside) in _arrays_by_split(name, arrays).items():
        images, columns = arrays[key], {role: as_array(arrays[each]) for role, each in beside.items()}
        shape = getattr(images, "shape", (len(images),))
        splits[split] = _source(f"{name}:{key}" if split else name, shape, partial(iter, images), columns, labelled)
    return joined(name, splits)


def _arrays_by_split(name: str, keys: Collection[str]) -> dict[str, tuple[str, dict[str, str]]]:
    """The key of each split's images, and of the arrays that go with them. Keras has x_train, MedMNIST train_images."""

    def find(words: Iterable[str], split: str) -> str | None:
        spellings = [bare(each) for word in words for each in (word + split, split + word)]
        return next((key for spelling in spellings for key in keys if bare(key) == spelling), None)

    found = {}
    for split in ("",) if find(IMAGE_WORDS, "") else SPLITS:
        beside = {"labels": find(LABEL_WORDS, split)} | {role: find([role], "") for role in ("class_names", "split")}
        beside["groups"] = find(GROUP_HEADINGS, split)
        if images := find(IMAGE_WORDS, split):
            found[split] = images, {role: key for role, key in beside.items() if key}
    if not found:
        raise InputError(f"{name} has no 'images', only: {some_of(list(keys))}. Give that name to the images.")
    return found


def _source(
    name: str,
    shape: tuple[int, ...],
    images: Callable[[], Iterable[Any]],
    columns: Mapping[str, np.ndarray],
    labelled: bool,
) -> Source:
    if len(shape) not in (1, 3, 4):
        raise InputError(f"{name} has images of shape {tuple(shape)}. Give NHW, NHWC or NCHW.")
    if shape[0] > MOST_FILES or math.prod(shape[1:]) > 4 * MOST_PIXELS:
        raise InputError(f"{name} is over the limit of {MOST_FILES:,} images of {MOST_PIXELS:,} pixels.")
    if labelled and "labels" not in columns:
        raise InputError(f"{name} has no labels. Give 'labels' beside 'images', with a class for each.")
    for key in ("labels", "split", "groups") if labelled else ("split",):
        if key in columns and columns[key].shape[:1] != (shape[0],):
            raise InputError(f"{name} has {shape[0]:,} images, but '{key}' has shape {columns[key].shape}.")

    def items() -> Iterator[Item]:
        splits, groups = columns.get("split", itertools.repeat(0)), columns.get("groups") if labelled else None
        for index, (image, split) in enumerate(zip(images(), splits, strict=False)):
            where = f"{name}[{index}]"
            label = read_label(as_array(columns["labels"][index]), where) if labelled else None
            is_test = is_test_split(text_of_value(split, where), where)
            group = None if groups is None else str(groups[index])
            yield Item(where, as_image(image, where), label, is_test, group=group)

    names = columns.get("class_names")
    return Source(name, items, None if names is None else tuple(text_of_value(n, name) for n in names.flat))


def is_test_split(value: str, where: str) -> bool:
    parts = SPLITS | {"0": False, "1": True}
    if value.lower() not in parts:
        raise InputError(f"{where} has the split {value!r}. Use train (or 0) and test (or 1).")
    return parts[value.lower()]


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def as_image(image: Any, where: str) -> np.ndarray | Image.Image:
    if isinstance(image, Image.Image):
        return image
    array = as_array(image)
    if array.dtype.kind not in "buif":
        raise InputError(f"{where} is not an image, but {type(image).__name__} of {array.dtype}.")
    if array.size and array.ndim == 2:
        return array
    if array.size and array.ndim == 3:
        first, last = array.shape[0] in CHANNEL_COUNTS, array.shape[2] in CHANNEL_COUNTS
        if first != last or (first and array.shape[0] != array.shape[2]):
            channels_first = first and (not last or array.shape[0] < array.shape[2])
            return array.transpose(1, 2, 0) if channels_first else array
    raise InputError(f"{where} has shape {array.shape}. An image is HW, HWC or CHW, with 1, 3 or 4 channels.")


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0(file) if old else np.lib.format.read_array_header_2_0(file)
    if header[2].hasobject:
        raise ValueError("'images' holds Python objects, which only unpickling could read")
    return header


def _stream_images(path: Path, key: str) -> Iterator[np.ndarray]:
    """One image at a time, since NumPy would unpack the whole array into memory."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
            shape, column_major, dtype = _npy_header(file)
            if column_major:
                yield from np.frombuffer(file.read(), dtype).reshape(shape, order="F")
                return
            for _ in range(shape[0]):
                content = file.read(math.prod(shape[1:]) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(shape[1:])
    except DAMAGED as error:
        raise InputError(f"{path} is damaged ({summary_of(error)}). Copy it again.") from None
