"""The user's torch dataset, as DP-SGD reads it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vestige.core.progress import console
from vestige.data.images import digest_of
from vestige.defences.labels import read_labels
from vestige.errors import InputError

ITEMS = "dataset must have a length, and give (input, label) for each index."


class OwnDataset:
    """The distinct inputs of a dataset, and their labels. A copy would spend ε again, so it is left out."""

    def __init__(self, dataset: Any) -> None:
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
            raise InputError(f"{ITEMS} Give the dataset itself, and not a {type(dataset).__name__}.")
        if not len(dataset):
            raise InputError("dataset is empty.")
        self._dataset = dataset
        first_rows: dict[int, int] = {}
        labels = []
        shapes = set()
        with _keeping_random_states():
            for row in range(len(dataset)):
                _reset_random_states()  # Random transforms then treat every copy alike.
                image, label = self._item(row)
                shapes.add(tuple(image.shape))
                if first_rows.setdefault(digest_of(image.float().cpu().numpy().tobytes()), row) == row:
                    labels.append(label.tolist() if hasattr(label, "tolist") else label)
        if len(shapes) > 1:
            raise InputError(f"dataset has inputs of the shapes {min(shapes)} and {max(shapes)}. Resize them to one.")
        self._rows = np.array(list(first_rows.values()))
        self.labels = read_labels(labels, len(labels))
        if len(self) < len(dataset):
            console.print(f"{len(dataset) - len(self):,} items copy another's input, so dp-sgd leaves them out.")

    def __len__(self) -> int:
        return len(self._rows)

    def inputs(self, positions: np.ndarray) -> Tensor:
        """Reads a batch anew, through the dataset's own transforms."""
        return torch.stack([self._item(row)[0] for row in self._rows[positions].tolist()])

    def _item(self, row: int) -> tuple[Tensor, Any]:
        item = self._dataset[row]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError(f"{ITEMS} Its item {row} is a {type(item).__name__}.")
        if not isinstance(item[0], Tensor | np.ndarray):
            raise InputError(f"dataset gives a {type(item[0]).__name__} as an input. Add a transform to a tensor.")
        return torch.as_tensor(item[0]).detach(), item[1]


@contextmanager
def _keeping_random_states() -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _reset_random_states() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
