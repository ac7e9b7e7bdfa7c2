"""The wrapper of `vestige.defend(model, "outputs")`, for a model that takes its own kind of input."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vestige.defences.outputs import OutputDefence
from vestige.errors import InputError
from vestige.targets.outputs import OutputReader
from vestige.targets.task import OneClass

Returns = Literal["logits", "probabilities"]
SUM_TOLERANCE = 2e-3
"""Probabilities in half precision add up to 1 within this."""


class _Sigmoids(TorchFunctionMode):
    """Keeps the result of the last sigmoid."""

    last: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").startswith(("sigmoid", "special_expit")):
            self.last = result
        return result


class GuardedOutputs(nn.Module):
    """Gives only what `vestige audit --set outputs.*` shows the attacks. An answer depends on its own image alone."""

    def __init__(self, model: Any, defence: OutputDefence, gives_labels: bool, returns: Returns | None) -> None:
        super().__init__()
        self.model = model
        self.defence = defence
        self.gives_labels = gives_labels
        self.returns = returns
        self.eval()

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        logits = self.defence.served(self._logits(inputs))
        return OneClass().best(logits) if self.gives_labels else logits.softmax(1).round(decimals=7)

    def _logits(self, inputs: Tensor) -> Tensor:
        with _Sigmoids() as sigmoids:
            output = self.model(inputs)
        # Only what follows from the shapes and types of the output is taken from the probe.
        layout = OutputReader.probe(lambda _: output, inputs, 2, "The model")
        if layout.kind == "labels":
            raise InputError("The model gives only labels, so it has no probabilities to defend. Make it give scores.")
        scores = OutputReader(layout.position).logits(lambda _: output, inputs)
        if layout.width == 1:
            score = scores.diff()
            if not self._is_one_probability(score, sigmoids.last):
                return scores
            return OneClass().logits(torch.cat([1 - score, score], 1))
        if self.returns == "logits":
            return scores
        are_probabilities = (scores.amin(1) >= 0) & ((scores.sum(1) - 1).abs() < SUM_TOLERANCE)
        are_probabilities |= self.returns == "probabilities"
        return OneClass().logits(scores / scores.sum(1, keepdim=True)).where(are_probabilities[:, None], scores)

    def _is_one_probability(self, score: Tensor, sigmoid: Tensor | None) -> bool:
        """One number could be either, so only the model's own last step can tell."""
        if self.returns is not None:
            return self.returns == "probabilities"
        if not isinstance(self.model, nn.Module) or isinstance(self.model, torch.jit.ScriptModule):
            raise InputError('The model gives one number. Say which, with returns="logits" or returns="probabilities".')
        if sigmoid is None or sigmoid.numel() != score.numel():
            return False
        return torch.allclose(sigmoid.to(score).flatten(), score.flatten())
