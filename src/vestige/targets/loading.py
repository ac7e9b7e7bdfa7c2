"""Picks the loader for whatever the user gave as MODEL."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from vestige.core.digests import sha256_of
from vestige.core.rng import Seed
from vestige.errors import InputError, summary_of
from vestige.nets.architectures import ARCHITECTURES
from vestige.nets.checkpoints import program_format
from vestige.nets.other_frameworks import refuse_other_frameworks
from vestige.nets.weights import Weights
from vestige.ops.freezing import frozen_copy
from vestige.settings import HashedFile
from vestige.targets import libraries
from vestige.targets.factory import call_factory
from vestige.targets.model import Metadata, Model
from vestige.targets.model_folder import FROM_PYTHON, WEIGHTS, FolderWeights
from vestige.targets.onnx_files import load_onnx
from vestige.targets.programs import load_exported, load_torchscript

LIBRARIES = {
    "timm": libraries.load_timm,
    "torchvision": libraries.load_torchvision,
    "hf": libraries.load_transformers,
    "vestige": libraries.load_vestige,
}
NOTHING_GIVEN = Metadata()


def load_model(model: Any, weights_file: Any = None, given: Metadata = NOTHING_GIVEN, trust: bool = False) -> Model:
    """`given` holds the user's flags, which override what the model says of itself."""
    if isinstance(model, Model):
        return model
    is_read = weights_file is None or isinstance(weights_file, Weights)
    weights = weights_file if is_read else Weights.read(Path(weights_file).expanduser())
    rebuild = None
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        network, metadata = _load_seeded(name, weights, given, trust, Seed(0))
        if weights is None and code_file_of(name):

            def rebuild() -> Callable[..., Any]:
                return _unwrapped(_load_seeded(name, None, given, trust, Seed(1))[0])

    elif callable(model):
        name, metadata = getattr(model, "__name__", type(model).__name__), Metadata()
        is_changed = weights is not None and isinstance(model, nn.Module)
        network = _with_weights(trainable_copy(model) if is_changed else model, weights)
    else:
        raise InputError(f"The model is a {type(model).__name__}. Give a module, a callable or a path.")
    if weights is not None:
        file = HashedFile(str(weights.path), sha256_of(weights.path))
        if metadata.weights is not None and metadata.weights.sha256 != file.sha256:
            # What a model folder says of its own weights, such as their ε, is not true of others.
            metadata = replace(metadata, defence=None, accuracy=None, test_accuracy=None)
        metadata = replace(metadata, weights=file, key=weights.key)
    network = _unwrapped(network)
    if metadata.labels is None and not (isinstance(model, str) and model.partition(":")[0] in LIBRARIES):
        metadata = replace(metadata, labels=_labels_on(network))
    return Model(name, network, metadata.overridden_by(given), rebuild)


def trainable_copy(module: nn.Module) -> nn.Module:
    """Copies a module to the CPU. The weights that are frozen in it stay frozen, and the others may still learn."""
    learning = {name for name, each in module.named_parameters() if each.requires_grad}
    network = frozen_copy(module, torch.device("cpu"))
    for name, each in network.named_parameters():
        each.requires_grad_(name in learning)
    return network


def load_trained(folder: Path, arch: Any) -> Model:
    """A model folder, on the `arch` that it was trained from. That may be a module, which no folder can name."""
    if isinstance(arch, str | os.PathLike):
        return load_model(folder, trust=True)
    model = load_model(arch, weights := FolderWeights.of(folder))
    return Model(str(folder), model.network, replace(weights.metadata, weights=model.metadata.weights))


def relocated(model: str, move: Callable[[Path], str], home: Path = Path()) -> str:
    """MODEL, with any path in it moved. That path starts from `home`."""
    library, _, name = model.partition(":")
    if library in LIBRARIES:
        return f"{library}:{move(path)}" if (path := home / Path(name).expanduser()).is_dir() else model
    if file := code_file_of(model):
        return f"{move(home / file)}:{model.rpartition(':')[2]}"
    return move(home / Path(model).expanduser())


