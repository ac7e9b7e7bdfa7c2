"""Saves any MODEL in a folder, in a form that `load_model` reads."""

import io
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pydantic
import safetensors.torch
import torch
from torch import Tensor, nn

from vestige.core import files
from vestige.errors import InputError, summary_of
from vestige.nets.weights import Weights
from vestige.ops.freezing import frozen_copy
from vestige.targets.adapters import OnHost
from vestige.targets.loading import LIBRARIES, arch_of_folder, code_file_of, load_model, relocated
from vestige.targets.model import Metadata, Model
from vestige.targets.model_folder import DESCRIPTION, WEIGHTS, read_description
from vestige.targets.onnx_files import EXTERNAL_FILE


class Source(pydantic.BaseModel, frozen=True):
    """Names a saved model. Its paths start from the folder that it was saved in."""

    model: str
    weights: str | None = None

    def load(self, folder: Path, flags: Metadata) -> Model:
        weights = None if self.weights is None else folder / self.weights
        return load_model(relocated(self.model, os.path.normpath, folder), weights, flags, trust=True)


def save_source(folder: Path, model: Any, weights: Any, network: Callable[..., Any], example: Tensor) -> Source:
    """Copies a model's files, or exports it if it has none. Python files and a library's own models are only named.

    Args:
        folder: A new folder.
        model: The MODEL, as the user gave it.
        weights: Its file of weights, if any.
        network: What those two were loaded as.
        example: Two made-up inputs of that network. An exported program keeps them.
    """
    folder.mkdir(0o700)
    if not isinstance(model, str | os.PathLike):
        files.write(folder / "program", _as_program(network, example), "private")
        return Source(model="program")
    name = _copy_or_name(os.fspath(model), folder)
    if weights is None:
        return Source(model=name)
    tensors = Weights.read(Path(weights).expanduser()).tensors
    content = safetensors.torch.save({key: value.contiguous().clone() for key, value in tensors.items()})
    files.write(folder / "checkpoint.safetensors", content, "private")
    return Source(model=name, weights="checkpoint.safetensors")


def _copy_or_name(model: str, folder: Path) -> str:
    if model.partition(":")[0] in LIBRARIES or code_file_of(model):
        return relocated(model, lambda path: _path_from(folder, path))
    path = Path(model).expanduser()
    if path.is_dir():
        description = read_description(path)
        arch = _copy_or_name(arch_of_folder(path, description.arch, trust=True), folder)
        description = description.model_copy(update={"arch": arch})
        files.write(folder / WEIGHTS, (path / WEIGHTS).read_bytes(), "private")
        files.write(folder / DESCRIPTION, description.model_dump_json(indent=2).encode(), "private")
        return "."
    content = path.read_bytes()
    files.write(folder / path.name, content, "private")
    if path.suffix.lower() == ".onnx":
        _copy_external_weights(content, path.parent, folder)
    return path.name


def _copy_external_weights(content: bytes, home: Path, folder: Path) -> None:
    names = set()
    for entry in EXTERNAL_FILE.finditer(content):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))
        names.add(content[entry.end() : entry.end() + length].decode())
    for name in names:
        # A note in the model's metadata may have the same key, and any text.
        if (home / name).is_file() and (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            files.write(folder / name, (home / name).read_bytes(), "private")


def _path_from(folder: Path, path: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # On Windows, no relative path leads to another drive.
        return path.absolute().as_posix()


class _Exportable(nn.Module):
    """Wraps any callable, and gives its outputs without a library's own container, which could not be loaded."""

    def __init__(self, network: Callable[..., Any]) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Any:
        output = self.network(images)
        if isinstance(output, Mapping):
            output = output["logits"] if "logits" in output else list(output.values())
        output = getattr(output, "logits", output)
        return (
            tuple(each for each in output if isinstance(each, Tensor)) if isinstance(output, tuple | list) else output
        )


def _as_program(network: Callable[..., Any], example: Tensor) -> bytes:
    network = network.network if isinstance(network, OnHost) else network
    if isinstance(network, nn.Module):
        network = frozen_copy(network, torch.device("cpu"))
        example = example.cpu()
    buffer = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            if isinstance(network, torch.jit.ScriptModule):
                torch.jit.save(network, buffer)
            else:
                shapes = ({0: torch.export.Dim.AUTO},)
                torch.export.save(torch.export.export(_Exportable(network), (example,), dynamic_shapes=shapes), buffer)
    except Exception as error:
        raise InputError(
            f"A model that is given as an object is delivered with torch.export, which fails on this one "
            f"({summary_of(error)}). Return it from a function in a file, and give that as file.py:factory."
        ) from error
    return buffer.getvalue()
