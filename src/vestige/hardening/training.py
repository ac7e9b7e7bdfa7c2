"""Trains a candidate's weights."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from torch import nn

from vestige.commands.train import train_model
from vestige.core.rng import Seed
from vestige.hardening.candidates import Training
from vestige.hardening.original import Original
from vestige.options import TrainOptions
from vestige.targets.classifier import Classifier, build_classifier
from vestige.targets.loading import arch_of_folder, load_model, load_trained, trainable_copy
from vestige.targets.model import Metadata
from vestige.targets.model_folder import DESCRIPTION, read_description

SHARED_OPTIONS = "resize", "trust", "seed", "device", "threads", "precision", "overwrite"


def has_pretrained_start(original: Original) -> bool:
    """Says whether training afresh would start from a library's weights, or from those that a model folder names."""
    options = _from_public_start(_as_it_is(original))
    library = options.arch.partition(":")[0] if isinstance(options.arch, str) else None
    return options.pretrained is not None or library in ("timm", "torchvision", "hf")


def retrain(original: Original, training: Training, folder: Path) -> tuple[Classifier, Any]:
    """Writes a model folder. Returns the model as it is loaded from there, and its MODEL."""
    classifier = original.classifier
    options = replace(
        _as_it_is(original),
        defence=training.defence,
        settings={f"{training.defence}.{key}": value for key, value in training.settings.items()},
        epochs=training.epochs,
        rate=training.rate,
    )
    if training.starts_afresh:
        options = _from_public_start(options)
    train_model(original.options.private, folder, options)
    model = load_trained(folder, options.arch)
    trained = build_classifier(model, classifier.geometry, original.inputs.probe, classifier.outputs)
    return trained, folder if isinstance(options.arch, str | os.PathLike) else model.network


def _as_it_is(original: Original) -> TrainOptions:
    classifier = original.classifier
    return TrainOptions(
        arch=original.options.model[0],
        weights=next(iter(original.options.weights), None),
        size=classifier.geometry.size,
        channels=classifier.geometry.channels,
        mean=classifier.metadata.mean or (0.0,),
        std=classifier.metadata.std or (1.0,),
        bgr=bool(classifier.metadata.is_bgr),
        **{key: getattr(original.options, key) for key in SHARED_OPTIONS},
    )


def _from_public_start(options: TrainOptions) -> TrainOptions:
    """Leaves out the weights that learnt the private data. Where the model is nothing without them, it is reset."""
    arch = options.arch
    if isinstance(arch, str | os.PathLike):
        folder = Path(arch).expanduser()
        if (folder / DESCRIPTION).is_file():
            saved = read_description(folder)
            name = arch_of_folder(folder, saved.arch, options.trust).removeprefix("vestige:")
            # The same seed withholds the same test images.
            seed = saved.split.seed if saved.split else options.seed
            return replace(options, arch=name, weights=None, pretrained=saved.training.get("pretrained"), seed=seed)
        if options.weights is not None:
            return replace(options, arch=os.fspath(arch).removeprefix("vestige:"), weights=None)
    network = load_model(arch, options.weights, Metadata(options.size, options.channels), options.trust).network
    return replace(options, arch=_reset(cast(nn.Module, network), Seed(options.seed)), weights=None)


def _reset(network: nn.Module, seed: Seed) -> nn.Module:
    """Returns a copy whose layers have random weights again, but for a backbone that was frozen."""
    network = trainable_copy(network)
    if not any(each.requires_grad for each in network.parameters()):
        network.requires_grad_()
    with seed.child("reset").as_global():
        for layer in network.modules():
            is_frozen = not all(each.requires_grad for each in layer.parameters(recurse=False))
            if hasattr(layer, "reset_parameters") and not is_frozen:
                cast(Any, layer).reset_parameters()
    return network
