"""Lets a module that was written for training be called with images alone."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from vestige.core.compute import calling_model, is_out_of_memory

LABEL_NAMES = ("label", "labels", "target", "targets", "y", "gt", "classes", "class_ids")


class WithoutMargin(nn.Module):
    """A margin head lowers the logit of the label that it is given. Of two labels, one spares each logit."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Any:
        first, second = (self.network(images, images.new_full((len(images),), n, dtype=torch.long)) for n in (0, 1))
        return _pytree.tree_map(lambda a, b: a.maximum(b) if isinstance(a, Tensor) else a, first, second)


class _NoTensorHooks(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if func in (Tensor.register_hook, Tensor.retain_grad) else func(*args, **(kwargs or {}))


class WithoutTensorHooks(nn.Module):
    """For a module that asks for its own activations' gradients, as for Grad-CAM. That fails where there are none."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Any:
        with _NoTensorHooks():
            return self.network(images)


class _InOneType(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_cast = func in (Tensor.half, Tensor.bfloat16, Tensor.double, Tensor.to, Tensor.type)
        return args[0] if is_cast and isinstance(result, Tensor) and _are_floats(args[0], result) else result


class WithoutCasts(nn.Module):
    """For a module that casts its input to the type that its weights had, before they were made fp32."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Any:
        with _InOneType():
            return self.network(images)


def _are_floats(before: Tensor, after: Tensor) -> bool:
    return before.is_floating_point() and after.is_floating_point() and before.device == after.device


def adapted(network: Callable[..., Any], inputs: Tensor) -> Callable[..., Any]:
    """The module itself if it runs, else the first wrapping of it that does. It must be our own copy."""
    if not isinstance(network, nn.Module) or isinstance(network, torch.jit.ScriptModule):
        return network
    plain = _wrapped(WithoutMargin, network) if _wants_label(network) else network
    for candidate in (plain, *(_wrapped(kind, plain) for kind in (WithoutTensorHooks, WithoutCasts))):
        try:
            with torch.no_grad(), torch.random.fork_rng([]), calling_model(inputs.device):
                candidate(inputs)
            return candidate
        except Exception as error:  # The caller reports it, if nothing runs.
            if is_out_of_memory(error):
                raise
    return plain


def _wrapped(kind: Callable[[nn.Module], nn.Module], network: nn.Module) -> nn.Module:
    (wrapper := kind(network)).training = False
    return wrapper


def _wants_label(network: nn.Module) -> bool:
    needed = [each for each in inspect.signature(network.forward).parameters.values() if each.default is each.empty]
    return len(needed) == 2 and needed[1].name.lower() in LABEL_NAMES


@dataclass(frozen=True, eq=False)
class OnHost:
    """A model that runs only on the CPU, in an audit that has a GPU. Gradients pass between the two."""

    network: Callable[..., Any]

    def __call__(self, images: Tensor) -> Any:
        return self.network(images.cpu())
