"""Where units of work run: here, or on Ray's workers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

from vestige.results import Worker

T = TypeVar("T")
U = TypeVar("U")

LOCAL = "local"


class Engine(Protocol):
    @property
    def gpus(self) -> int:
        """Of the workers, where they are not this process."""

    def check(self, what: str, work: Callable[[], object], on_gpu: bool) -> None:
        """Raises `InputError` unless the workers can do `work`."""

    def map(self, work: Callable[[U], T], units: Sequence[U], on_gpu: bool) -> Iterator[tuple[U, T, str]]:
        """Each unit as it ends, with its result and the name of its worker."""


class LocalEngine:
    gpus = 0

    def check(self, what: str, work: Callable[[], object], on_gpu: bool) -> None:
        pass

    def map(self, work: Callable[[U], T], units: Sequence[U], on_gpu: bool) -> Iterator[tuple[U, T, str]]:
        return ((unit, work(unit), LOCAL) for unit in units)


HERE = LocalEngine()


@contextmanager
def engine_for(ray: str | None, threads: int | None) -> Iterator[Engine]:
    if ray is None:
        yield HERE
        return
    from vestige.cluster.ray_engine import connected

    with connected(ray, threads or 1) as engine:
        yield engine


def described(workers: Iterable[str]) -> list[Worker]:
    """From the worker of each unit."""
    return [Worker(name=name, units=units) for name, units in sorted(Counter(workers).items())]
