"""What a piece of work cost, counted alike whether it ran now or was read from the store."""

import time
from typing import NamedTuple


class Cost(NamedTuple):
    queries: int
    seconds: float


class Ledger:
    def __init__(self) -> None:
        self.queries = 0
        self._replayed_seconds = 0.0
        self.spared: dict[object, float] = {}
        """By artefact, the seconds that were saved because an earlier run had stored it."""

    def now(self) -> Cost:
        return Cost(self.queries, time.perf_counter() + self._replayed_seconds)

    def since(self, start: Cost) -> Cost:
        now = self.now()
        return Cost(now.queries - start.queries, now.seconds - start.seconds)

    def replay(self, cost: Cost) -> None:
        self.queries += cost.queries
        self._replayed_seconds += cost.seconds
