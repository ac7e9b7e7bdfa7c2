"""The network that `vestige train` starts from: an architecture of vestige's, or the user's own model."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import nn

from vestige.core.progress import console
from vestige.core.rng import Seed
from vestige.data.classes import Classes
from vestige.data.geometry import Geometry
from vestige.data.images import ImageSet
from vestige.data.survey import Shapes
from vestige.errors import InputError, some_of
from vestige.nets.alterations import last_linear, replace_head
from vestige.nets.architectures import ARCHITECTURES, require_fit
from vestige.options import TrainOptions
from vestige.targets.classifier import Classifier, build_classifier, build_helper
from vestige.targets.loading import LIBRARIES, arch_of_folder, load_model, relocated, trainable_copy
from vestige.targets.model import Metadata, Model
from vestige.targets.model_folder import FROM_PYTHON, read_description
from vestige.targets.outputs import OutputReader
from vestige.training.start_probe import LEAST_SKILL, knows_the_labels, probe_positions

PROBE_IMAGES = 12
TRIED_IMAGES = 200


@dataclass(frozen=True)
class Start:
    arch: str
    """As `model.json` names it."""
    network: nn.Module
    metadata: Metadata
    geometry: Geometry
    is_pretrained: bool
    order: tuple[int, ...]
    """The output for each class."""
    reader: OutputReader = OutputReader()
    is_own: bool = False
    """Whether it is the user's."""
    source: Model | None = None
    """The model that its weights came from, with that model's last layer, if it may have learnt the private data."""


def start_of(options: TrainOptions, classes: Classes, shapes: Callable[[], Shapes], out: Path) -> Start:
    flags = Metadata(options.size, options.channels, options.mean, options.std)
    flags, order = replace(flags, is_bgr=options.bgr or None, resize=options.resize), tuple(range(len(classes.names)))
    arch = options.arch
    if isinstance(arch, str) and (arch in ARCHITECTURES or not (":" in arch or Path(arch).expanduser().exists())):
        build = ARCHITECTURES[arch].build
        if options.weights is None:
            source = None if options.pretrained is None else load_model(options.pretrained, trust=options.trust)
            known = Metadata(mean=(0.5,), std=(0.5,)) if source is None else source.metadata
            metadata = Metadata(None, known.channels, known.mean, known.std).overridden_by(flags)
            require_fit(arch, (geometry := metadata.geometry(shapes)).channels, geometry.size, "--size")
            network = build(len(order), geometry.channels, geometry.size)
            if source is not None:
                _copy_all_but_head(source, network, arch)
            start = Start(arch, network, metadata, geometry, source is not None, order)
            if source is None or _is_published(options.pretrained):
                return start
            as_trained = replace(metadata, size=geometry.size).overridden_by(source.metadata)
            return replace(start, source=replace(source, metadata=as_trained))
        arch = f"vestige:{arch}"
    if options.pretrained is not None:
        raise InputError("--pretrained is for vestige's own architectures. Start a MODEL from --weights.")
    model = load_model(arch, options.weights, flags, options.trust)
    is_random = model.rebuild is not None and not _is_same_when_rebuilt(model)
    geometry = model.metadata.geometry(shapes)
    start = Start(_name(arch, out), _trainable(model), model.metadata, geometry, not is_random, order, is_own=True)
    if is_random or (options.weights is None and _is_published(arch)):
        return start
    return replace(start, source=model)


def has_learnt(start: Start, classes: Classes, images: ImageSet) -> bool:
    """Says whether the model that the weights came from names the classes of these images."""
    if start.source is None:
        return False
    tried = images.subset(probe_positions(images.labels))
    sample = tried.read(np.arange(min(PROBE_IMAGES, len(tried))))
    try:
        classifier = build_helper(replace(start.source, rebuild=None), sample, len(classes.names))
    except InputError:  # --pretrained needs only the backbone, whose own last layer may be for another size.
        if start.is_own:
            raise
        return False
    orders = [classes.outputs_as_text] if classes.outputs_as_text else []
    with suppress(InputError):  # A model of other classes has no order for these.
        orders.append(classes.outputs_of(start.source.metadata.labels, classifier.outputs, classifier.name))
    return knows_the_labels(_logits_of(classifier, tried), tried.labels, orders)


