"""All that a membership attack is given. It never learns which images are members."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vestige.membership.settings import MembershipSettings


@dataclass(frozen=True, eq=False)
class Dossier:
    """A value per image, and for the references a row each."""

    log_odds: Callable[[], Tensor]
    """The target's, of the image's labels."""
    confidence: Callable[[], Tensor]
    """The same, of the labels that it gives."""
    share_right: Callable[[], Tensor]
    references: Tensor
    """Their log-odds."""
    trained_on: Tensor
    chosen: MembershipSettings

    def mean_of(self, values: Tensor, trained: bool) -> Tensor:
        """Over the references that did, or did not, learn each image."""
        return torch.where(self.trained_on == trained, values, torch.nan).nanmean(0)
