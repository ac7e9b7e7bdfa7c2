"""NVIDIA's StyleGAN2, as a pickle or a state dict."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vestige.core.rng import Seed, normal
from vestige.errors import InputError, some_of
from vestige.nets.weights import Weights
from vestige.priors.stylegan2.network import MAPPING_RATE, Shape, StyleGan2
from vestige.priors.stylegan2.nvidia_pickle import read_nvidia_pickle

NVIDIA_CLAMP = 256.0
"""StyleGAN2-ADA clamps its activations there, and the original StyleGAN2 does not. A state dict does not say which."""
MOST_CLAMP_EFFECT = 0.02
FILTER = [1, 3, 3, 1]
PICKLE, LEGACY_TORCH_MAGIC = b"\x80", (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
OTHER_GENERATORS = {
    r"synthesis\.input\.": "a StyleGAN3",
    r"mapping\.embed\.": "a conditional StyleGAN2",
    r"synthesis\.b\d+\.skip\.": "a StyleGAN2 of the resnet architecture",
    r"to_rgb1\.": "a StyleGAN2 in rosinality's layout",
    r"l2_5\.": "a generator of GMI or KEDMI, which goes in --set gmi.generator=FILE",
}


def read_nvidia(path: Path) -> tuple[StyleGan2, Weights]:
    weights, arguments = _nvidia_weights(path)
    shape = _shape_of(weights, {"conv_clamp": NVIDIA_CLAMP} if arguments is None else arguments)
    if arguments is None:
        _require_no_matter_of_clamp(shape, weights)
    return StyleGan2(shape), weights


@torch.no_grad()
def _require_no_matter_of_clamp(shape: Shape, weights: Weights) -> None:
    def drawn(own: Shape) -> torch.Tensor:
        weights.load_into(network := StyleGan2(own)).eval()
        return network(network.mapping(normal(Seed(0).generator(), 1, shape.z_dim)))

    clamped, free = drawn(shape), drawn(replace(shape, clamp=None))
    if (clamped - free).abs().mean() > MOST_CLAMP_EFFECT * clamped.abs().mean():
        raise InputError(
            f"{weights.path} draws other images as a StyleGAN2-ADA than as an original StyleGAN2, and a state dict "
            "does not say which it is. Give NVIDIA's .pkl, which does."
        )


def _nvidia_weights(path: Path) -> tuple[Weights, Mapping[str, Any] | None]:
    arguments: Mapping[str, Any] | None
    with path.open("rb") as file:
        head = file.read(32)
    is_safetensors = head[8:9] == b"{"
    if head.startswith(PICKLE) and not is_safetensors and LEGACY_TORCH_MAGIC not in head:
        tensors, arguments = read_nvidia_pickle(path)
    else:
        tensors, arguments = dict(Weights.read(path, preferred=("G_ema", "g_ema")).tensors), None
    for pattern, name in OTHER_GENERATORS.items():
        if any(re.search(pattern, key) for key in tensors):
            raise InputError(f"{path} is {name}. --prior takes an unconditional StyleGAN2 with NVIDIA's key names.")
    unwrapped = {re.sub(r"^(.*?\.)?(?=(mapping|synthesis)\.)|(?<=\.)module\.", "", k): v for k, v in tensors.items()}
    return Weights(path, {k: v for k, v in unwrapped.items() if not k.endswith("resample_filter")}), arguments


def _shape_of(weights: Weights, arguments: Mapping[str, Any]) -> Shape:
    tensors = weights.tensors
    if not {"mapping.fc0.weight", "synthesis.b4.torgb.weight", "synthesis.b8.torgb.weight"} <= tensors.keys():
        raise InputError(
            f"{weights.path} is not a StyleGAN2 with NVIDIA's key names: it has {some_of(list(tensors), 3)}. "
            "Give NVIDIA's .pkl, its generator's state dict, or a file from `vestige prior`."
        )
    if arguments.get("activation", "lrelu") != "lrelu" or list(arguments.get("resample_filter", FILTER)) != FILTER:
        raise InputError(f"{weights.path} has its own activation or resampling filter, which vestige lacks.")
    widths: list[int] = []
    while (torgb := tensors.get(f"synthesis.b{4 << len(widths)}.torgb.weight")) is not None:
        channels = len(torgb)
        widths.append(torgb.shape[1])
    if channels not in (1, 3):
        raise InputError(f"{weights.path} draws {channels} channels. Images have 1 or 3.")
    w_dim, z_dim = tensors["mapping.fc0.weight"].shape
    layers = sum(bool(re.fullmatch(r"mapping\.fc\d+\.weight", key)) for key in tensors)
    clamp, rate = arguments.get("conv_clamp"), arguments.get("lr_multiplier", MAPPING_RATE)
    return Shape(z_dim, w_dim, layers, tuple(widths), channels, clamp, rate)
