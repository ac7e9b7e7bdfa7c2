"""Fits a checkpoint's tensors to a network, strictly."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from vestige.core.progress import console
from vestige.errors import InputError, some_of
from vestige.nets.checkpoints import read_checkpoint
from vestige.nets.reparametrised import PART, in_the_networks_form

# timm's loader takes these two first. MMEngine's `ema_state_dict` is not among them: it holds the raw weights.
AVERAGED_KEYS = ("state_dict_ema", "model_ema")
USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module", "weights", "params")
BATCH_COUNTER = "num_batches_tracked"
# Auxiliary heads, losses, and what thop and torch's weight averaging count.
CHANGES_NO_ANSWER = re.compile(
    rf"^(AuxLogits|aux[12])\.|(^|[._])(loss|criterion)\w*\.|(^|\.)(total_ops|total_params|n_averaged|{BATCH_COUNTER})$"
)
# What torch.compile, DataParallel, Opacus, FSDP and activation checkpointing put around any part of a network.
WRAPPER = re.compile(r"(?<![^.])(_orig_mod|_?module|_(fsdp|checkpoint)_wrapped_module)\.")
OLDER_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|conv))\.(?=[12]\.)")


@dataclass(frozen=True)
class Weights:
    path: Path
    tensors: Mapping[str, Tensor]
    key: str = ""
    """Where in the file they are, as in `state_dict_ema`. Empty for a bare state dict."""

    @classmethod
    def read(cls, path: Path, preferred: tuple[str, ...] = ()) -> "Weights":
        """`path` may be `FILE:KEY`. Else `preferred` are keys to look under before the usual ones."""
        if (file := cls.file_of(path)) != path:
            key = path.name.rpartition(":")[2]
            return cls(file, _under(key, file), key)
        sets = read_checkpoint(path)
        key = _likeliest(list(sets), (*preferred, *AVERAGED_KEYS, *USUAL_KEYS), path)
        if others := [other for other in sets if other != key]:
            choice = "" if key in preferred else f" To choose, write {path}:{others[0]}"
            console.print(f"{path}: using the weights under {key}, not those under {some_of(others)}.{choice}")
        return cls(path, sets[key], key)

    @staticmethod
    def file_of(path: Path) -> Path:
        file = path.name.rpartition(":")[0]
        return path.with_name(file) if file and not path.exists() else path

    def for_keys(self, expected: Collection[str]) -> dict[str, Tensor]:
        """Under the network's own names, whatever wrappers either side was saved in."""
        pairs = ((own, saved) for own in _spellings(expected) for saved in _spellings(self.tensors))
        own, saved = max(pairs, key=lambda pair: len(pair[0].keys() & pair[1].keys()))
        tensors = in_the_networks_form({name: self.tensors[key] for name, key in saved.items()}, own)
        return {
            own.get(name) or saved[name]: value
            for name, value in tensors.items()
            if name in own or not CHANGES_NO_ANSWER.search(name)
        }

    def build(self, make: Callable[[int, int], nn.Module]) -> tuple[nn.Module, int]:
        """Loads into `make(classes, channels)`, with both read from the file. Also gives the channels."""
        outline = make(2, 3).state_dict()
        tensors = self.for_keys(outline)
        layers = [key for key, value in outline.items() if value.ndim in (2, 4) and key.endswith("weight")]
        first, head = (tensors.get(key, outline[key]) for key in (layers[0], layers[-1]))
        channels = 1 if first.ndim == 4 and first.shape[1] == 1 else 3
        return self.load_into(make(len(head), channels)), channels

    def load_resizing_head(self, network: nn.Module) -> nn.Module:
        """For a network that was built elsewhere: its last layer takes the class count of the file."""
        tensors = self.for_keys(network.state_dict())
        layers = [(path, part) for path, part in network.named_modules() if isinstance(part, nn.Linear | nn.Conv2d)]
        for path, head in layers[-1:]:
            saved = tensors.get(f"{path}.weight".lstrip("."))
            if saved is not None and saved.shape[1:] == head.weight.shape[1:] and len(saved) != len(head.weight):
                head.weight = nn.Parameter(torch.empty(saved.shape))
                head.bias = None if head.bias is None else nn.Parameter(torch.empty(len(saved)))
                setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", len(saved))
        return self.load_into(network)

    def load_into(self, network: nn.Module) -> nn.Module:
        own = network.state_dict(keep_vars=True)
        tensors = self.for_keys(own)
        # safetensors saves a tied tensor under only one of its names.
        given = {id(own[key]) for key in tensors if key in own}
        missing = [key for key in own if id(own[key]) not in given and not key.endswith(BATCH_COUNTER)]
        spare = [key for key in tensors if key not in own]
        reshaped = [
            f"{key} ({tuple(value.shape)} against the model's {tuple(own[key].shape)})"
            for key, value in tensors.items()
            if isinstance(own.get(key), Tensor) and not nn.parameter.is_lazy(own[key]) and value.shape != own[key].shape
        ]
        faults = {"lacks": missing, "has no place for": spare, "has another shape for": reshaped}
        if found := [f"{fault} {some_of(keys, 4)}" for fault, keys in faults.items() if keys]:
            advice = self._advice(own, missing + spare)
            raise InputError(f"{self.path} does not fit the model: it {'; it '.join(found)}. {advice}")
        # `own` carries the modules' versions, which some of them ask for.
        own.update(tensors)
        network.load_state_dict(own)
        return network

    def _advice(self, own: Collection[str], unmatched: Collection[str]) -> str:
        names = {_plain(key) for key in self.tensors}
        wanted = [_plain(key) for key in own]
        starts = (key.removesuffix(wanted[0]) for key in names if wanted and key.endswith(f".{wanted[0]}"))
        wholes = sorted(start for start in starts if all(start + key in names for key in wanted))
        if len(wholes) > 1:
            choices = (f"{self.path}:{f'{self.key}.{start}'.strip('.')}" for start in wholes)
            return f"It holds a second set of weights. Give {' or '.join(choices)}"
        if any("lora_" in key for key in unmatched):
            return "One of them has a LoRA adapter. Save the state_dict() of peft's model.merge_and_unload()."
        if any(PART.search(key) for key in unmatched):
            return "One of them has pruned or reparametrised layers: apply the same to the model that you give."
        if unmatched:
            return "Give the architecture that it was saved from."
        return "Give the architecture that it was saved from, built for the same input size."


