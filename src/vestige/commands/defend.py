"""`vestige.defend`: a defence for the user's own training loop, or around a model that is served."""

from collections.abc import Sequence
from typing import Any, Literal, overload

from torch import nn

from vestige.defences.base import Defence
from vestige.defences.catalogue import DEFENCES
from vestige.defences.outputs import OutputDefence
from vestige.defences.own_loop import Defended
from vestige.errors import InputError
from vestige.extensions import plugged_in, with_names
from vestige.keywords import Plugins
from vestige.serving.wrapper import GuardedOutputs, Returns
from vestige.settings import changes_for, configure


@overload
def defend(
    module: Any,
    name: Literal["outputs"],
    *,
    access: Literal["scores", "labels"] = "scores",
    returns: Returns | None = None,
    **settings: Any,
) -> GuardedOutputs: ...


@overload
def defend(
    module: nn.Module,
    name: str | Defence | type[Defence],
    *,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    plugins: Plugins = None,
    **settings: Any,
) -> Defended: ...


def defend(
    module: Any,
    name: Any,
    *,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    access: Literal["scores", "labels"] = "scores",
    returns: Returns | None = None,
    plugins: Plugins = None,
    **settings: Any,
) -> GuardedOutputs | Defended:
    """Applies a defence in your own training loop, or to the outputs of a model that you serve.

    Args:
        module: The network. A training defence may change or freeze its layers, so make the optimiser afterwards.
        name: "outputs", a defence from `vestige list`, or one of your own as an object. Example: `"bido"`.
        mean: What your loop subtracts from 0-1 images. Example: `(0.485, 0.456, 0.406)`.
        std: What it then divides them by. Example: `0.5`.
        access: What a served model gives: probabilities, or a label that is -1 for "unknown". Example: `"labels"`.
        returns: What the served model returns. Without it, rows that add up to 1 are probabilities, and so is one
            number that a module's own sigmoid gave. Example: `"logits"`.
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
        if returns not in (None, "logits", "probabilities"):
            raise InputError(f"returns is logits or probabilities, not {returns!r}.")
        if settings.get("verify") is not None:
            raise InputError("verify needs your data. Run vestige.harden with a recogniser, and then load_served.")
        return GuardedOutputs(module, configure(OutputDefence, settings, "outputs."), access == "labels", returns)
    if access != "scores" or returns is not None:
        raise InputError(f'access and returns are for the name "outputs", and {name} acts in training.')
    chosen = with_names({"defence": name, "plugins": plugins})
    name = chosen["defence"]
    with plugged_in(chosen["plugins"]):
        defence = configure(DEFENCES[name], changes_for(name, chosen.get("settings", {})) | settings, "")
    if not defence.suits_own_loop:
        raise InputError(f"{name} trains several networks, so it needs vestige's own loop. Use vestige.train.")
    return Defended(module, name, defence, mean, std)
