"""How often a query that knows nothing about a class matches it well. Strangers' photos serve as such queries."""

import torch
from torch import Tensor

MOST_QUERIES = 1000


class Luck:
    """The matches between unrelated queries and the classes. It depends on the data, and never on a model."""

    def __init__(self, strangers: Tensor, centres: Tensor) -> None:
        """Features have a row each. `centres` has the mean of each class's photos."""
        # A query must not be in the crowd that it is measured against.
        self._queries = strangers[0::2][:MOST_QUERIES]
        self._crowd = strangers[1::2]
        self._unrelated = self._in_deviations(self._queries)
        matches = self._unrelated @ (centres - self._crowd.mean(0)).T
        self._matches = (matches / _spread(matches)).flatten().sort().values

    def chance(self, query: Tensor, centre: Tensor) -> float:
        """Returns the share of unrelated queries that match a class as well as this one matches its own.

        Any query matches an unusual class more or less than a usual one, so each match counts in its class's spread.
        """
        offset = centre - self._crowd.mean(0)
        match = self._in_deviations(query[None]) @ offset / _spread(self._unrelated @ offset)
        reached = len(self._matches) - int(torch.searchsorted(self._matches, match))
        return (1 + reached) / (1 + len(self._matches))

    def _in_deviations(self, queries: Tensor) -> Tensor:
        """Scales each query so that its scores of the crowd have a deviation of 1."""
        return queries / (queries @ self._crowd.T).std(1, correction=0, keepdim=True).clamp_min(1e-12)


def _spread(matches: Tensor) -> Tensor:
    return matches.square().mean(0).sqrt().clamp_min(1e-12)
