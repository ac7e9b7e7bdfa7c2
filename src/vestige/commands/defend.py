"""`vestige.defend`: a defence for the user's own training loop, or around a model that is served."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.defences.base import Defence, Learner
from vestige.defences.catalogue import DEFENCES
from vestige.defences.dp_sgd import DpSgd
from vestige.defences.outputs import OutputDefence
from vestige.errors import InputError
from vestige.extensions import Files, plugged_in
from vestige.settings import configure, listed
from vestige.targets.outputs import OutputReader
from vestige.targets.task import OneClass

PIXEL_SLACK = 0.01


def defend(
    module: Any,
    name: str,
    *,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    access: Literal["scores", "labels"] = "scores",
    plugins: Files = None,
    **settings: Any,
) -> Any:
    """Gives a `Served` model for the name "outputs", and otherwise a `Defended` for a training loop.

    Args:
        module: The network. A training defence may change or freeze its layers, so make the optimiser afterwards.
        name: "outputs", or a defence from `vestige list`. Example: `"bido"`.
        mean: What your loop subtracts from 0-1 images. Example: `(0.485, 0.456, 0.406)`.
        std: What it then divides them by. Example: `0.5`.
        access: What a served model gives: probabilities, or a label that is -1 for "unknown". Example: `"labels"`.
        plugins: Files with your own defences. Example: `["mine.py"]`.
        settings: The defence's own. Example: `unknown=0.6`.
    """
    if name == "outputs":
        if access not in ("scores", "labels"):
            raise InputError(f"access is scores or labels, not {access!r}.")
        return Served(module, configure(OutputDefence, settings, "outputs."), access == "labels")
    with plugged_in(plugins):
        defence = configure(DEFENCES[name], settings, f"{name}.")
    if not isinstance(module, nn.Module) or (first := next(module.parameters(), None)) is None:
        raise InputError(f"{name} acts in training, so it needs a torch module that has weights.")
    defence.build_into(module)
    module.to(first.device)
    compute, mean, std = Compute(first.device, plain=True), tuple(listed(mean)), tuple(listed(std))
    defence.prepare(learner := Learner(network=module, compute=compute, mean=mean, std=std, is_pretrained=True))
    return Defended(defence, learner)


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


class Defended:
    def __init__(self, defence: Defence, learner: Learner) -> None:
        self._defence, self._learner = defence, learner
        self.measured: dict[str, float] = {}
        """What `private_steps` spends, such as `epsilon_spent`."""

    def loss(self, inputs: Tensor, labels: Tensor, progress: float) -> Tensor:
        """In place of your cross-entropy. `inputs` are as the module takes them, and `progress` rises from 0 to 1."""
        if isinstance(self._defence, DpSgd):
            raise InputError("dp-sgd must draw the batches itself. Loop over private_steps(dataset, optimiser, steps).")
        learner = self._reading(inputs)
        mean, std = (inputs.new_tensor(values).view(-1, 1, 1) for values in (learner.mean, learner.std))
        images = inputs * std + mean
        if getattr(self._defence, "epsilon", 0) and (images - 0.5).abs().max() > 0.5 + PIXEL_SLACK:
            raise InputError("epsilon is on the 0-1 scale. Give defend() the mean and std that normalise the inputs.")
        return self._defence.loss(learner, images, labels, progress)

    def private_steps(self, dataset: Any, optimiser: torch.optim.Optimizer, steps: int) -> Iterator[int]:
        """For dp-sgd: trains on `dataset`, whose items are (input, label), and yields the number of each step taken."""
        if not isinstance(defence := self._defence, DpSgd):
            raise InputError("private_steps is for dp-sgd. Use loss(inputs, labels, progress).")
        if self.measured:
            raise InputError("private_steps has spent its epsilon already. Ask for all the steps at once.")

        def read(positions: np.ndarray, _: Seed) -> tuple[Tensor, Tensor]:
            inputs, labels = default_collate([dataset[position][:2] for position in positions.tolist()])
            return inputs.to(self._learner.compute.device), labels

        learner = self._reading(read(np.arange(2), Seed(0))[0])
        step = defence.private_stepper(learner, optimiser, read, len(dataset), steps)
        self.measured = defence.spent(len(dataset), steps)
        for index in range(steps):
            step(index, Seed(0))
            yield index

    def finish(self) -> None:
        """Call it after the last step, and before you save the weights."""
        self._defence.finish(self._learner)

    @torch.no_grad()
    def _reading(self, inputs: Tensor) -> Learner:
        if not self._learner.reader.width:
            modes = {part: part.training for part in self._learner.network.modules()}
            reader = _reader_of(self._learner.network.eval(), inputs)
            for part, mode in modes.items():
                part.training = mode
            self._learner = replace(self._learner, reader=reader)
        return self._learner


def _reader_of(model: Any, inputs: Tensor) -> OutputReader:
    """One image is too few to tell probabilities from logits, so it is also turned about."""
    views = [inputs[:4].flip(axes) for axes in ((), (-1,), (-2,), (-1, -2))]
    return OutputReader.probe(model, torch.cat(views), 2, "The model")
