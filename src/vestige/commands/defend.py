"""`vestige.defend`: a defence for the user's own training loop, or around a model that is served."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor, nn

from vestige.defences.catalogue import DEFENCES
from vestige.defences.outputs import OutputDefence
from vestige.defences.own_loop import Defended
from vestige.errors import InputError
from vestige.extensions import Files, plugged_in
from vestige.settings import configure
from vestige.targets.outputs import OutputReader
from vestige.targets.task import OneClass


@overload
def defend(
    module: Any, name: Literal["outputs"], *, access: Literal["scores", "labels"] = "scores", **settings: Any
) -> "Served": ...


@overload
def defend(
    module: nn.Module,
    name: str,
    *,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    plugins: Files = None,
    **settings: Any,
) -> Defended: ...


def defend(
    module: Any,
    name: str,
    *,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    access: Literal["scores", "labels"] = "scores",
    plugins: Files = None,
    **settings: Any,
) -> "Served | Defended":
    """Applies a defence in your own training loop, or to the outputs of a model that you serve.

    Args:
        module: The network. A training defence may change or freeze its layers, so make the optimiser afterwards.
        name: "outputs", or a defence from `vestige list`. Example: `"bido"`.
        mean: What your loop subtracts from 0-1 images. Example: `(0.485, 0.456, 0.406)`.
        std: What it then divides them by. Example: `0.5`.
        access: What a served model gives: probabilities, or a label that is -1 for "unknown". Example: `"labels"`.
        plugins: Files with your own defences. Example: `["mine.py"]`.
        settings: The defence's own. Example: `unknown=0.6`.

    Returns:
        A `Defended`, which gives your loop its loss or its steps. For "outputs", a module to serve.

    Raises:
        InputError: The name or a setting is wrong, or the defence does not suit the module.

    Example:
        >>> import torch, vestige
        >>> network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 16), torch.nn.Linear(16, 3))
        >>> images, labels = torch.rand(30, 1, 8, 8), torch.arange(30) % 3
        >>> defence = vestige.defend(network, "mid", beta=0.02)
        >>> optimiser = torch.optim.AdamW(network.parameters())
        >>> for step in range(10):
        ...     optimiser.zero_grad()
        ...     defence.loss(images, labels, progress=step / 10).backward()
        ...     optimiser.step()
        >>> defence.finish()
    """
    if name == "outputs":
        if access not in ("scores", "labels"):
            raise InputError(f"access is scores or labels, not {access!r}.")
        return Served(module, configure(OutputDefence, settings, "outputs."), access == "labels")
    if access != "scores":
        raise InputError(f'access is for the name "outputs", and {name} acts in training.')
    with plugged_in(plugins):
        defence = configure(DEFENCES[name], settings, "")
    return Defended(module, name, defence, mean, std)


class Served(nn.Module):
    """Gives only what `vestige audit --set outputs.*` shows the attacks."""

    def __init__(self, model: Any, defence: OutputDefence, gives_labels: bool) -> None:
        super().__init__()
        self.model, self.defence, self.gives_labels = model, defence, gives_labels
        self._reader: OutputReader | None = None
        self.eval()

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        self._reader = self._reader or _reader_of(self.model, inputs)
        logits = self.defence.served(self._reader.logits(self.model, inputs))
        return OneClass().best(logits) if self.gives_labels else logits.softmax(1).round(decimals=7)


def _reader_of(model: Any, inputs: Tensor) -> OutputReader:
    """One image is too few to tell probabilities from logits, so it is also turned about."""
    views = [inputs[:4].flip(axes) for axes in ((), (-1,), (-2,), (-1, -2))]
    return OutputReader.probe(model, torch.cat(views), 2, "The model")
