"""The result of `vestige.invert`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.utils import make_grid

from vestige.data.images import as_png
from vestige.errors import InputError

GRID_COLUMNS = 16
MOST_CLASSES_IN_GRID = 128
MOST_ROWS_IN_GRID = 5
LEAST_SIDE_IN_GRID = 56


@dataclass(frozen=True, eq=False, kw_only=True)
class Inversion:
    """The pictures that one attack made of a model's classes. A notebook shows their grid."""

    attack: str
    labels: Tensor = field(repr=False)
    """The model's output for each picture."""
    names: dict[int, str] = field(repr=False)
    """The name of each of those outputs."""
    queries: int
    folder: Path | None
    _pixels: Tensor = field(repr=False)
    _decode: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)

    @property
    def images(self) -> Tensor:
        """They are from 0 to 1, NCHW, and in the order of their classes."""
        return self._pixels / 255

    def decode(self, scores: Any) -> Tensor:
        """Rebuilds the input behind each row of the model's probabilities or logits, for `yang` and `zhou`."""
        if self._decode is None:
            raise InputError(f"{self.attack} rebuilds classes, and no single input. Choose the attack yang or zhou.")
        return self._decode(torch.atleast_2d(torch.as_tensor(scores)).detach().float())

    def _repr_png_(self) -> bytes:
        """Draws a column for each class."""
        by_class = self._pixels.unflatten(0, (len(self.names), -1))[:MOST_CLASSES_IN_GRID, :MOST_ROWS_IN_GRID]
        blocks = [make_grid(each.transpose(0, 1).flatten(0, 1), len(each)) for each in by_class.split(GRID_COLUMNS)]
        grid = torch.cat([F.pad(each, (0, blocks[0].shape[2] - each.shape[2], 0, 4)) for each in blocks], dim=1)
        scale = -(-LEAST_SIDE_IN_GRID // max(self._pixels.shape[2:]))
        return as_png(grid.repeat_interleave(scale, 1).repeat_interleave(scale, 2))
