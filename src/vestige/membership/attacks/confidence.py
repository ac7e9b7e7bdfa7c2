"""A model is surer of what it learnt. This needs no true label."""

from torch import Tensor

from vestige.membership.signals import Signals


def confidence(signals: Signals) -> Tensor:
    return signals.answers.confidence
