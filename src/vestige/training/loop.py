"""The one training loop. It resumes from a checkpoint and ends with the same weights."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch

from vestige.core.progress import progress
from vestige.core.rng import Seed
from vestige.core.store import Artefact

SECONDS_BETWEEN_CHECKPOINTS = 10.0
MOST_TIME_SPENT_SAVING = 0.02
AVERAGED_SHARE = 0.05


Step = Callable[[int, Seed], None]


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state_dict: Any, /) -> Any: ...


def train(
    title: str,
    step: Step,
    steps: int,
    parts: Mapping[str, Stateful],
    checkpoint: Artefact,
    seed: Seed,
    device: torch.device,
) -> None:
    """Calls `step(index, seed)` so many times. `parts` must hold all the state that it changes.

    Each step has a seed of its own, so a checkpoint needs no random state and may fall anywhere.
    """
    start, first = checkpoint.ledger.now(), 0
    if checkpoint.is_whole:
        saved = checkpoint.load()
        first = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved["parts"][name])
    due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
    with progress(title, steps, first) as advance:
        for index in range(first, steps):
            with seed.child("dropout", index).as_global(device):
                step(index, seed.child(index))
            advance(1)
            if (began := time.monotonic()) >= due:
                states = {name: part.state_dict() for name, part in parts.items()}
                checkpoint.save({"step": index + 1, "parts": states}, checkpoint.ledger.since(start))
                saving = time.monotonic() - began
                due = began + max(SECONDS_BETWEEN_CHECKPOINTS, saving / MOST_TIME_SPENT_SAVING)


def minimise(loss: torch.Tensor, optimiser: torch.optim.Optimizer) -> None:
    """One update of the optimiser's own parameters, computing no other gradients."""
    optimiser.zero_grad()
    loss.backward(inputs=[p for group in optimiser.param_groups for p in group["params"]])
    optimiser.step()


@torch.no_grad()
def follow(average: torch.nn.Module, network: torch.nn.Module, updates: int) -> None:
    """Keeps a running average of the weights, whose half-life is a share of the updates so far."""
    for mean, now in zip(average.parameters(), network.parameters(), strict=True):
        mean.lerp_(now, 1 - 0.5 ** (1 / (AVERAGED_SHARE * max(updates, 1))))
