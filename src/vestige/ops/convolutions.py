"""The same convolutions, rearranged for the two shapes that a CPU is slow at."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEW_CHANNELS = 4
FEWEST_WEIGHTS_PER_COLOUR = 1000
HEAVY_WEIGHTS = 2**20
SMALL_MAP = 4 * 4
FEWEST_IMAGES = 8


def rearrange(network: nn.Module) -> nn.Module:
    """In place, so give it a copy."""
    for part in network.modules():
        kind = REARRANGED.get(type(part))
        is_usual = kind and part.groups == 1 and part.dilation == (1, 1) and part.padding_mode == "zeros"
        if kind and is_usual and not isinstance(part.padding, str):
            part.__class__ = kind
    return network


def _applies(x: Tensor) -> bool:
    return x.ndim == 4 and x.is_cpu and not torch.is_autocast_enabled("cpu")


def _is_heavy(weight: Tensor, images: int, pixels: float) -> bool:
    return weight.numel() >= HEAVY_WEIGHTS and pixels <= SMALL_MAP and images >= FEWEST_IMAGES


def _is_thin(conv: nn.Conv2d | nn.ConvTranspose2d) -> bool:
    """In both kinds, the weight's second axis is the image's side."""
    is_worthwhile = conv.weight[:, 0].numel() >= FEWEST_WEIGHTS_PER_COLOUR
    return conv.weight.shape[1] <= FEW_CHANNELS and conv.stride == (2, 2) and is_worthwhile


def _batch_last(x: Tensor) -> Tensor:
    """Weights that overflow the cache are read once for each image. As a third axis, a batch shares the reading."""
    # In two halves, since torch gives a batch of one to a slower kernel.
    halves = (torch.cat([x, x[:1]]) if len(x) % 2 else x).unflatten(0, (2, -1))
    return halves.permute(0, 2, 3, 4, 1).contiguous(memory_format=torch.channels_last_3d)


def _batch_first(halves: Tensor, count: int) -> Tensor:
    return halves.permute(0, 4, 2, 3, 1).flatten(0, 1)[:count].contiguous().permute(0, 3, 1, 2)


def _by_phase(weight: Tensor) -> Tensor:
    """Three channels leave most of a register empty. At stride 2, each 2×2 block of pixels can be twelve."""
    return F.pixel_unshuffle(F.pad(weight, (0, weight.shape[3] % 2, 0, weight.shape[2] % 2)), 2)


class RearrangedConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not _applies(x):
            return super().forward(x)
        top, left = map(int, self.padding)
        if _is_heavy(self.weight, len(x), x.shape[2] * x.shape[3] / (self.stride[0] * self.stride[1])):
            weight = self.weight[..., None].contiguous(memory_format=torch.channels_last_3d)
            return _batch_first(F.conv3d(_batch_last(x), weight, self.bias, (*self.stride, 1), (top, left, 0)), len(x))
        if _is_thin(self) and x.requires_grad:
            bottom, right = (
                2 * ((side + 2 * before - kernel) // 2) + kernel + kernel % 2 - side - before
                for side, before, kernel in zip(x.shape[2:], (top, left), self.kernel_size, strict=True)
            )
            blocks = F.pixel_unshuffle(F.pad(x, (left, right, top, bottom)), 2)
            return F.conv2d(blocks.contiguous(memory_format=torch.channels_last), _by_phase(self.weight), self.bias)
        return super().forward(x)


class RearrangedTransposedConv(nn.ConvTranspose2d):
    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not _applies(x) or output_size is not None:
            return super().forward(x, output_size)
        (top, left), (below, beside) = map(int, self.padding), self.output_padding
        if _is_heavy(self.weight, len(x), x.shape[2] * x.shape[3]):
            weight = self.weight[..., None].contiguous(memory_format=torch.channels_last_3d)
            shape = (*self.stride, 1), (top, left, 0), (below, beside, 0)
            return _batch_first(F.conv_transpose3d(_batch_last(x), weight, self.bias, *shape), len(x))
        if _is_thin(self) and below <= top and beside <= left:
            bias = None if self.bias is None else self.bias.repeat_interleave(4)
            whole = F.pixel_shuffle(F.conv_transpose2d(x, _by_phase(self.weight), bias), 2)
            height, width = (
                2 * (side - 1) + kernel for side, kernel in zip(x.shape[2:], self.kernel_size, strict=True)
            )
            return whole[:, :, top : height - top + below, left : width - left + beside]
        return super().forward(x)


REARRANGED: dict[type, type] = {nn.Conv2d: RearrangedConv, nn.ConvTranspose2d: RearrangedTransposedConv}
