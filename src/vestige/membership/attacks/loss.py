"""Yeom et al., 2018: a model has a lower loss on what it learnt."""

from torch import Tensor

from vestige.membership.signals import Signals


def loss(signals: Signals) -> Tensor:
    """The log-odds fall as the loss rises, and still differ where the loss has rounded to 0."""
    return signals.answers.log_odds
