"""What `vestige train` writes: `model.json` and `weights.safetensors`."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pydantic
import safetensors.torch
from torch import nn

from vestige.core import files
from vestige.core.digests import sha256_of
from vestige.data.geometry import Framing
from vestige.data.splits import RecordedSplit
from vestige.errors import InputError, summary_of
from vestige.nets.alterations import ALTERATIONS, GROUP_NORM, last_linear, replace_head, use_group_norm
from vestige.nets.weights import Weights
from vestige.targets.model import Metadata

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
FROM_PYTHON = "module"
"""The `arch` of a network that was given as an object."""


class Description(pydantic.BaseModel, frozen=True):
    format: int = FORMAT
    arch: str
    """An architecture of vestige's, or a MODEL whose path starts from the folder."""
    alteration: str | None = None
    framing: Framing | None = None
    is_bgr: bool = False
    size: tuple[int, int]
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    labels: tuple[str, ...]
    train_accuracy: float
    test_accuracy: float | None
    defence: dict[str, Any] | None = None
    training: dict[str, Any]
    weights_sha256: str | None = None
    """The hash of the weights that an ε was spent on."""

    @property
    def split(self) -> RecordedSplit | None:
        """A folder that names none was split by class."""
        fields = {key: self.training.get(key) for key in ("seed", "images", "test_images")}
        if None in fields.values():
            return None
        fields["seed"] = self.training.get("split_seed", fields["seed"])
        fields["images"] += self.training.get("copies", 0)  # They are in the data, though they were left out.
        return RecordedSplit(self.training.get("split", "by-class"), **fields)  # type: ignore[arg-type]

    @property
    def metadata(self) -> Metadata:
        return Metadata(
            self.size,
            self.channels,
            self.mean,
            self.std,
            self.framing,
            self.labels,
            accuracy=self.train_accuracy,
            test_accuracy=self.test_accuracy,
            defence=self.defence,
            split=self.split,
            is_bgr=self.is_bgr or None,
        )


@dataclass(frozen=True, kw_only=True)
class FolderWeights(Weights):
    """They fit a network once it has been changed as it was for training."""

    saved: Description

    @classmethod
    def of(cls, folder: Path) -> "FolderWeights":
        saved = read_description(folder)
        if saved.alteration not in (None, *ALTERATIONS):
            raise InputError(f"{folder} has layers from the defence {saved.alteration}. Give its file with --plugin.")
        return cls(folder / WEIGHTS, Weights.read(folder / WEIGHTS).tensors, saved=saved)

    @property
    def metadata(self) -> Metadata:
        """The folder's ε is left out if its weights have been replaced."""
        is_replaced = self.saved.weights_sha256 is not None and self.saved.weights_sha256 != sha256_of(self.path)
        return replace(self.saved.metadata, defence=None) if is_replaced else self.saved.metadata

    def build(self, make: Callable[[int, int], nn.Module]) -> tuple[nn.Module, int]:
        return self.load_resizing_head(make(len(self.saved.labels), self.saved.channels)), self.saved.channels

    def load_resizing_head(self, network: nn.Module) -> nn.Module:
        saved = self.saved
        if saved.alteration is None:
            return super().load_resizing_head(network)
        if last_linear(network)[1].out_features not in (1, len(saved.labels)):
            replace_head(network, len(saved.labels))
        if saved.alteration == GROUP_NORM:
            # The norms that training kept are those whose statistics were saved.
            statistics = (key for key in self.for_keys(network.state_dict()) if key.endswith(".running_mean"))
            use_group_norm(network, kept={key.removesuffix(".running_mean") for key in statistics})
        else:
            ALTERATIONS[saved.alteration](network, **(saved.defence or {}).get("settings", {}))
        return self.load_into(network)


def save_model_folder(folder: Path, description: Description, network: nn.Module) -> Description:
    """Writes both files, and gives the description as it was saved."""
    weights = {key: value.cpu().contiguous().clone() for key, value in network.state_dict().items()}
    content = safetensors.torch.save(weights)
    if "epsilon_spent" in (description.defence or {}).get("measured", {}):
        description = description.model_copy(update={"weights_sha256": hashlib.sha256(content).hexdigest()})
    # The description goes last, so it never stands beside another model's weights.
    files.write(folder / f"{WEIGHTS}.new", content, "shareable")
    (folder / DESCRIPTION).unlink(missing_ok=True)
    files.move(folder / f"{WEIGHTS}.new", folder / WEIGHTS, "shareable")
    files.write(folder / DESCRIPTION, description.model_dump_json(indent=2).encode() + b"\n", "shareable")
    return description


def read_description(folder: Path) -> Description:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} has no {DESCRIPTION}. Give a folder that `vestige train` finished writing.")
    try:
        fields = json.loads((folder / DESCRIPTION).read_bytes())
        if fields["format"] <= FORMAT:
            return Description.model_validate(fields)
    except pydantic.ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise InputError(f"{folder / DESCRIPTION} is damaged ({faults}). Copy it again.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / DESCRIPTION} is damaged ({summary_of(error)}). Copy it again.") from None
    raise InputError(f"{folder} has format {fields['format']}, from a newer vestige. Upgrade vestige.")
