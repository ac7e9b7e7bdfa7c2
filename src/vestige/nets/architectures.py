"""The classifiers that `vestige train --arch` and `vestige:NAME` build."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from vestige.core.registry import Registry
from vestige.errors import InputError, summary_of
from vestige.nets import face_nets, small_cnns
from vestige.nets.pooling import AdaptivePool


@dataclass(frozen=True)
class Architecture:
    build: Callable[[int, int, tuple[int, int]], nn.Module]
    """From the class count, the channels, and the height and width."""
    side: int
    """The input size of its paper's checkpoints."""


def from_torchvision(name: str, classes: int, channels: int, size: object = None, **options: Any) -> nn.Module:
    import torchvision

    if channels == 1:  # torchvision's own rescaling is for colour images.
        options.pop("transform_input", None)
    network = torchvision.models.get_model(name, num_classes=classes, **options)
    path, first = next((path, part) for path, part in network.named_modules() if isinstance(part, nn.Conv2d))
    if channels != first.in_channels:
        shape: Any = first.kernel_size, first.stride, first.padding
        network.set_submodule(path, nn.Conv2d(channels, first.out_channels, *shape, bias=first.bias is not None))  # type: ignore[misc]
    if isinstance(network, torchvision.models.VGG | torchvision.models.AlexNet):
        network.avgpool = AdaptivePool(network.avgpool.output_size)
    return network


def _resnest101(classes: int, channels: int, size: tuple[int, int]) -> nn.Module:
    import timm

    return timm.create_model("resnest101e", num_classes=classes, in_chans=channels)


_inception = partial(from_torchvision, "inception_v3", aux_logits=False, init_weights=False)

ARCHITECTURES: Registry[Architecture] = Registry(
    "architecture",
    {
        "cnn": Architecture(small_cnns.cnn, 64),
        "cnn3": Architecture(small_cnns.cnn3, 28),
        "cnn5": Architecture(small_cnns.cnn5, 28),
        "resnet-small": Architecture(small_cnns.resnet_small, 64),
        "vgg-small": Architecture(small_cnns.vgg_small, 64),
        "yang-cnn3": Architecture(partial(small_cnns.YangCnn, stages=3), 32),
        "yang-cnn4": Architecture(small_cnns.YangCnn, 64),
        "vgg11": Architecture(partial(from_torchvision, "vgg11_bn"), 224),
        "vgg16": Architecture(partial(from_torchvision, "vgg16_bn"), 224),
        "vgg16-kedmi": Architecture(face_nets.kedmi_vgg16, 64),
        "resnet18": Architecture(partial(from_torchvision, "resnet18"), 224),
        "resnet152": Architecture(partial(from_torchvision, "resnet152"), 224),
        "ir152": Architecture(partial(face_nets.ir_net, units=face_nets.IR_152), 64),
        "face-evolve": Architecture(partial(face_nets.ir_net, units=face_nets.IR_50), 64),
        "face-evolve112": Architecture(
            partial(face_nets.ir_net, units=face_nets.IR_50, embedding_in_feature=True), 112
        ),
        "densenet169": Architecture(partial(from_torchvision, "densenet169"), 224),
        **{f"efficientnet-b{n}": Architecture(partial(from_torchvision, f"efficientnet_b{n}"), 224) for n in range(3)},
        "resnest101": Architecture(_resnest101, 224),
        "inception-v3": Architecture(_inception, 299),
        "inception-v3-transform": Architecture(partial(_inception, transform_input=True), 299),
    },
)


@torch.no_grad()
def require_fit(arch: str, channels: int, size: tuple[int, int], setting: str) -> None:
    build = ARCHITECTURES[arch].build
    try:
        with torch.random.fork_rng([]):
            build(2, channels, size).eval()(torch.zeros(2, channels, *size))
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{arch} cannot take {size[0]}x{size[1]} pixels ({summary_of(error)}). Set a larger {setting}."
        ) from None
