"""The labels that a training loop may give, and the loss that suits each kind."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.errors import InputError

KINDS = "Give each image the index of its class, or a row with 0 or 1 for each class."


def classification_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Is the cross-entropy of a softmax, or of one sigmoid for each output where the labels are rows of booleans."""
    if labels.dtype == torch.bool:
        return F.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype))
    return F.cross_entropy(logits, labels)


def read_labels(labels: Any, images: int, is_multi_label: bool = False) -> Tensor:
    """Gives class indices, rows of booleans for images of several classes, or rows of probabilities as from mixup.

    Rows that each flag one class become indices, as they do in an audit, unless `is_multi_label` is known already.
    """
    try:
        rows = torch.as_tensor(labels)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The labels are not numbers, or not all of one shape. {KINDS}") from None
    if rows.shape[:1] != (images,):
        raise InputError(f"There are {images} inputs, and the labels have the shape {tuple(rows.shape)}. {KINDS}")
    rows = rows.reshape(images, -1)
    if rows.shape[1] == 1:
        if rows.is_floating_point() and not (rows == rows.round()).all():
            raise InputError(f"The labels are not whole numbers. {KINDS}")
        return rows[:, 0].long()
    is_one_each = bool(((rows.sum(1) - 1).abs() < 1e-3).all())
    if ((rows == 0) | (rows == 1)).all():
        return rows.byte().argmax(1) if is_one_each and not is_multi_label else rows.bool()
    if is_one_each and not is_multi_label and rows.min() >= 0:
        return rows.float()
    raise InputError(f"The labels are rows of other numbers than 0 and 1. {KINDS}")


def require_outputs_for(labels: Tensor, outputs: int) -> None:
    """Raises `InputError` unless a network with so many outputs can learn the labels. One logit is for two classes."""
    if labels.ndim > 1:
        if labels.shape[1] != outputs:
            raise InputError(f"The labels are rows of {labels.shape[1]}, and the module has {outputs} outputs. {KINDS}")
        return
    classes = max(outputs, 2)
    outside = labels[(labels < 0) | (labels >= classes)]
    if len(outside):
        raise InputError(f"One of the labels is {int(outside[0])}, and the module has the classes 0 to {classes - 1}.")
