"""Euclidean projection onto an ℓ1 ball (Duchi et al., 2008)."""

import torch
from torch import Tensor


def onto_l1_ball(x: Tensor, centre: Tensor, radius: float) -> Tensor:
    """The nearest point to each row of `x` within `radius` of that row of `centre`."""
    d = (x - centre).flatten(1)
    sizes = d.abs()
    if x.is_cuda:  # Skipping rows would read back from the device.
        theta = _threshold_by_sorting(sizes, radius)
        return torch.where(theta > 0, centre.flatten(1) + _shrunk(d, theta), x.flatten(1)).view_as(x)
    outside = (sizes.sum(1) > radius).nonzero()[:, 0]
    if not len(outside):
        return x
    moved = centre.flatten(1)[outside] + _shrunk(d[outside], _threshold_by_shrinking(sizes[outside], radius))
    return x.flatten(1).index_copy(0, outside, moved).view_as(x)


def _shrunk(d: Tensor, theta: Tensor) -> Tensor:
    return d - d.clamp(-theta, theta)


def _threshold_by_sorting(sizes: Tensor, radius: float) -> Tensor:
    """θ such that Σ max(size − θ, 0) = radius; 0 or less for a row inside the ball. Reads nothing back."""
    totals = sizes.sort(dim=1, descending=True).values.cumsum(1)
    return ((totals - radius) / torch.arange(1, sizes.shape[1] + 1, device=sizes.device)).amax(1, keepdim=True)


def _threshold_by_shrinking(sizes: Tensor, radius: float) -> Tensor:
    """The same θ by Michelot's method (1986), which takes a few passes where a CPU's sort takes a hundred."""
    theta = (sizes.sum(1, keepdim=True) - radius) / sizes.shape[1]
    while True:
        excess = (sizes - theta).clamp_min_(0)
        raised = theta + (excess.sum(1, keepdim=True) - radius) / excess.sign_().sum(1, keepdim=True)
        rising = (raised > theta * (1 + 1e-6)) & (theta > 0)
        if not rising.any():
            return theta
        theta = torch.where(rising, raised, theta)
