"""Resizing and augmentation, with a fresh draw for every image."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.rng import normal, uniform

LUMA = (0.299, 0.587, 0.114)
MIRROR_ASYMMETRY_LIMIT = 0.45
MOST_SHEAR = math.tan(math.radians(5))


def conform(images: Tensor, size: tuple[int, int], channels: int) -> Tensor:
    """Images at another size, in grey or colour."""
    if channels < images.shape[1]:
        red, green, blue = images.split(1, dim=1)
        images = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    if images.shape[2:] != size:
        rows = _resizing_matrix(images.shape[2], size[0], images.device, images.dtype)
        columns = _resizing_matrix(images.shape[3], size[1], images.device, images.dtype)
        images = rows @ images @ columns.T
    return images.expand(-1, channels, -1, -1)


@lru_cache(64)
def _resizing_matrix(source: int, result: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Antialiased bilinear resizing along one axis. See `reframe` for why it is a matrix."""
    identity = torch.eye(source)[None, None]
    return F.interpolate(identity, (result, source), mode="bilinear", antialias=True)[0, 0].to(device, dtype)


def shrunk(size: tuple[int, int], longest: int) -> tuple[int, int]:
    scale = min(1.0, longest / max(size))
    return max(4, round(size[0] * scale)), max(4, round(size[1] * scale))


def covering_side(size: tuple[int, int], largest: int) -> int:
    """The power of two, from 8 to `largest`, that a generator draws images of this size at."""
    return min(max(8, 1 << (max(size) - 1).bit_length()), largest)


def reframe(images: Tensor, scale: Tensor, offset: Tensor, size: tuple[int, int] | None = None) -> Tensor:
    """Shows each image through a window `scale` times its size and `offset` of it off centre.

    Both are (N, 2), for rows and columns; a negative scale mirrors. This is bilinear sampling as two matrix
    products, whose gradient, unlike grid_sample's, is quick on a CPU and deterministic on a GPU.
    """
    height, width = size or images.shape[2:]
    rows = _sampling_matrix(scale[:, 0], offset[:, 0], images.shape[2], height).to(images.dtype)
    columns = _sampling_matrix(scale[:, 1], offset[:, 1], images.shape[3], width).to(images.dtype)
    return rows[:, None] @ images @ columns[:, None].mT


def _sampling_matrix(scale: Tensor, offset: Tensor, source: int, result: int) -> Tensor:
    centres = (torch.arange(result, device=scale.device) + 0.5) / result - 0.5
    positions = ((scale[:, None] * centres + offset[:, None] + 0.5) * source - 0.5).clamp(0, source - 1)
    return (1 - (positions[..., None] - torch.arange(source, device=scale.device)).abs()).clamp_min(0)


def random_views(
    images: Tensor,
    rng: torch.Generator,
    strength: float,
    mirror: bool,
    size: tuple[int, int] | None = None,
) -> Tensor:
    """Zooms by up to `strength`, shifts by up to half of that share of a side, and mirrors half the images."""
    count = len(images)
    zoom = uniform(rng, count, low=1 - strength, high=1 + strength)
    facing = torch.where(uniform(rng, count) < 0.5, -1.0, 1.0) if mirror else 1.0
    offset = uniform(rng, count, 2, low=-strength / 2, high=strength / 2)
    return reframe(images, torch.stack([zoom, zoom * facing], dim=1), offset, size)


def centre_crop(images: Tensor, share: float) -> Tensor:
    height, width = (max(1, round(share * side)) for side in images.shape[2:])
    top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
    return images[:, :, top : top + height, left : left + width]


def random_crops(
    images: Tensor, rng: torch.Generator, area: tuple[float, float], aspect: float = 1.0, mirror: bool = False
) -> Tensor:
    """A window inside each image, of a share of its area and up to `aspect` times as wide or high, at full size."""
    count = len(images)
    side, stretch = uniform(rng, count, low=area[0], high=area[1]).sqrt(), aspect ** (uniform(rng, count) - 0.5)
    scale = torch.stack([side / stretch, side * stretch], dim=1).clamp_max(1)
    offset = (1 - scale) * (uniform(rng, count, 2) - 0.5)
    if mirror:
        scale[:, 1] *= torch.where(uniform(rng, count) < 0.5, -1.0, 1.0)
    return reframe(images, scale, offset)


def random_tilts(images: Tensor, rng: torch.Generator) -> Tensor:
    """Rotations by up to 5 degrees, as a shear along each axis. See `reframe` for why this is not grid_sample."""
    slope = uniform(rng, len(images), 1, low=-1) * MOST_SHEAR
    return _sheared(_sheared(images, slope).mT, -slope).mT


def _sheared(images: Tensor, slope: Tensor) -> Tensor:
    """Shifts each row sideways by `slope` times its distance from the middle, with black beyond the edges."""
    height, width = images.shape[2:]
    shifts = slope * (torch.arange(height, device=images.device) - (height - 1) / 2)
    reach = math.ceil(MOST_SHEAR * height / 2)
    padded = F.pad(images, (reach, reach))
    weights = (1 - (shifts[:, None, :, None] - torch.arange(-reach, reach + 1, device=images.device)).abs()).relu()
    return sum(weights[..., i, None] * padded[..., i : i + width] for i in range(2 * reach + 1))  # type: ignore[return-value]


def scrambled(images: Tensor, rng: torch.Generator, cells: int = 4, deviation: float = 0.15) -> Tensor:
    """Cuts each image into a grid, and fills every cell from a random place nearby."""
    count, _, height, width = images.shape
    rows = torch.arange(height, device=images.device)[:, None]
    columns = torch.arange(width, device=images.device)
    shifts = deviation * normal(rng, 2, count, cells, cells)[:, :, rows * cells // height, columns * cells // width]
    source_rows = (rows + height * shifts[0]).round().clamp(0, height - 1).long()
    source_columns = (columns + width * shifts[1]).round().clamp(0, width - 1).long()
    sources = (source_rows * width + source_columns).flatten(1)
    return images.flatten(2).gather(2, sources[:, None].expand(-1, images.shape[1], -1)).view(images.shape)


def random_lighting(images: Tensor, rng: torch.Generator, strength: float) -> Tensor:
    contrast = uniform(rng, len(images), 1, 1, 1, low=1 - strength, high=1 + strength)
    brightness = uniform(rng, len(images), 1, 1, 1, low=1 - strength, high=1 + strength)
    mean = images.mean((1, 2, 3), keepdim=True)
    return (((images - mean) * contrast + mean) * brightness).clamp(0, 1)


def suits_mirroring(images: Tensor) -> bool:
    """Whether mirrored images have the same statistics: true of faces and objects, not of writing."""
    small = conform(images, (8, 8), 1).double()
    small = small - small.mean((2, 3), keepdim=True)
    moments, mirrored = (x.flatten(1).T.cov(correction=0) for x in (small, small.flip(3)))
    return bool((moments - mirrored).norm() < MIRROR_ASYMMETRY_LIMIT * moments.norm())
