"""Writes and reads a served folder. All its files are private, since they hold the weights and any templates."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic
import safetensors.torch
import torch
from torch import Tensor

from vestige.core import files
from vestige.core.digests import identity_of, sha256_of
from vestige.core.rng import Seed
from vestige.data.geometry import Geometry
from vestige.defences.outputs import OutputDefence
from vestige.errors import InputError, summary_of
from vestige.ops.freezing import frozen_copy
from vestige.ops.views import conform
from vestige.serving.module import Served
from vestige.serving.sources import Source, save_source
from vestige.serving.verifier_files import SavedVerifier, load_verifier, save_verifier
from vestige.targets.adapters import OnHost, adapted
from vestige.targets.classifier import Classifier
from vestige.targets.gallery import Gallery
from vestige.targets.model import Metadata
from vestige.targets.outputs import OutputReader
from vestige.targets.programs import exported_for
from vestige.targets.task import MultiLabel, OneClass

FORMAT = 1
DESCRIPTION = "served.json"
TENSORS = "served.safetensors"
CHECK_IMAGES = 4
CHECK_TOLERANCE = 0.01
"""As a share of the answers' spread. Another device rounds otherwise, but by less."""


class Description(pydantic.BaseModel, frozen=True):
    """All that was found out about the model when it was audited, so that loading it guesses nothing."""

    format: int = FORMAT
    name: str
    source: Source
    metadata: Metadata
    geometry: Geometry
    reader: OutputReader
    outputs: int
    is_multi_label: bool
    needs_cpu: bool
    gallery_has_head: bool | None
    """It is null unless the model gives embeddings."""
    gives_labels: bool
    defence: OutputDefence
    verifier: SavedVerifier | None


def save_served(folder: Path, served: Served, model: Any, weights: Any) -> None:
    """Writes a new folder. `model` and `weights` are what the served model was loaded from."""
    classifier = served.undefended
    gallery = classifier.network if isinstance(classifier.network, Gallery) else None
    inner = classifier if gallery is None else gallery
    example = classifier.inputs_for(_check_images(classifier)[:2])
    folder.mkdir(0o700)
    verifier = None
    tensors: dict[str, Tensor] = {}
    if served.verifier is not None:
        verifier, tensors = save_verifier(folder, served.verifier, _check_images(classifier))
    description = Description(
        name=classifier.name,
        source=save_source(folder / "model", model, weights, inner.network, example),
        metadata=replace(classifier.metadata, weights=None, key=None, file_hash=None),
        geometry=classifier.geometry,
        reader=inner.reader,
        outputs=classifier.outputs,
        is_multi_label=classifier.task == MultiLabel(),
        needs_cpu=isinstance(inner.network, OnHost),
        gallery_has_head=None if gallery is None else gallery.has_head,
        gives_labels=served.gives_labels,
        defence=served.defence,
        verifier=verifier,
    )
    # A model that draws noise would draw other noise on another device.
    again = _check_answers(served, Seed(1))
    tensors |= {key: value for key, value in _check_answers(served, Seed(0)).items() if _agree(value, again[key])}
    if gallery is not None:
        tensors["gallery"] = gallery.templates
    content = safetensors.torch.save({key: value.cpu().contiguous().clone() for key, value in tensors.items()})
    files.write(folder / TENSORS, content, "private")
    files.write(folder / DESCRIPTION, description.model_dump_json(indent=2).encode(), "private")


def read_served(folder: Path, device: torch.device) -> Served:
    """Loads a folder. Raises `InputError` unless the model still answers as it did when it was saved."""
    description, tensors = _read_files(folder)
    with Seed(0).as_global(device):
        classifier = _load_classifier(folder, description, tensors, device)
        verifier = None
        if description.verifier is not None:
            verifier = load_verifier(folder, description.verifier, tensors, _check_images(classifier))
    served = Served(classifier, description.defence, description.gives_labels, verifier)
    for key, answers in _check_answers(served, Seed(0)).items():
        if key in tensors and not _agree(answers, tensors[key]):
            raise InputError(
                f"The {key} in {folder} does not answer as it did when it was saved. Restore the code and the "
                "library versions that it was built from, or run harden again."
            )
    return served


def _read_files(folder: Path) -> tuple[Description, dict[str, Tensor]]:
    try:
        fields = json.loads((folder / DESCRIPTION).read_bytes())
        if fields["format"] <= FORMAT:
            return Description.model_validate(fields), safetensors.torch.load((folder / TENSORS).read_bytes())
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder} cannot be read ({summary_of(error)}). Copy the whole folder again.") from None
    raise InputError(f"{folder} has format {fields['format']}, from a newer vestige. Upgrade vestige.")


def _load_classifier(folder: Path, saved: Description, tensors: dict[str, Tensor], device: torch.device) -> Classifier:
    flags = Metadata(saved.geometry.size, saved.geometry.channels, may_lack_head=saved.metadata.may_lack_head)
    model = saved.source.load(folder / "model", flags)
    metadata = replace(saved.metadata, file_hash=model.metadata.file_hash)
    unset = torch.zeros((), device=device)
    contents = [sha256_of(file) for file in sorted(folder.rglob("*")) if file.is_file()]
    classifier = Classifier(
        saved.name,
        model.network,
        metadata,
        saved.geometry,
        unset,
        unset,
        saved.reader,
        outputs=saved.outputs,
        fingerprint=identity_of(contents, tensors.get("model", unset).tolist()),
        task=MultiLabel() if saved.is_multi_label else OneClass(),
    ).normalised_by(metadata.mean or (0.0,), metadata.std or (1.0,))
    network = model.network
    place = torch.device("cpu") if saved.needs_cpu else device
    if isinstance(network, torch.nn.Module):
        network = frozen_copy(exported_for(network, place), place)
    network = adapted(network, classifier.inputs_for(_check_images(classifier)).to(place))
    classifier = replace(classifier, network=OnHost(network) if saved.needs_cpu else network)
    if saved.gallery_has_head is None:
        return classifier
    gallery = Gallery(classifier, tensors["gallery"].to(device))
    gallery.has_head = saved.gallery_has_head
    return replace(classifier, network=gallery, reader=OutputReader(width=saved.outputs))


def _check_images(classifier: Classifier) -> Tensor:
    """Makes the same smooth, random images on every machine."""
    geometry = classifier.geometry
    levels = Seed(0).numpy().random((CHECK_IMAGES, geometry.channels, 6, 6))
    images = conform(torch.from_numpy(levels).float(), geometry.size, geometry.channels)
    return images.contiguous().to(classifier.mean.device)


@torch.no_grad()
def _check_answers(served: Served, seed: Seed) -> dict[str, Tensor]:
    images = _check_images(served.undefended)
    with seed.as_global(images.device):
        answers = {"model": served.undefended(images).cpu()}
        if served.verifier is not None:
            answers["recogniser"] = served.verifier.recogniser.extractor.look(images)[1].cpu()
    return answers


def _agree(answers: Tensor, expected: Tensor) -> bool:
    if answers.shape != expected.shape:
        return False
    return bool((answers - expected).norm() <= CHECK_TOLERANCE * (expected - expected.mean()).norm() + 1e-6)
