"""One cheap pass over a source: its labels, its value range and a hash of its content."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from vestige.core.progress import console
from vestige.data.decoding import DEEP_WHITES, DEEPEST, Levels, ValueRange, decode, depth_and_turn
from vestige.data.labels import Label, RawLabel, settle
from vestige.data.source import Source
from vestige.errors import InputError, some_of

SHAPE_SAMPLE = 200


@dataclass(frozen=True, eq=False)
class Survey:
    source: Source
    content_hash: str
    labels: list[Label | None]
    groups: list[str | None]
    is_test: np.ndarray
    levels: Levels
    turned: int
    """How many images their EXIF tags turn. torchvision's ImageFolder ignores those tags."""

    def __len__(self) -> int:
        return len(self.labels)


def survey(source: Source) -> Survey:
    digest, values = hashlib.sha256(), ValueRange()
    labels, groups, is_test, brightest, turned = [], [], [], 0, 0
    spellings: dict[RawLabel | None, RawLabel | None] = {}
    for item in source.items():
        content = item.content
        deepest, is_turned = depth_and_turn(content)
        brightest, turned = max(brightest, deepest), turned + is_turned
        if isinstance(content, np.ndarray):
            digest.update(repr((content.shape, content.dtype.str)).encode() + content.tobytes())
            if content.dtype != np.uint16:
                values.include(content)
        elif isinstance(content, bytes):
            digest.update(content)
        else:
            described = content.size, content.mode, content.getpalette(), is_turned and dict(content.getexif())
            digest.update(repr(described).encode() + content.tobytes())
        digest.update(repr(item.crop).encode())
        labels.append(spellings.setdefault(item.label, item.label))
        groups.append(item.group)
        is_test.append(item.is_test)
    if not labels:
        raise InputError(f"{source.name} holds no images.")
    white = next((white for white in DEEP_WHITES if brightest <= white), DEEPEST)
    if 0 < brightest <= DEEPEST // 4:
        console.print(f"{source.name} has values up to {brightest:,} in 16 bits, and is read with {white:,} as white.")
    if turned:
        console.print(f"{source.name}: turning {turned:,} images as their EXIF tags say, which ImageFolder does not.")
    levels = Levels(*values.black_and_white(source.name), white)
    meaning = settle([each for each in spellings if each is not None], source.name)
    settled = [None if label is None else meaning[label] for label in labels]
    return Survey(source, digest.hexdigest(), settled, groups, np.array(is_test), levels, turned)


@dataclass(frozen=True)
class Shapes:
    """The sizes and colour of a sample of a source's images."""

    source: str
    sizes: Counter[tuple[int, int]]
    channels: int

    def usual_size(self) -> tuple[int, int]:
        size, count = self.sizes.most_common(1)[0]
        if 2 * count <= self.sizes.total():
            sizes = some_of([f"{height}x{width}" for (height, width), _ in self.sizes.most_common()], 3)
            raise InputError(f"{self.source} has images of many sizes ({sizes}). Give the model's with --size.")
        return size


def sample_shapes(surveyed: Survey) -> Shapes:
    sizes: Counter[tuple[int, int]] = Counter()
    grey, colourful, failure = 0, False, ""
    sampled = set(np.random.default_rng(0).permutation(len(surveyed))[:SHAPE_SAMPLE].tolist())
    for index, item in enumerate(surveyed.source.items()):
        if index in sampled:
            try:
                image = decode(item, surveyed.levels)
            except Exception as error:  # Decoding into the cache names every bad file.
                failure = f"{item.name} cannot be read: {error}."
                continue
            sizes[surveyed.source.size or (image.height, image.width)] += 1
            grey += image.mode == "L"
            colourful = colourful or (image.mode == "RGB" and np.ptp(np.asarray(image), axis=2).max() > 16)
    if not sizes:
        raise InputError(failure)
    return Shapes(surveyed.source.name, sizes, 1 if grey and not colourful else 3)
