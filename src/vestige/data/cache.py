"""Decodes a source once, at the model's input size, into a file of raw pixels."""

import shutil
import warnings
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from vestige.core import files
from vestige.core.progress import progress
from vestige.core.store import Store
from vestige.data.decoding import decode
from vestige.data.geometry import Geometry
from vestige.data.images import ImageSet, digest_of
from vestige.data.source import Item
from vestige.data.survey import Survey
from vestige.errors import InputError

MOST_FILES_NAMED = 10
MOST_THREADS = 8
"""Each may hold a whole decoded photo."""


def decode_all(surveyed: Survey, geometry: Geometry, store: Store, title: str) -> ImageSet:
    """Returns the images in their source's order, all labelled 0."""
    artefact = store.scratch_artefact("images", surveyed.content_hash, geometry)
    file = artefact.path.with_suffix(".pixels")
    image_bytes = geometry.channels * geometry.size[0] * geometry.size[1]
    if artefact.path.exists() and (not file.exists() or file.stat().st_size != len(surveyed) * image_bytes):
        artefact.path.unlink(missing_ok=True)
    digests = artefact.get(lambda: _write_pixels(surveyed, geometry, file, title)).numpy()
    rows = np.arange(len(surveyed))
    labels = np.zeros_like(rows)
    return ImageSet(file, geometry.size, geometry.channels, rows, digests, labels, surveyed.is_test)


def names_of(surveyed: Survey, rows: np.ndarray) -> list[str]:
    wanted = set(rows.tolist())
    return [item.name for row, item in enumerate(surveyed.source.items()) if row in wanted]


def _write_pixels(surveyed: Survey, geometry: Geometry, file: Path, title: str) -> torch.Tensor:
    file.unlink(missing_ok=True)
    needed = len(surveyed) * geometry.channels * geometry.size[0] * geometry.size[1]
    free = shutil.disk_usage(file.parent).free
    if needed > free:
        raise InputError(
            f"Decoding {surveyed.source.name} at {geometry} takes {needed / 2**20:,.0f} MiB, and the disk of "
            f"{file.parent} has {free / 2**20:,.0f} MiB free. Make room, or choose another --out."
        )
    digests = np.zeros(len(surveyed), np.int64)
    unreadable = []
    with (
        files.open_scratch(file) as output,
        progress(title, len(surveyed)) as advance,
        closing(_decoded(surveyed, geometry)) as results,
    ):
        for row, pixels in enumerate(results):
            advance(1)
            if isinstance(pixels, str):
                unreadable.append(pixels)
                continue
            output.write(pixels)
            digests[row] = digest_of(pixels)
    if unreadable:
        file.unlink()
        advice = f"Remove or replace the unreadable images ({len(unreadable):,} in all)."
        raise InputError(*unreadable[:MOST_FILES_NAMED], advice)
    return torch.from_numpy(digests)


def _decoded(surveyed: Survey, geometry: Geometry) -> Generator[bytes | str, None, None]:
    """Yields each image's pixels, or why it cannot be read, in the source's order. Files are decoded in threads."""

    def pixels_of(item: Item) -> bytes | str:
        try:
            return geometry.fit(decode(item, surveyed.levels)).tobytes()
        except Exception as error:  # Pillow's decoders raise many kinds.
            return f"{item.name} cannot be read: {error}."

    threads = min(torch.get_num_threads(), MOST_THREADS)
    pending: deque[Future[bytes | str]] = deque()
    # Threads that each set the warning filters can leave them changed, so they are restored here.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
        for item in surveyed.source.items():
            # A dataset may write its next image into the same array, so only a file's bytes can wait.
            can_wait = threads > 1 and isinstance(item.content, bytes)
            while len(pending) > (2 * threads if can_wait else 0):
                yield pending.popleft().result()
            if can_wait:
                pending.append(pool.submit(pixels_of, item))
            else:
                yield pixels_of(item)
        yield from (each.result() for each in pending)
