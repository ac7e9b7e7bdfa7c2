"""A model is surer of what it learnt. This needs no true label."""

from torch import Tensor

from vestige.membership.signals import Dossier


def confidence(dossier: Dossier) -> Tensor:
    return dossier.confidence()