def _likeliest(keys: Sequence[str], usual: Sequence[str], path: Path) -> str:
    def rank(key: str) -> list[int]:
        return [usual.index(part) if part in usual else len(usual) for part in key.split(".")]

    best = [key for key in keys if rank(key) == min(map(rank, keys))]
    if len(best) > 1:
        raise InputError(f"{path} has several sets of weights: {some_of(best)}. Choose one, as in {path}:{best[0]}")
    return best[0]


def _under(key: str, path: Path) -> dict[str, Tensor]:
    """`key` may go on into the tensors' own names."""
    sets = read_checkpoint(path)
    named = {f"{place}.{name}".lstrip("."): value for place in sets for name, value in sets[place].items()}
    for spell in (str, _plain):
        if found := {spell(n).removeprefix(f"{key}."): v for n, v in named.items() if spell(n).startswith(f"{key}.")}:
            return found
    raise InputError(f"{path} has no weights under {key}. It has {some_of(list(filter(None, sets)) or list(named))}.")


def _plain(key: str) -> str:
    return OLDER_DENSENET.sub(r"\1", WRAPPER.sub("", key))


def _spellings(keys: Collection[str]) -> Iterator[dict[str, str]]:
    """Keys by their names, with one more leading wrapper taken off each time."""
    names = {_plain(key): key for key in keys}
    if len(names) < len(keys):
        names = {key: key for key in keys}
    yield names
    for _ in range(4):
        wrappers = [name.partition(".")[0] for name in names if "." in name]
        if not wrappers:
            return
        wrapper = max(dict.fromkeys(wrappers), key=wrappers.count) + "."
        shorter = {name.removeprefix(wrapper): key for name, key in names.items()}
        if len(shorter) < len(names):
            return
        yield (names := shorter)
