"""LiRA: Carlini et al., "Membership Inference Attacks From First Principles", arXiv 2112.03570.

With few references, all images share one variance.
"""

import torch
from scipy import stats
from torch import Tensor

from vestige.membership.signals import Signals


def lira_offline(signals: Signals) -> Tensor:
    """Returns how much surer the target is than the models that never saw the image."""
    return _on_their_scale(signals) - signals.mean_of(signals.references, trained=False)


def lira_online(signals: Signals) -> Tensor:
    """Returns the log of the ratio of two Gaussians: of the models that learnt the image, and of the others."""
    seen = _on_their_scale(signals)
    terms = []
    for trained in (True, False):
        mean = signals.mean_of(signals.references, trained)
        variance = signals.mean_of((signals.references - mean).square(), trained).mean()
        terms.append((seen - mean).square() / (variance if variance > 0 else 1))
    return (terms[1] - terms[0]) / 2


def _on_their_scale(signals: Signals) -> Tensor:
    """Small references are less sure than the target, so each log-odds becomes theirs of the same rank."""
    if signals.settings.references:
        return signals.answers.log_odds
    theirs = signals.references.flatten().sort().values
    ranks = stats.rankdata(signals.answers.log_odds.numpy()) - 0.5
    return theirs[torch.from_numpy(ranks * len(theirs) / len(ranks)).long()]
