"""Runs a network on each image alone, so that no layer can let one image change another's gradient.

Hooks on layers, as in Opacus, see a whole batch. They are wrong for a network that mixes its images, and cannot
follow every layer. Here the network only ever gets a batch of one, by `vmap` or in a loop.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from vestige.core.compute import is_out_of_memory
from vestige.defences.labels import classification_loss
from vestige.targets.outputs import OutputReader

Weights = dict[str, nn.Parameter]
Gradients = Callable[[nn.Module, OutputReader, Weights, Tensor, Tensor], list[Tensor]]
"""Takes inputs and labels, and gives each weight's gradients with one row for each image."""


def vectorised_gradients(
    network: nn.Module, reader: OutputReader, weights: Weights, inputs: Tensor, labels: Tensor
) -> list[Tensor]:
    """Computes the gradients of several images at once."""

    def loss(values: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
        logits = reader.logits(partial(functional_call, network, values), image[None])
        return classification_loss(logits, label[None])

    values = {name: weight.detach() for name, weight in weights.items()}
    with _vectorising():
        gradients = vmap(grad(loss), in_dims=(None, 0, 0), randomness="different")(values, inputs, labels)
    return list(gradients.values())


@torch.enable_grad()
def single_gradient(
    network: nn.Module, reader: OutputReader, weights: Weights, inputs: Tensor, labels: Tensor
) -> list[Tensor]:
    """Computes the gradient of one image, for any network that autograd can differentiate."""
    assert len(inputs) == 1
    loss = classification_loss(reader.logits(network, inputs), labels)
    return [each[None] for each in torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)]


@torch.no_grad()
def features_and_logits(
    network: nn.Module, reader: OutputReader, head: nn.Linear, inputs: Tensor
) -> tuple[Tensor, Tensor]:
    """Gives what enters `head` for each image, and the network's logits."""

    def run(image: Tensor) -> tuple[Tensor, Tensor]:
        entering: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, arguments: entering.append(arguments[0])):
            logits = reader.logits(network, image[None])
        (features,) = entering
        return features.reshape(head.in_features), logits[0]

    with _vectorising():
        features, logits = vmap(run, randomness="different")(inputs)
    return features, logits


def failure_of(work: Callable[[], object]) -> Exception | None:
    """Tries `work`, and gives the error that it ends in. A lack of memory is raised, so that batches can shrink."""
    try:
        work()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return error
    return None


@contextmanager
def _vectorising() -> Iterator[None]:
    """Avoids the fused kernels of attention, which `vmap` would run image by image."""
    with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield
