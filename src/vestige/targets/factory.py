"""A model from the user's own `file.py:factory`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from vestige.core.user_code import running
from vestige.errors import InputError


def call_factory(file: Path, factory: str) -> Callable[..., Any]:
    with running(file, f"{file}:{factory}") as module:
        if not callable(make := getattr(module, factory, None)):
            raise InputError(f"{file} has no function or class {factory!r}. Name one that takes no arguments.")
        model = make if isinstance(make, nn.Module) else make()
    if not callable(model):
        raise InputError(f"{file}:{factory} returned {type(model).__name__}. It must return the model.")
    return model
