"""The changes that a defence makes to an architecture. A model folder names them, so that it can be rebuilt."""

from collections.abc import Callable, Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from vestige.errors import InputError

GROUP_NORM = "group-norm"
MOST_GROUPS = 8
NORMS = _BatchNorm, _InstanceNorm
"""Every kind of batch norm and instance norm."""


class Bottleneck(nn.Module):
    """MID's last layer (Wang et al., 2021). It draws its noise at inference too."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.statistics, self.classify = nn.Linear(features, features // 2 * 2), nn.Linear(features // 2, classes)

    @staticmethod
    def mean_and_deviation(statistics: Tensor) -> tuple[Tensor, Tensor]:
        halves = statistics.float().chunk(2, dim=1)
        return halves[0], F.softplus(halves[1] - 5)

    def forward(self, features: Tensor) -> Tensor:
        mu, sigma = self.mean_and_deviation(self.statistics(features))
        return self.classify((mu + sigma * torch.randn_like(sigma)).to(features.dtype))


def last_linear(network: nn.Module) -> tuple[str, nn.Linear]:
    if not (linears := [(path, part) for path, part in network.named_modules() if isinstance(part, nn.Linear)]):
        raise InputError(f"This {type(network).__name__} does not end in an nn.Linear layer, which is needed here.")
    return linears[-1]


def replace_head(network: nn.Module, classes: int) -> None:
    path, head = last_linear(network)
    network.set_submodule(path, nn.Linear(head.in_features, classes, head.bias is not None))


def _add_bottleneck(network: nn.Module, **_: Any) -> None:
    path, head = last_linear(network)
    network.set_submodule(path, Bottleneck(head.in_features, head.out_features).to(head.weight.device))


def use_group_norm(network: nn.Module, kept: Collection[str]) -> None:
    """Replaces the norms that mix images or record statistics of them, but for those whose paths are `kept`.

    A new norm takes over the old one's weights, so that those stay frozen or stay in an optimiser.
    """
    for path, part in list(network.named_modules()):
        if not isinstance(part, NORMS) or path in kept:
            continue
        is_batch_norm = isinstance(part, _BatchNorm)
        if not is_batch_norm and part.running_mean is None:
            continue
        if not type(part).__module__.startswith("torch.nn."):
            raise InputError(
                f"dp-sgd has no layer that can stand in for {path}, a {type(part).__name__}. "
                "Freeze that layer, or set dp-sgd's head_only to true."
            )
        new: Any
        if is_batch_norm:
            most = MOST_GROUPS if isinstance(part, nn.BatchNorm2d) else 1
            new = nn.GroupNorm(max(n for n in range(1, most + 1) if part.num_features % n == 0), part.num_features)
        else:
            new = type(part)(part.num_features, part.eps, affine=part.affine, track_running_stats=False)
        if part.affine:
            new.weight = part.weight
            new.bias = new.bias if part.bias is None else part.bias
        network.set_submodule(path, new.train(part.training))


def frozen_norms(network: nn.Module) -> set[str]:
    """Finds the norms that are frozen with their statistics. One without weights goes by the layer before it."""
    paths = set()
    is_frozen = False
    for path, part in network.named_modules():
        if weights := list(part.parameters(recurse=False)):
            is_frozen = not any(weight.requires_grad for weight in weights)
        if is_frozen and isinstance(part, NORMS) and part.running_mean is not None:
            paths.add(path)
    return paths


ALTERATIONS: dict[str, Callable[..., None]] = {
    "bottleneck": _add_bottleneck,
    GROUP_NORM: lambda network, **_: use_group_norm(network, frozen_norms(network)),
}
"""Each takes the network, and its defence's settings as keywords. A plug-in's is here while it is plugged in."""
