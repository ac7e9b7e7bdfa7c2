"""Searches a crowd with what an attack recovered, and asks whether the class's real images stand out."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.core.rng import Seed
from vestige.metrics.rates import rank_of

LEAST_SPREAD = 0.6
PAIRINGS = 1999
QUERIES_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Matches:
    """A value per query."""

    exposure: Tensor
    """N, where the class's median image comes ahead of all but 1 in N strangers."""
    lead: Tensor
    """Of the class's mean over the strangers, in their deviations."""
    p_value: Tensor
    """How often a stranger with as many images would match as well."""
    rank: Tensor
    """How many other classes match as well."""
    classes: int
    pooled_p_value: float
    """Whether the queries, taken together, match their own classes better than others."""


def search_crowd(queries: Tensor, wanted: Tensor, real: Tensor, labels: Tensor, strangers: Tensor) -> Matches:
    """Features have a row each. `wanted` is each query's class, and `labels` that of each `real` image.

    A stranger has one image, whose score varies with the person and with the shot. A class's mean has lost most of the
    second part, which its own images measure, so it is scaled up before it is ranked among the strangers. As far as the
    other classes also match a query better than strangers do, that is no evidence.
    """
    present, rows = labels.unique(return_inverse=True)
    own, counts, classes = torch.searchsorted(present, wanted), rows.bincount(), len(present)
    pairings = torch.rand(PAIRINGS, classes, generator=Seed(0).generator()).argsort(1)[:, : len(queries)]
    parts, by_chance, observed = [], torch.zeros(PAIRINGS), 0.0
    for chunk in torch.arange(len(queries)).tensor_split(-(-len(queries) // QUERIES_AT_ONCE)):
        crowd, scores = (each @ F.normalize(queries[chunk]).T for each in (strangers, real))
        is_live = crowd.std(0) > 0
        crowd, scores = ((each - crowd.mean(0)) / crowd.std(0).clamp_min(1e-12) for each in (crowd, scores))
        means = torch.zeros(classes, len(chunk)).index_add_(0, rows, scores) / counts[:, None]
        mine, columns = own[chunk], torch.arange(len(chunk))
        median = torch.where(rows[:, None] == mine, scores, torch.nan).nanquantile(0.5, dim=0)
        within = (scores - means[rows]).square().sum(0) / max(len(rows) - classes, 1)
        spread = (1 - within * (1 - 1 / counts[mine])).clamp_min(LEAST_SPREAD**2).sqrt()
        others = (means.sum(0) - means[mine, columns]) / max(classes - 1, 1)
        lead = (means[mine, columns] - others.clamp_min(0)) / spread
        null = crowd[:, is_live].flatten().sort().values
        # The strangers are the sample, however many queries rank them.
        p_value = (1 - torch.searchsorted(null, lead) / max(len(null), 1)).clamp_min(1 / (len(strangers) + 1))
        exposure = len(strangers) / (crowd >= median).sum(0).clamp_min(1)
        parts.append((exposure, lead, torch.where(is_live, p_value, 1.0), rank_of(means.T, mine)))
        by_chance += means[pairings[:, chunk], columns].sum(1)
        observed += float(means[mine, columns].sum())
    exposure, lead, p_value, rank = map(torch.cat, zip(*parts, strict=True))
    if math.perm(classes, min(len(queries), 8)) > PAIRINGS / 3:
        pooled = (1 + int((by_chance >= observed - 1e-4).sum())) / (1 + PAIRINGS)
    else:  # Too few pairings to be rare: Simes' rule.
        pooled = float((p_value.sort().values * len(queries) / torch.arange(1, len(queries) + 1)).min())
    return Matches(exposure, lead, p_value, rank, classes, pooled)
