"""Gradients that would lead a white-box attack astray, and so make a model look private."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.rng import Seed
from vestige.targets.classifier import Classifier

LEAST_COSINE = 0.5
LEAST_RISING = 0.75
STEP = 1 / 255


def gradient_fault(classifier: Classifier, images: Tensor) -> str | None:
    """What is wrong with them, in a word, or None."""
    first, second = classifier.gradient(images), classifier.gradient(images)
    if first is None or second is None:
        return "vanishing"
    first, second = (gradient.flatten(1).cpu().double() for gradient in (first, second))
    moves = first.any(1)
    if moves.float().mean() <= 0.5:
        return "vanishing"
    if F.cosine_similarity(first, second, eps=1e-300)[moves].median() < LEAST_COSINE:
        return "random"
    step = STEP * first.sign().view(images.shape).float().to(images.device)

    @torch.no_grad()
    def with_the_same_noise(images: Tensor) -> Tensor:
        with Seed(0).as_global(images.device):
            return classifier(images)

    change = with_the_same_noise(images + step) - with_the_same_noise(images - step)
    return None if (change[:, 0] > change[:, 1])[moves].float().mean() >= LEAST_RISING else "misleading"
