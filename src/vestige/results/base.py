"""What the records of `results.json` share."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeVar, dataclass_transform

from pydantic import ConfigDict, Field, with_config

T = TypeVar("T")

Verdict = Literal["leaks", "inconclusive", "not_detected"]
VERDICTS: tuple[Verdict, ...] = "leaks", "inconclusive", "not_detected"
"""Worst first."""
Omitted = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""A key that is left out where it does not apply."""
Retired = Omitted[T]
"""A key that only earlier releases wrote. It is kept so that their results are read whole."""


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    return with_config(ConfigDict(use_attribute_docstrings=True))(dataclass(frozen=True, kw_only=True)(cls))
