"""LiRA: Carlini et al., "Membership Inference Attacks From First Principles", arXiv 2112.03570.

With few references, all images share one variance.
"""

import torch
from scipy import stats
from torch import Tensor

from vestige.membership.signals import Dossier


def lira_offline(dossier: Dossier) -> Tensor:
    """How much surer the target is than the models that never saw the image."""
    return _on_their_scale(dossier) - dossier.mean_of(dossier.references, trained=False)


def lira_online(dossier: Dossier) -> Tensor:
    """The log of the ratio of two Gaussians: of the models that learnt the image, and of those that did not."""
    seen, terms = _on_their_scale(dossier), []
    for trained in (True, False):
        mean = dossier.mean_of(dossier.references, trained)
        variance = dossier.mean_of((dossier.references - mean).square(), trained).mean()
        terms.append((seen - mean).square() / (variance if variance > 0 else 1))
    return (terms[1] - terms[0]) / 2


def _on_their_scale(dossier: Dossier) -> Tensor:
    """Small references are less sure than the target, so each log-odds becomes theirs of the same rank."""
    if dossier.chosen.references:
        return dossier.log_odds()
    theirs, ranks = dossier.references.flatten().sort().values, stats.rankdata(dossier.log_odds().numpy()) - 0.5
    return theirs[torch.from_numpy(ranks * len(theirs) / len(ranks)).long()]