def fitted_to(start: Start, classes: Classes, images: ImageSet) -> Start:
    """Gives the start an output for each class. A last layer that has as many is kept, in the order that it knows."""
    if not start.is_own:
        return start
    tried = images.sample(TRIED_IMAGES, Seed(0))
    count = len(classes.names)
    classifier = _probed(start, tried, count)
    if classifier.outputs != count:
        console.print(f"The model has {classifier.outputs:,} outputs, so it gets a new last layer for {count:,}.")
        replace_head(start.network, count)
        return replace(start, reader=_probed(start, tried, count).reader)
    answers = _logits_of(classifier, tried).argmax(1)
    orders = [classes.outputs_of(start.metadata.labels, count, classifier.name)]
    if classes.outputs_as_text and start.is_pretrained:
        orders.append(classes.outputs_as_text)
    accuracy, order = max((float((np.array(each)[tried.labels] == answers).mean()), each) for each in orders)
    usual = np.bincount(tried.labels).max() / len(tried)
    is_known_order = accuracy > usual + LEAST_SKILL * (1 - usual)
    return replace(start, order=order if is_known_order else orders[0], reader=classifier.reader)


@torch.no_grad()
def _logits_of(classifier: Classifier, images: ImageSet) -> np.ndarray:
    return torch.cat([classifier(batch) for batch in images.batches(PROBE_IMAGES)]).numpy()


def _probed(start: Start, images: ImageSet, classes: int) -> Classifier:
    sample = images.read(np.arange(min(PROBE_IMAGES, len(images))))
    classifier = build_classifier(Model("The model", start.network, start.metadata), start.geometry, sample, classes)
    if type(classifier.network) is not type(start.network):
        raise InputError("The model cannot be trained on images alone: its forward wants a label, a cast or hooks.")
    if classifier.reader.kind == "labels" or classifier.gradient(sample) is None:
        raise InputError("The model gives no gradient, so it cannot be trained. Give it without no_grad or detach.")
    return classifier


def _trainable(model: Model) -> nn.Module:
    """A copy. What the user froze stays frozen, unless that is all of it."""
    if not isinstance(model.network, nn.Module) or model.metadata.file_hash:
        raise InputError(f"{model.name} cannot be trained. Give it as a torch module, such as file.py:factory.")
    network = trainable_copy(model.network)
    if not any(each.requires_grad for each in network.parameters()):
        network.requires_grad_()
    return network


def _name(arch: object, out: Path) -> str:
    if not isinstance(arch, str | os.PathLike):
        return FROM_PYTHON
    name = os.fspath(arch)
    if name.partition(":")[0] not in LIBRARIES and (folder := Path(name).expanduser()).is_dir():
        if (saved := read_description(folder)).alteration:
            raise InputError(f"{folder} has the layers of a defence already. Start from the model without it.")
        name = arch_of_folder(folder, saved.arch, trust=True)
    return relocated(name, lambda path: _path_from(out, path)).removeprefix("vestige:")


def _path_from(folder: Path, path: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # On Windows, no relative path leads to another drive.
        return path.absolute().as_posix()


def _is_published(model: object) -> bool:
    """Says whether MODEL names weights that timm or torchvision ship, which may well know classes like the user's."""
    library, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
    is_elsewhere = "/" in name or ":" in name or Path(name).expanduser().is_dir()
    return library in ("timm", "torchvision") and not is_elsewhere


def _is_same_when_rebuilt(model: Model) -> bool:
    """Says whether a factory loads any of its weights. Biases and constants are the same in a random network too."""
    if not isinstance(model.network, nn.Module) or model.rebuild is None:
        return False
    pairs = zip(model.network.parameters(), cast(nn.Module, model.rebuild()).parameters(), strict=True)
    return any(first.squeeze().ndim > 1 and first.min() < first.max() and first.equal(again) for first, again in pairs)


def _copy_all_but_head(source: Model, network: nn.Module, arch: str) -> None:
    if not isinstance(source.network, nn.Module):
        raise InputError(f"--pretrained {source.name} has no weights that can be read. Give a torch model.")
    if source.rebuild is not None and not _is_same_when_rebuilt(source):
        raise InputError(f"--pretrained {source.name} is not trained: load its weights in the factory.")
    given, head = source.network.state_dict(), f"{last_linear(network)[0]}."
    wanted = {key: value.shape for key, value in network.state_dict().items() if not key.startswith(head)}
    if unfit := [key for key, shape in wanted.items() if key not in given or given[key].shape != shape]:
        raise InputError(
            f"--pretrained {source.name} does not fit {arch} at {some_of(unfit, 3)}. "
            "Give the --arch, --size and --channels that it was made with."
        )
    network.load_state_dict({key: given[key] for key in wanted}, strict=False)
