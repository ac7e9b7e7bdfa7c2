"""What `--prior` reads: the file that `vestige prior` writes, NVIDIA's StyleGAN2, or a diffusion model's folder."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch.utils.flop_counter import FlopCounterMode

from vestige.core.compute import Compute
from vestige.errors import InputError, summary_of
from vestige.nets.operations import LEAST_OPERATIONS
from vestige.nets.weights import Weights
from vestige.priors.base import StagedPrior
from vestige.priors.catalogue import generators
from vestige.priors.diffusion import DiffusionPrior, read_diffusion
from vestige.priors.stylegan2.nvidia import read_nvidia
from vestige.settings import HashedFile

FORMAT = 2
"""A DCGAN of format 1 does not state the length of its latent vector, which is then the paper's."""
HEADER = "vestige"


def prior_file_content(arch: str, network: Any, training: Mapping[str, Any]) -> bytes:
    header = json.dumps({"format": FORMAT, "arch": arch, "shape": vars(network.shape), "training": training})
    tensors = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    return safetensors.torch.save(tensors, {HEADER: header})


def header_of(path: Path) -> dict[str, Any] | None:
    """None unless `vestige prior` wrote the file."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return dict(json.loads(file.metadata()[HEADER]))
    except (safetensors.SafetensorError, OSError, TypeError, KeyError, ValueError):
        return None


def arch_of(path: Path) -> str:
    return "diffusion" if path.is_dir() else str((header_of(path) or {}).get("arch", "stylegan2"))


def load_prior(path: Path, compute: Compute) -> StagedPrior:
    if path.is_dir():
        with torch.random.fork_rng([]):
            return DiffusionPrior(*read_diffusion(path), compute)
    return generators()[arch_of(path)].frozen(read_generator(path), compute)


@lru_cache(16)
@torch.no_grad()
def operations_of_prior(file: HashedFile) -> float:
    """To draw one image."""
    prior = load_prior(Path(file.path), Compute(torch.device("cpu")))
    with FlopCounterMode(display=False) as counter:
        prior.render(prior.sample(1, torch.Generator()))
    return counter.get_total_flops() + LEAST_OPERATIONS


def require_prior(file: HashedFile) -> None:
    """Drawing an image tries all of it, and every later check then costs nothing."""
    operations_of_prior(file)


def read_generator(path: Path) -> Any:
    with torch.random.fork_rng([]):
        header = header_of(path)
        network, weights = read_nvidia(path) if header is None else (_described(header, path), Weights.read(path))
    if not all(tensor.isfinite().all() for tensor in weights.tensors.values()):
        raise InputError(f"{path} holds NaN or infinity. Give a generator whose training did not diverge.")
    return weights.load_into(network).eval()


def _described(header: Mapping[str, Any], path: Path) -> Any:
    try:
        if header["format"] <= FORMAT:
            return generators()[header["arch"]].untrained(header["shape"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({summary_of(error)}). Copy it again.") from None
    raise InputError(f"{path} has format {header['format']}, from a newer vestige. Upgrade vestige.")
