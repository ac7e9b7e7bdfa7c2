"""Exposure: how far a search with a query puts a class's photos ahead of a crowd of strangers."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from scipy import special, stats
from torch import Tensor

from vestige.metrics.luck import Luck
from vestige.thresholds import CONFIDENCE, EXPOSURE_LIMIT

HIGHEST_LEAD = 6.0
"""It stands for an interval without an end, at an exposure of a billion."""


def exposure_of(lead: float) -> float:
    """Returns N, where a normal score of `lead` is ahead of all but 1 in N."""
    return float(1 / special.ndtr(-min(lead, HIGHEST_LEAD)))


def lead_of(exposure: float) -> float:
    return float(-special.ndtri(1 / max(exposure, 1 + 1e-9)))


@dataclass(frozen=True)
class Lead:
    """A class's mean normal score in the crowd, and its interval."""

    mean: float
    low: float
    high: float
    luck: float = 1.0
    """The share of unrelated queries that match a class as well."""

    @property
    def exposure(self) -> float:
        return exposure_of(self.mean)

    @property
    def exposure_interval(self) -> tuple[float, float]:
        return exposure_of(self.low), exposure_of(self.high)


def measure_lead(queries: Tensor, photos: Tensor, strangers: Tensor, luck: Luck) -> Lead:
    """Searches the crowd for one class. Features have a row each.

    The first query is the attack's own. The others come from resampling what the attack had, and show how far
    another seed would move it. The photos and the crowd widen both ends of the interval. The seed widens only the
    upper end, since a query that was found shows a leak whatever another seed would find.
    """
    crowd = (queries @ strangers.T).sort(1).values
    scores = (queries @ photos.T).contiguous()
    # A tie counts half, so a query that says nothing has a lead of 0.
    behind = (torch.searchsorted(crowd, scores) + torch.searchsorted(crowd, scores, right=True)) / 2
    leads = torch.special.ndtri((behind.double() + 0.5) / (len(strangers) + 1))
    mean = float(leads[0].mean())
    if len(photos) < 2:
        return Lead(mean, -HIGHEST_LEAD, HIGHEST_LEAD)
    of_photos = special.stdtrit(len(photos) - 1, CONFIDENCE) ** 2 * float(leads[0].var()) / len(photos)
    of_crowd = special.ndtri(CONFIDENCE) ** 2 * _variance_at_limit() / len(strangers)
    of_seed = special.ndtri(CONFIDENCE) ** 2 * float(leads[1:].mean(1).var()) if len(queries) > 2 else 0.0
    low = mean - math.sqrt(of_photos + of_crowd)
    high = mean + math.sqrt(of_photos + of_crowd + of_seed)
    return Lead(mean, low, high, luck.chance(queries[0], photos.mean(0)))


@cache
def _variance_at_limit() -> float:
    """Returns the variance of a crowd's quantile at the limit, times the size of the crowd."""
    share = 1 / EXPOSURE_LIMIT
    return float(share * (1 - share) / stats.norm.pdf(lead_of(EXPOSURE_LIMIT)) ** 2)
