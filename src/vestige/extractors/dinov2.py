"""The default recogniser: DINOv2-small (Oquab et al., 2023), a general backbone that anyone can download."""

import math

import torch
from torch import Tensor

from vestige.core import hub
from vestige.core.digests import identity_of
from vestige.core.rng import Seed
from vestige.errors import InputError, summary_of
from vestige.extractors.base import Extractor
from vestige.ops.views import conform
from vestige.targets.fingerprint import weights_digest

NAME = "vit_small_patch14_dinov2.lvd142m"
COMMIT = "4610ca143709d58a633b6397a74412c2c3842454"
"""The revision of its repository, so that a change there cannot move a verdict."""
PATCH, PATCHES = 14, range(4, 8)
BLOCKS = [5, 7, 9, 11]
"""The mean patch of these tells people apart better than the class token does."""


def load_dinov2(sample: Tensor) -> Extractor:
    import timm

    side = PATCH * min(max(math.ceil(max(sample.shape[2:]) / PATCH), PATCHES[0]), PATCHES[-1])
    try:
        weights = hub.pinned_file(f"timm/{NAME}", "model.safetensors", COMMIT)
    except InputError as error:
        raise InputError(f"{error} --recogniser none does without it.") from None
    try:
        with Seed(0).as_global():
            overlay = {"file": str(weights)}
            network = timm.create_model(NAME, pretrained=True, img_size=side, pretrained_cfg_overlay=overlay)
    except Exception as error:
        raise InputError(
            f"timm:{NAME} cannot be read ({summary_of(error)}). Remove it from the Hub's cache, and run again."
        ) from error
    network.to(sample.device).eval().requires_grad_(False)
    mean, std = (sample.new_tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))

    def patches(images: Tensor) -> tuple[Tensor, Tensor]:
        inputs = (conform(images, (side, side), 3) - mean) / std
        blocks = network.forward_intermediates(inputs, BLOCKS, norm=True, output_fmt="NLC", intermediates_only=True)
        return torch.cat([each.float().mean(1) for each in blocks], dim=1), torch.stack(blocks[-2:], dim=1)

    def look(images: Tensor) -> tuple[Tensor, Tensor]:
        return (features := patches(images)[0]), features

    return Extractor(
        "dinov2", identity_of(weights_digest(network), side), look, (side, side), network, patches, bears_bf16=True
    )
