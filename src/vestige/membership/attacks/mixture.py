"""A likelihood ratio whose two distributions are fitted to the target's own answers.

LiRA takes them from the references, so it needs references that are as sure as the target. Here the references only say
how hard each image is. Members and non-members each lie around a line from that to the target's log-odds, and
expectation-maximisation finds both lines without being told which image is which.
"""

import torch
from torch import Tensor

from vestige.membership.signals import Signals

ROUNDS = 10
"""More would let the two lines drift to other structure in a model that leaks little."""
RIDGE = 1e-3
LEAST_VARIANCE = 1e-4


def mixture(signals: Signals) -> Tensor:
    """Returns the log of the ratio of each answer's likelihoods: as a member's, and as a non-member's."""
    answers = _standardised(signals.answers.log_odds)
    sides = (False, True) if signals.trained_on.any(0).all() else (False,)
    difficulty = [_standardised(signals.mean_of(signals.references, trained)) for trained in sides]
    features = torch.stack([torch.ones_like(answers), *difficulty], 1)
    # At first, the members are the images of which the target is surer than their difficulty explains.
    belief = (_residuals(answers, features, torch.ones_like(answers)) > 0).double()
    for _ in range(ROUNDS):
        ratio = _log_likelihood(answers, features, belief) - _log_likelihood(answers, features, 1 - belief)
        belief = (ratio + belief.mean().logit(0.01)).sigmoid()
    return ratio


def _standardised(values: Tensor) -> Tensor:
    values = values.double()
    return (values - values.mean()) / values.std().clamp_min(1e-12)


def _residuals(answers: Tensor, features: Tensor, weights: Tensor) -> Tensor:
    weighted = features.T * weights
    line = torch.linalg.solve(weighted @ features + RIDGE * torch.eye(features.shape[1]), weighted @ answers)
    return answers - features @ line


def _log_likelihood(answers: Tensor, features: Tensor, weights: Tensor) -> Tensor:
    squares = _residuals(answers, features, weights).square()
    variance = (weights @ squares / weights.sum().clamp_min(1e-12)).clamp_min(LEAST_VARIANCE)
    return -(squares / variance + variance.log()) / 2
