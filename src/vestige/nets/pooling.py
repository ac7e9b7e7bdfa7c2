"""Adaptive average pooling as two matrix products. Apple's GPUs refuse torch's between sizes that do not divide."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@torch.fx.wrap  # The matrices depend on the input's size, which a trace does not know.
def _pooled(maps: Tensor, height: int, width: int) -> Tensor:
    rows = F.adaptive_avg_pool1d(torch.eye(maps.shape[2]), height).to(maps)
    columns = F.adaptive_avg_pool1d(torch.eye(maps.shape[3]), width).to(maps)
    return rows.T @ maps @ columns


class AdaptivePool(nn.Module):
    """Gives what `nn.AdaptiveAvgPool2d` gives, on any device."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.height, self.width = size

    def forward(self, maps: Tensor) -> Tensor:
        return _pooled(maps, self.height, self.width)
