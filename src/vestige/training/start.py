"""The network that `vestige train` starts from: an architecture of vestige's, or the user's own model."""

import os
from collections.abc import Callable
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
from vestige.ops.freezing import frozen_copy
from vestige.options import TrainOptions
from vestige.targets.classifier import Classifier, build_classifier
from vestige.targets.loading import LIBRARIES, arch_of_folder, load_model, relocated
from vestige.targets.model import Metadata, Model
from vestige.targets.model_folder import FROM_PYTHON, read_description
from vestige.targets.outputs import OutputReader

PROBE_IMAGES, TRIED_IMAGES = 12, 200
LEAST_SKILL = 0.5
"""Of the way from chance to no mistake. A network that has come so far has learnt the classes."""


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
    knows_the_classes: bool = False
    is_own: bool = False
    """Whether it is the user's."""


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
            return Start(arch, network, metadata, geometry, source is not None, order)
        arch = f"vestige:{arch}"
    if options.pretrained is not None:
        raise InputError("--pretrained is for vestige's own architectures. Start a MODEL from --weights.")
    model = load_model(arch, options.weights, flags, options.trust)
    is_random = model.rebuild is not None and not _is_same_when_rebuilt(model)
    geometry = model.metadata.geometry(shapes)
    return Start(_name(arch, out), _trainable(model), model.metadata, geometry, not is_random, order, is_own=True)


def fitted_to(start: Start, classes: Classes, images: ImageSet) -> Start:
    """With an output for each class. A last layer that has as many is kept, in the order that it knows them in."""
    if not start.is_own:
        return start
    tried = images.sample(TRIED_IMAGES, Seed(0))
    classifier, count = _probed(start, tried, len(classes.names)), len(classes.names)
    if classifier.outputs != count:
        console.print(f"The model has {classifier.outputs:,} outputs, so it gets a new last layer for {count:,}.")
        replace_head(start.network, count)
        return replace(start, reader=_probed(start, tried, count).reader)
    with torch.no_grad():
        answers = torch.cat([classifier(batch) for batch in tried.batches(PROBE_IMAGES)]).argmax(1).numpy()
    orders = [classes.outputs_of(start.metadata.labels, count, classifier.name)]
    orders += [classes.outputs_as_text] if classes.outputs_as_text and start.is_pretrained else []
    accuracy, order = max((float((np.array(each)[tried.labels] == answers).mean()), each) for each in orders)
    usual = np.bincount(tried.labels).max() / len(tried)
    knows = start.is_pretrained and accuracy > usual + LEAST_SKILL * (1 - usual)
    return replace(start, order=order if knows else orders[0], reader=classifier.reader, knows_the_classes=knows)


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
    learning = {name for name, each in model.network.named_parameters() if each.requires_grad}
    network = frozen_copy(model.network, torch.device("cpu"))
    for name, each in network.named_parameters():
        each.requires_grad_(name in learning or not learning)
    return network


def _name(arch: object, out: Path) -> str:
    if not isinstance(arch, str | os.PathLike):
        return FROM_PYTHON
    name = os.fspath(arch)
    if name.partition(":")[0] not in LIBRARIES and (folder := Path(name).expanduser()).is_dir():
        if (saved := read_description(folder)).alteration:
            raise InputError(f"{folder} has the layers of a defence already. Start from the model without it.")
        name = arch_of_folder(folder, saved.arch, trust=True)
    return relocated(name, lambda path: Path(os.path.relpath(path, out)).as_posix()).removeprefix("vestige:")


def _is_same_when_rebuilt(model: Model) -> bool:
    first, again = (cast(nn.Module, each) for each in (model.network, model.rebuild and model.rebuild()))
    return isinstance(first, nn.Module) and all(map(torch.equal, [*first.parameters()][:1], again.parameters()))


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
