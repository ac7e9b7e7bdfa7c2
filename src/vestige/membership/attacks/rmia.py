"""RMIA, offline: Zarifzadeh et al., "Low-Cost High-Power Membership Inference Attacks", arXiv 2312.03262."""

import torch.nn.functional as F
from torch import Tensor

from vestige.membership.signals import Signals


def rmia(signals: Signals) -> Tensor:
    """Returns the log of Pr(x | target) / Pr(x).

    The paper's score is the share of a population whose ratio this beats. That rises with the ratio, so both have the
    same ROC, and the ratio has no ties at the top.
    """
    a = signals.settings.a
    out = signals.mean_of(signals.references.double().sigmoid(), trained=False)
    usual = ((1 + a) * out + 1 - a) / 2
    return F.logsigmoid(signals.answers.log_odds.double()) - usual.clamp_min(1e-300).log()