def arch_of_folder(folder: Path, arch: str, trust: bool) -> str:
    """As a MODEL."""
    if arch in ARCHITECTURES:
        return f"vestige:{arch}"
    if arch == FROM_PYTHON:
        raise InputError(f"{folder} was trained from a module. Give that module, with weights={folder / WEIGHTS}.")
    model = relocated(arch, os.path.normpath, folder)
    if arch.partition(":")[0] in LIBRARIES:
        return model
    if not code_file_of(arch):
        raise InputError(f"{folder} names {arch!r}, which is no architecture.")
    if not trust:
        raise InputError(f"Loading {folder} runs {model}. If you trust that file, add --trust.")
    return model


def code_file_of(model: str) -> Path | None:
    """Of `file.py:factory`."""
    file = model.rpartition(":")[0]
    return Path(file).expanduser() if file.endswith(".py") else None


def _unwrapped(network: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(network, nn.DataParallel):
        network = network.module
    if type(network).__module__.startswith("opacus"):
        network = getattr(network, "_module", network)
    # torch.compile's wrapper would compile again for every copy, and needs a compiler to do it.
    return getattr(network, "_orig_mod", network)


def _labels_on(network: Callable[..., Any]) -> tuple[str, ...] | None:
    """The classes that a module names for its outputs, as transformers, timm and the tutorials keep them."""
    config, timm_config = getattr(network, "config", None), getattr(network, "pretrained_cfg", None) or {}
    places = [getattr(network, key, None) for key in ("class_to_idx", "idx_to_class", "classes", "class_names")]
    for names in (*places, getattr(config, "id2label", None), timm_config.get("label_names")):
        if isinstance(names, Mapping):
            by_index = {**names, **{index: name for name, index in names.items()}}
            names = [by_index.get(index) for index in range(len(names))]
        are_names = isinstance(names, list | tuple) and len(names) > 1 and all(isinstance(n, str) for n in names)
        if names is not None and are_names and names[0] != "LABEL_0":
            return tuple(names)
    return None


def _load_seeded(
    name: str, weights: Weights | None, given: Metadata, trust: bool, seed: Seed
) -> tuple[Callable[..., Any], Metadata]:
    try:
        with seed.as_global():
            return _load_named(name, weights, given, trust)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} cannot be loaded: {summary_of(error)}") from error


def _load_named(
    text: str, weights: Weights | None, given: Metadata, trust: bool
) -> tuple[Callable[..., Any], Metadata]:
    library, colon, name = text.partition(":")
    if colon and library in LIBRARIES:
        return LIBRARIES[library](name, weights, given)
    if file := code_file_of(text):
        return _with_weights(call_factory(file, text.rpartition(":")[2]), weights), Metadata()
    network, metadata = _load_path(path := Path(text).expanduser(), trust)
    file = path / WEIGHTS if path.is_dir() else path
    metadata = replace(metadata, weights=HashedFile(str(file), sha256_of(file)))
    return _with_weights(network, weights), metadata


def _load_path(path: Path, trust: bool) -> tuple[Callable[..., Any], Metadata]:
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a model folder, file.py:factory, or a name after "
            f"{', '.join(f'{library}:' for library in LIBRARIES)}"
        )
    if (path / "config.json").is_file() or (path / "adapter_config.json").is_file():
        raise InputError(f"{path} is not from `vestige train`. Write hf:{path} for transformers, or timm:{path}.")
    if path.is_dir():
        saved = (weights := FolderWeights.of(path)).saved
        network, _ = _load_named(arch_of_folder(path, saved.arch, trust), weights, Metadata(saved.size), trust)
        return network, weights.metadata
    if path.suffix == ".py":
        raise InputError(f"Name the function that builds the model, as in {path}:build.")
    if path.suffix.lower() == ".onnx":
        return load_onnx(path)
    refuse_other_frameworks(path)
    kind = program_format(path)
    if kind is None:
        raise InputError(
            f"{path} is not a model folder, .onnx, .pt2 or TorchScript. For a file of weights, name its architecture: "
            f"file.py:factory --weights {path}"
        )
    if not trust:
        raise InputError(f"Loading {path} can run any code in it. If you trust its author, add --trust.")
    return load_exported(path) if kind == "pt2" else load_torchscript(path)


def _with_weights(network: Callable[..., Any], weights: Weights | None) -> Callable[..., Any]:
    if weights is None:
        return network
    if not isinstance(network, nn.Module):
        raise InputError(f"--weights needs a torch module, and the model is a {type(network).__name__}.")
    return weights.load_resizing_head(network.float())
