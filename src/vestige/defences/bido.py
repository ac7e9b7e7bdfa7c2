"""BiDO: Peng et al., "Bilateral Dependency Optimization", KDD 2022."""

from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from vestige.defences.base import Defence, Learner
from vestige.defences.labels import classification_loss
from vestige.errors import InputError
from vestige.settings import settings

BANDWIDTH = 5.0
RIDGE = 1e-5
USUAL_WEIGHTS = {"hsic": (0.05, 0.5), "coco": (1.0, 50.0)}


def _in_fp64(matrix: Tensor) -> Tensor:
    """Keeps a Gram matrix on a CUDA device, and otherwise takes it to the host, since Apple's GPUs have no fp64."""
    return (matrix if matrix.is_cuda else matrix.cpu()).to(torch.float64)


def gaussian_gram(x: Tensor) -> Tensor:
    """Gives the Gaussian kernel between each two rows."""
    rows = x.flatten(1).float()
    products = rows @ rows.T
    squared_distances = _in_fp64(products.diagonal()[:, None] + products.diagonal() - 2 * products)
    return (-squared_distances / (2 * BANDWIDTH**2 * rows.shape[1])).exp()


def label_gram(labels: Tensor) -> Tensor:
    """Gives the linear kernel between each two labels, which counts the classes that they share."""
    return _in_fp64(labels[:, None] == labels if labels.ndim == 1 else labels.float() @ labels.float().T)


def hsic(a: Tensor, b: Tensor) -> Tensor:
    """Measures the dependence of two Gram matrices, in the normalised form that the authors' weights go with."""

    def whitened(gram: Tensor) -> Tensor:
        centred = gram - gram.mean(1, keepdim=True)
        ridge = RIDGE * len(gram) * torch.eye(len(gram), device=gram.device)
        # `solve` would wait for the GPU, only to check for a singular matrix that the ridge rules out.
        return torch.linalg.solve_ex(centred + ridge, centred, left=False).result

    return (whitened(a) * whitened(b).T).sum()


def coco(a: Tensor, b: Tensor) -> Tensor:
    first, second = (gram - gram.mean(0) - gram.mean(1, keepdim=True) + gram.mean() for gram in (a, b))
    return ((first @ second).norm() + 1e-20).sqrt() / len(a)


@settings
class Bido(Defence):
    """Hidden layers learn to depend on the label, and not on the image (Peng et al., 2022)."""

    strengths: ClassVar = ({}, {"input_weight": 0.1, "label_weight": 0.5})
    takes_multi_label: ClassVar[bool] = True

    measure: Literal["hsic", "coco"] = "hsic"
    input_weight: NonNegativeFloat | None = None
    label_weight: NonNegativeFloat | None = None
    """λx and λy. By default the authors', for the measure."""

    def loss(self, job: Learner, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        logits, hidden = job.with_hidden(images)
        if not hidden:
            raise InputError("bido acts on hidden layers, and this network has none.")
        usual, dependence = USUAL_WEIGHTS[self.measure], hsic if self.measure == "hsic" else coco
        lambda_x = usual[0] if self.input_weight is None else self.input_weight
        lambda_y = usual[1] if self.label_weight is None else self.label_weight
        x = gaussian_gram(images)
        y = label_gram(labels)
        terms = [lambda_x * dependence(z, x) - lambda_y * dependence(z, y) for z in map(gaussian_gram, hidden)]
        return classification_loss(logits, labels) + torch.stack(terms).sum().float().to(logits.device)
