"""The one search loop that every gradient attack uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vestige.core.progress import Advance

MakeOptimiser = Callable[[list[Tensor]], torch.optim.Optimizer]


def adam(rate: float | Sequence[float], betas: tuple[float, float] = (0.9, 0.999)) -> MakeOptimiser:
    """With one rate for all the variables, or one for each."""

    def make(variables: list[Tensor]) -> torch.optim.Optimizer:
        rates = rate if isinstance(rate, Sequence) else [rate] * len(variables)
        groups = [{"params": [variable], "lr": own} for variable, own in zip(variables, rates, strict=True)]
        return torch.optim.Adam(groups, betas=betas, fused=True)

    return make


def nesterov(rate: float) -> MakeOptimiser:
    """GMI's update, v′ = 0.9v − rate·g and z ← z − 0.9v + 1.9v′, is Nesterov momentum."""
    return lambda variables: torch.optim.SGD(variables, rate, momentum=0.9, nesterov=True)


@dataclass(frozen=True)
class Search:
    """One shard of an attack's work."""

    classes: Tensor
    """The target's outputs to invert."""
    rng: torch.Generator
    rows_per_batch: int
    advance: Advance

    def batches(self, *inputs: Tensor, images_per_row: int = 1) -> Iterator[tuple[Tensor, ...]]:
        """The rows of `inputs`, in as few equal batches as the bound allows."""
        count = min(len(inputs[0]), -(-len(inputs[0]) * images_per_row // self.rows_per_batch))
        return zip(*(x.tensor_split(count) for x in inputs), strict=True)

    def descend(
        self,
        start: Sequence[Tensor],
        classes: Tensor,
        loss: Callable[..., Tensor],
        steps: int,
        optimiser: MakeOptimiser,
        *,
        anneal: bool = False,
        images_per_row: int = 1,
        project: Callable[..., object] | None = None,
    ) -> list[Tensor]:
        """Minimises `loss(classes, *variables)`, which gives a value per row, from `start`.

        Rows run in batches of bounded size. Their losses are summed, so a row's steps do not depend on how
        many share its batch. `project` changes the variables in place after each step; `anneal` lowers the
        rate to zero in a straight line. Nothing is read back from the device.
        """
        found = []
        for rows, *values in self.batches(classes, *start, images_per_row=images_per_row):
            variables = [value.detach().clone().requires_grad_() for value in values]
            stepper = optimiser(variables)
            rates = [group["lr"] for group in stepper.param_groups]
            for step in range(steps):
                if anneal:
                    for group, rate in zip(stepper.param_groups, rates, strict=True):
                        group["lr"] = rate * (1 - step / steps)
                stepper.zero_grad()
                loss(rows, *variables).sum().backward(inputs=variables)
                stepper.step()
                if project is not None:
                    with torch.no_grad():
                        project(*variables)
                self.advance(len(rows) * images_per_row)
            found.append([variable.detach() for variable in variables])
        return [torch.cat(parts) for parts in zip(*found, strict=True)]

    @torch.no_grad()
    def evaluate(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`function` of every row, in batches of bounded size."""
        batches = zip(*(x.split(self.rows_per_batch) for x in inputs), strict=True)
        return torch.cat([function(*batch) for batch in batches])
