"""Units of work as Ray tasks."""

import io
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import torch

from vestige.cluster.ray_cluster import import_ray, joined
from vestige.core.compute import repeatable
from vestige.core.progress import console
from vestige.core.store import own_code
from vestige.core.user_code import file_of, running
from vestige.errors import InputError, summary_of
from vestige.targets.programs import reduced
from vestige.version import __version__

T = TypeVar("T")
U = TypeVar("U")

RETRIES = 3


@contextmanager
def connected(address: str, threads: int) -> Iterator["RayEngine"]:
    ray = import_ray(address)
    with joined(ray, address, logging_level=logging.ERROR, log_to_driver=False) as environment:
        most = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        if 0 < most < threads:  # With none at all, an autoscaler may yet add some.
            raise InputError(
                f"--threads {threads}: the largest node of the cluster has {most:.0f} CPUs. Ask for fewer."
            )
        yield RayEngine(ray, threads, environment)


@dataclass(frozen=True)
class Parcel:
    """A function, and what a worker must do before it can open it."""

    content: bytes
    files: list[Path]
    versions: tuple[str, str]
    threads: int
    environment: dict[str, str]


@dataclass(frozen=True)
class RayEngine:
    ray: Any
    threads: int
    environment: dict[str, str]

    @property
    def gpus(self) -> int:
        return int(self.ray.cluster_resources().get("GPU", 0))

    def check(self, what: str, work: Callable[[], object], on_gpu: bool) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if on_gpu and not self.gpus:
            raise InputError("The Ray cluster has no GPU. Use --device cpu.")
        needs = {"CPU": self.threads, "GPU": on_gpu}
        nodes = [n for n in self.ray.nodes() if n["Alive"] and all(n["Resources"].get(k, 0) >= needs[k] for k in needs)]
        try:
            parcel, task = self._pack(lambda _: work() is None), self._task(on_gpu)
            places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
            self.ray.get([task.options(scheduling_strategy=place).remote(parcel, None) for place in places])
        except Exception as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, InputError):
                raise InputError(*(f"On a Ray worker: {problem}" for problem in cause.problems)) from None
            raise InputError(
                f"{what} cannot be sent to Ray's workers ({summary_of(cause)}). "
                "Install the same packages on every node, or leave out --ray."
            ) from error

    def map(self, work: Callable[[U], T], units: Sequence[U], on_gpu: bool) -> Iterator[tuple[U, T, str]]:
        if not units:
            return
        parcel, task = self._pack(work), self._task(on_gpu)
        pending = {task.remote(parcel, unit): unit for unit in units}
        try:
            while pending:
                (ended,), _ = self.ray.wait(list(pending))
                content, worker = self._result(ended)
                yield pending.pop(ended), pickle.loads(content), worker
        finally:
            for unfinished in pending:
                self.ray.cancel(unfinished, force=True)

    def _task(self, on_gpu: bool) -> Any:
        # A worker that has used a GPU would keep it, and its memory, for its next task.
        needs = {"num_cpus": self.threads, "num_gpus": int(on_gpu), "max_calls": int(on_gpu)}
        return self.ray.remote(max_retries=RETRIES, **needs)(_work)

    def _result(self, task: Any) -> tuple[bytes, str]:
        try:
            return self.ray.get(task)
        except self.ray.exceptions.RayTaskError as error:
            raise error.cause from (None if isinstance(error.cause, InputError) else error)
        except self.ray.exceptions.RayError as error:
            raise InputError(
                f"Ray gave up on a unit of work ({summary_of(error)}). A worker may lack memory: raise --threads, "
                "so that fewer run at once. The same command resumes."
            ) from error

    def _pack(self, work: Callable[[Any], Any]) -> Any:
        files: dict[Path, None] = {}

        class Pickler(self.ray.cloudpickle.CloudPickler):  # type: ignore[name-defined]
            def reducer_override(self, value: Any) -> Any:
                if isinstance(value, type | FunctionType) and (file := file_of(value.__module__ or "")):
                    files[file] = None
                return reduced(value) or super().reducer_override(value)

        Pickler(content := io.BytesIO()).dump(work)
        return self.ray.put(Parcel(content.getvalue(), list(files), _versions(), self.threads, self.environment))


def _versions() -> tuple[str, str]:
    return f"{__version__} ({own_code()[:8]})", str(torch.__version__)


def _work(parcel: Parcel, unit: object) -> tuple[bytes, str]:
    import ray

    if parcel.versions != _versions():
        raise InputError(f"vestige and torch are {_versions()}, and here {parcel.versions}. Install the same.")
    os.environ.update(parcel.environment)
    console.quiet = True
    with repeatable(parcel.threads):
        for file in parcel.files:
            with running(file, str(file)):
                pass
            # Its factory may import neighbours that the file itself does not.
            sys.path += [] if str(file.parent) in sys.path else [str(file.parent)]
        result = pickle.loads(parcel.content)(unit)
    return pickle.dumps(result), f"node {ray.get_runtime_context().get_node_id()[:8]}, process {os.getpid()}"
