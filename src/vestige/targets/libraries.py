"""Models of timm, torchvision, transformers and vestige, with the preprocessing that each library states."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vestige.core import hub
from vestige.data.geometry import Framing
from vestige.data.processors import probe
from vestige.errors import InputError, import_extra, some_of
from vestige.nets.architectures import ARCHITECTURES, from_torchvision
from vestige.nets.weights import Weights
from vestige.targets.model import Metadata
from vestige.targets.peft_adapters import Adapter

Loaded = tuple[nn.Module, Metadata]
NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


def load_vestige(name: str, weights: Weights | None, given: Metadata) -> Loaded:
    architecture = ARCHITECTURES[name]
    if weights is None:
        raise InputError(f"vestige:{name} is only an architecture. Give its trained weights with --weights.")
    size = given.size or (architecture.side, architecture.side)
    network, channels = weights.build(lambda classes, channels: architecture.build(classes, channels, size))
    return network, Metadata(size, channels)


@hub.explaining_refusals()
def load_timm(name: str, weights: Weights | None, given: Metadata) -> Loaded:
    import timm
    import timm.data

    if Path(name).expanduser().is_dir():
        name = f"local-dir:{Path(name).expanduser()}"
    elif "/" in name and ":" not in name:
        name = f"hf-hub:{name}"
    config = timm.create_model(name).pretrained_cfg if given.size else {}
    # Such a network has a weight for each position, so it must be built for the size that it was tuned at.
    options = {"img_size": given.size} if config.get("fixed_input_size") else {}
    network: Any
    if weights is None:
        network = timm.create_model(name, pretrained=True, **options)
        channels = network.pretrained_cfg["input_size"][0]
    else:
        network, channels = weights.build(lambda k, c: timm.create_model(name, num_classes=k, in_chans=c, **options))
    labels = network.pretrained_cfg.get("label_names")
    if labels is None and weights is None and (subset := timm.data.infer_imagenet_subset(network)):
        labels = timm.data.ImageNetInfo(subset).label_names()
    labels = tuple(labels) if isinstance(labels, list | tuple) and len(labels) == network.num_classes else None
    return network, replace(_timm_preprocessing(network.pretrained_cfg, f"timm:{name}", channels, given), labels=labels)


def _timm_preprocessing(stated: dict[str, Any], name: str, channels: int, given: Metadata) -> Metadata:
    import timm.data

    config = timm.data.resolve_data_config(pretrained_cfg=stated)
    size, mode = tuple(config["input_size"][1:]), config["crop_mode"]
    height, width = (math.floor(side / config["crop_pct"]) for side in size)
    resize: int | tuple[int, int] | None = (height, width) if mode == "squash" else height
    if mode == "border" or (mode != "squash" and height != width):
        _require_size(name, given)
        resize = None
    mean, std = (_for_channels(config[key], channels) for key in ("mean", "std"))
    return Metadata(size, channels, mean, std, Framing(resize, config["interpolation"]))


def _require_size(name: str, given: Metadata) -> None:
    if given.size is None:
        raise InputError(f"{name} frames its input in a way that vestige does not. Give --size to resize and crop it.")


def load_torchvision(name: str, weights: Weights | None, given: Metadata) -> Loaded:
    """`name` may end in the published weights that it started from, as in `resnet50.IMAGENET1K_V1`."""
    import torchvision

    name, _, release = name.partition(".")
    published = torchvision.models.get_model_weights(name)[release or "DEFAULT"]
    if weights is None:
        network, channels = torchvision.models.get_model(name, weights=published), 3
    else:
        # These two rescale their own input whenever torchvision loads its published weights.
        rescaling = {"transform_input": True, "aux_logits": False, "init_weights": False}
        options = rescaling if name in ("inception_v3", "googlenet") else {}
        network, channels = weights.build(lambda k, c: from_torchvision(name, k, c, **options))
    preset = published.transforms()
    side, framing = preset.crop_size[0], Framing(preset.resize_size[0], preset.interpolation.value)
    labels = tuple(published.meta["categories"]) if weights is None else None
    mean, std = _for_channels(preset.mean, channels), _for_channels(preset.std, channels)
    return network, Metadata((side, side), channels, mean, std, framing, labels)


@hub.explaining_refusals()
def load_transformers(name: str, weights: Weights | None, given: Metadata) -> Loaded:
    """Loads an image classifier or a PEFT adapter of one, from a folder or from `NAME@REVISION` on the Hub."""
    transformers = import_extra("transformers", "transformers")
    adapter = Adapter.find(name, transformers)
    source, revision = hub.located(adapter.base if adapter else name)
    with _without_conversion_service():
        network, report = transformers.AutoModelForImageClassification.from_pretrained(
            source, revision=revision, trust_remote_code=False, output_loading_info=True
        )
    missing = set(report["missing_keys"])
    has_new_head = adapter is not None and adapter.has_head_of(network)
    # transformers has already applied an adapter that lies in the base model's own folder.
    if adapter and not getattr(network, "peft_config", None):
        missing = (missing - adapter.whole_tensors.keys()) | adapter.load_into(network)
    if weights is not None:
        _as_named_in_memory(weights, network).load_resizing_head(network)
    elif given.may_lack_head and {key.split(".")[0] for key in missing} == {"classifier"}:
        network.classifier = nn.Identity()
    elif missing:
        raise InputError(f"hf:{name} has no weights for {some_of(sorted(missing))}. Give a trained classifier.")
    config = network.config
    labels = tuple(config.id2label[index] for index in range(config.num_labels))
    heads = [part.out_features for part in network.modules() if isinstance(part, nn.Linear)]
    named = labels[0] != "LABEL_0" and len(labels) > 1 and heads[-1:] in ([], [len(labels)]) and not has_new_head
    metadata = Metadata(channels=getattr(config, "num_channels", None), labels=labels if named else None)
    if config.model_type == "timm_wrapper":
        channels = config.pretrained_cfg["input_size"][0]
        return network, metadata.overridden_by(_timm_preprocessing(config.pretrained_cfg, source, channels, given))
    if adapter and not _lacks_processor(str(adapter.folder)):
        source, revision = str(adapter.folder), None
    if _lacks_processor(source):
        return network, metadata
    processor = transformers.AutoImageProcessor.from_pretrained(source, revision=revision, trust_remote_code=False)
    found = probe(processor, f"hf:{name}", metadata.channels or 3)
    if found.is_bgr:
        network.register_forward_pre_hook(_as_bgr)
    if found.framing is None:
        _require_size(f"hf:{name}", given)
    return network, replace(metadata, size=found.size, mean=found.mean, std=found.std, framing=found.framing)


def _as_named_in_memory(weights: Weights, network: nn.Module) -> Weights:
    """transformers saves some layers under the names that they had before its release 5."""
    from transformers.core_model_loading import revert_weight_conversion

    own = network.state_dict()
    names = {tensor.data_ptr(): key for key, tensor in own.items()}
    renamed = {key: names.get(tensor.data_ptr(), key) for key, tensor in revert_weight_conversion(network, own).items()}
    tensors = weights.for_keys([*own, *renamed.keys() - own.keys()])
    return replace(weights, tensors={key if key in own else renamed.get(key, key): t for key, t in tensors.items()})


def _lacks_processor(source: str) -> bool:
    return Path(source).is_dir() and not any(Path(source).glob("*processor_config.json"))


def _as_bgr(network: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].flip(1)


@contextmanager
def _without_conversion_service() -> Iterator[None]:
    """transformers would post the name of a repository that has only `.bin` weights to a public service."""
    before = os.environ.get(NO_CONVERSION)
    os.environ[NO_CONVERSION] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[NO_CONVERSION]
        else:
            os.environ[NO_CONVERSION] = before


def _for_channels(values: Any, channels: int) -> tuple[float, ...]:
    """timm averages the colours' values for a grey model."""
    return tuple(values) if len(values) == channels else (sum(values) / len(values),)
