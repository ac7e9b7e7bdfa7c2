"""From labels alone: a model is right on views of what it learnt, even where other models are wrong."""

from torch import Tensor

from vestige.membership.signals import Dossier

SMOOTHING = 0.05


def label_only(dossier: Dossier) -> Tensor:
    expected = dossier.mean_of(dossier.references.sigmoid(), trained=False)
    return dossier.share_right() / (expected + SMOOTHING)
