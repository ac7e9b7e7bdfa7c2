"""torch's global switches, which vestige sets for a whole command and any of the user's code can flip."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch


class Switch(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], None]
    wanted: Any
    default: Any = None
    """torch's own value of an old switch, which it refuses to read while a new one disagrees."""


def _attribute(owner: object, name: str, wanted: Any, default: Any = None) -> Switch:
    return Switch(partial(getattr, owner, name), partial(setattr, owner, name), wanted, default)


_backends: Any = torch.backends
_OPERATIONS = (
    _backends.cuda.matmul,
    _backends.cudnn.conv,
    _backends.cudnn.rnn,
    _backends.mkldnn.matmul,
    _backends.mkldnn.conv,
    _backends.mkldnn.rnn,
)
SWITCHES = (
    # The old switches come first, because writing one also writes the new ones that it stands for.
    Switch(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest", "highest"),
    _attribute(_backends.cudnn, "allow_tf32", False, True),
    _attribute(_backends, "fp32_precision", "none"),
    _attribute(_backends.cudnn, "fp32_precision", "none"),
    *(_attribute(operation, "fp32_precision", "ieee") for operation in _OPERATIONS),
    _attribute(_backends.cudnn, "deterministic", True),
    _attribute(_backends.cudnn, "benchmark", False),
    Switch(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
)

_threads: ContextVar[int | None] = ContextVar("the thread count, while the switches are held", default=None)


@contextmanager
def holding(threads: int) -> Iterator[None]:
    """Holds every switch at its wanted value, and then gives the caller's values back."""
    callers_values = [_value_of(switch) for switch in SWITCHES]
    callers_threads = torch.get_num_threads()
    token = _threads.set(threads)
    try:
        reset()
        yield
    finally:
        _threads.reset(token)
        torch.set_num_threads(callers_threads)
        for switch, value in zip(SWITCHES, callers_values, strict=True):
            switch.write(value)


def reset() -> None:
    """Sets the switches again if they are held, and otherwise does nothing."""
    threads = _threads.get()
    if threads is None:
        return
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    for switch in SWITCHES:
        switch.write(switch.wanted)


@contextmanager
def guarded() -> Iterator[None]:
    """Runs the user's code, so that neither a switch that it flips nor its gradient mode outlasts it."""
    reset()
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        reset()


def _value_of(switch: Switch) -> Any:
    try:
        return switch.read()
    except RuntimeError:
        return switch.default
