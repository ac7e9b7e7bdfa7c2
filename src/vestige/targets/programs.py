"""`.pt2` and TorchScript files. Loading either can run code."""

import io
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vestige.core.digests import sha256_of
from vestige.targets.batch_limits import run_within
from vestige.targets.model import Metadata


class _Exported(nn.Module):
    """An exported program has no mode to switch, and may take only some batch sizes."""

    def __init__(self, program: nn.Module, fewest: int, most: int | None, path: Path, device: str) -> None:
        super().__init__()
        self.program = program
        self.fewest = fewest
        self.most = most
        self.path = path
        self.graph_device = device

    def train(self, mode: bool = True) -> "_Exported":
        return self

    def forward(self, images: Tensor) -> Any:
        return run_within(self.fewest, self.most, self.program, images)


def load_exported(path: Path, device: str = "cpu") -> tuple[nn.Module, Metadata]:
    from torch.export.passes import move_to_device_pass

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        program = move_to_device_pass(torch.export.load(file), device)
    name = program.graph_signature.user_inputs[0]
    batch, channels, height, width = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape
    if isinstance(batch, int):
        fewest, most = batch, batch
    else:
        bounds = program.range_constraints[batch.node.expr]
        fewest, most = int(bounds.lower), int(min(bounds.upper, 2**20))
    size = (height, width) if isinstance(height, int) and isinstance(width, int) else None
    metadata = Metadata(size, channels if isinstance(channels, int) else None, file_hash=sha256_of(path))
    return _Exported(program.module(), fewest, most, path.resolve(), device), metadata


def load_torchscript(path: Path) -> tuple[nn.Module, Metadata]:
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.load(path, map_location="cpu"), Metadata(file_hash=sha256_of(path))


def exported_for(network: nn.Module, device: torch.device) -> nn.Module:
    """Loads an exported program again for another device, since its graph names one. Other modules stay as they are."""
    if not isinstance(network, _Exported) or network.graph_device == str(device):
        return network
    return _from_export(network.path, _tensors_of(network), str(device))


def reduced(value: object) -> tuple[Any, ...] | None:
    """How another process can make this program, which pickle refuses. None for anything else."""
    if isinstance(value, torch.jit.ScriptModule):
        return _from_script, (value.save_to_buffer(),)
    if isinstance(value, _Exported):
        return _from_export, (value.path, _tensors_of(value), value.graph_device)
    return None


def _tensors_of(network: nn.Module) -> dict[str, Tensor]:
    return dict(network.named_parameters()) | dict(network.named_buffers())


def _from_script(content: bytes) -> nn.Module:
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.load(io.BytesIO(content))


def _from_export(path: Path, tensors: dict[str, Tensor], device: str) -> nn.Module:
    """Loads a program with other tensors, such as those in the precision and layout of a search."""
    network, _ = load_exported(path, device)
    for name, tensor in tensors.items():
        owner, _, key = name.rpartition(".")
        setattr(network.get_submodule(owner), key, tensor)
    return network
