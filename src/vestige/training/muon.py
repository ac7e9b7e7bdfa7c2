"""Muon (Jordan et al., 2024): momentum whose every direction is given about the same length.

torch's own takes no convolution, and computes in bf16, which many processors lack.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.8
WEIGHT_DECAY = 0.2
ITERATIONS = 3
COEFFICIENTS = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """Treats each parameter as a matrix, with a row for each of its outputs."""

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                nesterov = weight.grad.lerp(state["momentum"], MOMENTUM)
                update = orthogonalised(nesterov.reshape(len(weight), -1))
                weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
                weight.sub_(update.view(weight.shape), alpha=group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """Returns the matrix with its singular values moved towards 1, by Newton and Schulz's iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    a, b, c = COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix
