"""PEFT adapters of transformers models, which may bring a head for classes of their own."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from vestige.core import hub
from vestige.errors import InputError
from vestige.nets.weights import Weights

FILES = ["adapter_config.json", "adapter_model.*", "*processor_config.json"]
WRAPPER = re.compile(r"\.modules_to_save\.default")
"""What peft puts into a layer's path, once an adapter has been applied."""


@dataclass(frozen=True)
class Adapter:
    folder: Path
    base: str
    """The model that it changes, as a folder or as `NAME@REVISION`."""
    whole_tensors: dict[str, tuple[int, ...]]
    """The shape of each tensor of its `modules_to_save`, which replace the base model's."""

    @classmethod
    def find(cls, name: str, transformers: Any) -> "Adapter | None":
        """Returns the adapter that `name` is, or None if it is a whole model."""
        source, revision = hub.located(name)
        if transformers.utils.find_adapter_config_file(source, revision=revision) is None:
            return None
        if not transformers.utils.is_peft_available():
            raise InputError(f"{name} is a PEFT adapter. Run `pip install peft`, or give the model with it merged in.")
        folder = hub.folder_with(name, FILES)
        config = json.loads((folder / "adapter_config.json").read_bytes())
        base = "@".join(filter(None, (config["base_model_name_or_path"], config.get("revision"))))
        if Path(source).is_dir() and (folder / "config.json").is_file() and any(folder.glob("model*.safetensors")):
            base = source
        file = min(folder.glob("adapter_model.*"), key=lambda each: each.suffix != ".safetensors")
        saved = tuple(config.get("modules_to_save") or ())
        shapes = {
            key.removeprefix("base_model.model."): tuple(tensor.shape)
            for key, tensor in Weights.read(file).tensors.items()
            if any(f"{module}." in key for module in saved)
        }
        return cls(folder, base, shapes)

    def has_head_of(self, network: nn.Module) -> bool:
        """Says whether it replaces the network's last linear layer."""
        linears = [path for path, part in network.named_modules() if isinstance(part, nn.Linear)]
        return any(f"{WRAPPER.sub('', path)}.weight" in self.whole_tensors for path in linears[-1:])

    def load_into(self, network: Any) -> set[str]:
        """Changes the base model in place, and returns the names of the tensors that the adapter's file lacks."""
        for path, part in list(network.named_modules()):
            if isinstance(part, nn.Linear) and f"{path}.weight" in self.whole_tensors:
                outputs, inputs = self.whole_tensors[f"{path}.weight"]
                network.set_submodule(path, nn.Linear(inputs, outputs, part.bias is not None, dtype=part.weight.dtype))
        report = network.load_adapter(str(self.folder))
        return set(getattr(report, "missing_keys", ()))
