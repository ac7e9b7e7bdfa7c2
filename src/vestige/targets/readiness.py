"""Refuses a model that is not the one meant: it is still in training mode, or its weights were never loaded."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from vestige.core.rng import Seed
from vestige.errors import InputError
from vestige.targets.fingerprint import Trace

Answer = Callable[[Tensor], Tensor]

MOST_CHANGE = 0.1
"""Of the answers' spread. Dynamic quantisation, which scales by the batch, stays well below it."""
FEWEST_HEAD_WEIGHTS = 64
NO_WEIGHTS = "Give its trained weights with --weights"
EXPORT_AGAIN = "Call .eval() on it, before any tracing or export."


@contextmanager
def refusing_training_mode(name: str) -> Iterator[None]:
    """Stops a call before a batch norm can record our images in the user's own module."""

    def check(module: nn.Module, _: object) -> None:
        for part in module.modules() if isinstance(module, torch.jit.ScriptModule) else [module]:
            kinds = " ".join([getattr(part, "original_name", ""), *(kind.__name__ for kind in type(part).__mro__)])
            share = getattr(part, "p", getattr(part, "drop_prob", 1))
            drops = share and re.search("Dropout|DropPath|StochasticDepth", kinds)
            if part.training and (drops or ("Norm" in kinds and getattr(part, "running_mean", None) is not None)):
                raise InputError(f"{name} runs a module that is in training mode. Call .eval() on that module.")

    with nn.modules.module.register_module_forward_pre_hook(check):
        yield


def require_no_dropout(trace: Trace, name: str) -> None:
    """For a program, whose mode was fixed when it was saved."""
    for operation, constants in trace.operations:
        if "bernoulli" in operation or ("native_dropout" in operation and "False" not in constants):
            raise InputError(f"{name} was saved in training mode: it still applies dropout. {EXPORT_AGAIN}")


def require_independent_answers(answer: Answer, sample: Tensor, name: str) -> None:
    half = (len(sample) + 1) // 2
    in_other_company = torch.cat([sample[:half], sample[:1].expand_as(sample[half:])])
    if _differ(lambda: answer(sample)[:half], lambda: answer(in_other_company)[:half], sample.device):
        raise InputError(
            f"{name} answers each image by the rest of its batch, as batch norm does in training mode. {EXPORT_AGAIN}"
        )


def require_same_when_rebuilt(answer: Answer, rebuilt: Answer, sample: Tensor, name: str) -> None:
    if _differ(lambda: answer(sample), lambda: rebuilt(sample), sample.device):
        raise InputError(
            f"{name} is not trained: its weights change with the random seed. "
            f"{NO_WEIGHTS}, or load them in the factory."
        )


def require_trained_head(network: Callable[..., Any], name: str) -> None:
    """torch starts a linear layer evenly within ±1/√inputs, and any training moves some weights past that."""
    parts = network.modules() if isinstance(network, nn.Module) else ()
    heads = [part for part in parts if type(part) is nn.Linear]
    if heads and heads[-1].weight.numel() >= FEWEST_HEAD_WEIGHTS:
        scaled = heads[-1].weight.abs().flatten().sort().values.cpu() * heads[-1].in_features ** 0.5
        unevenness = (scaled - torch.linspace(0, 1, len(scaled))).abs().max()
        if scaled[-1] <= 1.0001 and unevenness < 2.5 / len(scaled) ** 0.5:
            raise InputError(
                f"{name} is not trained: its last layer still has torch's random starting weights. {NO_WEIGHTS}. "
                "If that layer is meant to be random, add --skip-accuracy-check."
            )


def _differ(first: Callable[[], Tensor], second: Callable[[], Tensor], device: torch.device) -> bool:
    """By more than a model that draws noise differs from itself."""

    def answers(ask: Callable[[], Tensor]) -> Tensor:
        with Seed(0).as_global(device):
            logits = ask()
        return logits - logits.mean(1, keepdim=True)

    usual = answers(first)
    limit = MOST_CHANGE * (usual - usual.mean(0)).norm() + 1e-5 * usual.norm()
    if not (answers(second) - usual).norm() > limit:
        return False
    noise = max(float((answers(first) - usual).norm()) for _ in range(3))
    return all((answers(second) - usual).norm() > limit + 3 * noise for _ in range(3))
