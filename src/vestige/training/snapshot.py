"""A record of all that a network holds, by which any change to it is found and undone."""

import logging
import types
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

CONTAINERS = dict, list, set, deque
NOT_STATE = type, types.ModuleType, types.FunctionType, types.MethodType, logging.Logger
REGISTERED = "_parameters", "_buffers", "_modules"
"""The dictionaries of a module whose entries go into its `state_dict`."""


class Snapshot:
    """The weights, buffers and attributes of a network, however deeply they are nested."""

    def __init__(self, network: object) -> None:
        self._containers: list[tuple[str, Any, list[Any]]] = []
        self._arrays: list[tuple[str, Any, Any]] = []
        self._changed: list[str] = []
        self._seen: set[int] = set()
        self._record(network, "")

    def restore_attributes(self) -> None:
        """Undoes each assignment, and each change to a list or dictionary. This is quick, since it reads no tensor."""
        for path, container, saved in self._containers:
            now = _contents_of(container)
            if list(map(id, now)) == list(map(id, saved)):
                continue
            container.clear()
            if isinstance(container, dict):
                count = len(saved) // 2
                container.update(dict(zip(saved[:count], saved[count:], strict=True)))
            elif isinstance(container, set):
                container.update(saved)
            else:
                container.extend(saved)
            if path.endswith(REGISTERED):
                entries = zip(now[: len(now) // 2], now[len(now) // 2 :], strict=True)
                self._changed += [f"{path}.{key}" for key, value in entries if container.get(key) is not value]

    def restore(self) -> list[str]:
        """Undoes every change, and returns the names of the weights, buffers and other arrays that had changed."""
        self.restore_attributes()
        for path, array, saved in self._arrays:
            if _is_same(array, saved):
                continue
            self._changed.append(path)
            if isinstance(array, Tensor):
                array.data = saved.clone()
            else:
                array[...] = saved
        return list(dict.fromkeys(map(_public_name, self._changed)))

    def _record(self, value: Any, path: str) -> None:
        if id(value) in self._seen or isinstance(value, NOT_STATE):
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor) and not value.is_meta and not torch.nn.parameter.is_lazy(value):
            self._arrays.append((path, value, value.detach().clone()))
        elif isinstance(value, np.ndarray):
            self._arrays.append((path, value, value.copy()))
        elif isinstance(value, CONTAINERS):
            self._containers.append((path, value, _contents_of(value)))
        if isinstance(value, (*CONTAINERS, tuple)):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                self._record(each, f"{path}.{key}")
        elif isinstance(getattr(value, "__dict__", None), dict):
            self._record(vars(value), path)


@contextmanager
def left_unchanged(network: object) -> Iterator[None]:
    """Lets a network see private images, and then removes whatever it has kept of them."""
    snapshot = Snapshot(network)
    try:
        yield
    finally:
        snapshot.restore()


def _contents_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _is_same(array: Any, saved: Any) -> bool:
    """Compares bytes, because NaN does not equal itself."""
    if isinstance(array, np.ndarray):
        return array.tobytes() == saved.tobytes()
    if array.layout != torch.strided:
        return _is_same(array.to_dense(), saved.to_dense())
    if torch.equal(array, saved):
        return True
    now, then = (each.detach().contiguous().view(-1).view(torch.uint8) for each in (array, saved))
    return array.shape == saved.shape and torch.equal(now, then)


def _public_name(path: str) -> str:
    return ".".join(part for part in path.split(".") if part and part not in REGISTERED)
