"""All that a membership attack is given. It never learns which images are members."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from vestige.membership.settings import MembershipSettings


class Answers(NamedTuple):
    """What the target says, with a value for each image."""

    log_odds: Tensor
    """Of the image's labels."""
    confidence: Tensor
    """The same, of the labels that it gives."""
    is_right: Tensor
    """1 where it gives the image its labels."""
    share_right: Tensor
    """The same, over the image and its shifted and zoomed views."""


@dataclass(frozen=True, eq=False)
class Signals:
    """The target's answers, beside those of the reference models."""

    answers: Answers
    references: Tensor
    """Their log-odds, with a row for each."""
    trained_on: Tensor
    settings: MembershipSettings

    def mean_of(self, values: Tensor, trained: bool) -> Tensor:
        """Returns the mean over the references that did, or did not, learn each image."""
        return torch.where(self.trained_on == trained, values, torch.nan).nanmean(0)

    @property
    def expected(self) -> Tensor:
        """The log-odds of the references that never saw the image."""
        return self.mean_of(self.references, trained=False)
