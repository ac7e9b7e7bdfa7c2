"""From labels alone: a model is right on views of what it learnt, even where other models are wrong."""

from torch import Tensor

from vestige.membership.signals import Signals

SMOOTHING = 0.05


def label_only(signals: Signals) -> Tensor:
    expected = signals.mean_of(signals.references.sigmoid(), trained=False)
    return signals.answers.share_right / (expected + SMOOTHING)
