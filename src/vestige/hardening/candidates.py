"""Describes one way to mend a model."""

from dataclasses import dataclass, field
from typing import Any

from vestige.settings import Access, Changes

SERVING = "outputs"
EARLY_STOPPING = "early-stopping"


@dataclass(frozen=True, kw_only=True)
class Training:
    """How the model is trained again."""

    defence: str | None
    settings: Changes = field(default_factory=dict)
    epochs: float
    rate: float
    starts_afresh: bool
    """Whether it starts from public or random weights, in place of those that learnt the private data."""


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """New weights, a way to serve the model, or both."""

    name: str
    access: Access | None
    """What an outsider gets. None stands for all that the model offers."""
    max_queries: int | None
    outputs: Changes = field(default_factory=dict)
    """The settings of `outputs`."""
    training: Training | None = None

    @property
    def is_black_box(self) -> bool:
        return self.access in ("scores", "labels")

    @property
    def defence(self) -> str:
        return SERVING if self.training is None else self.training.defence or EARLY_STOPPING

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"access": self.access, **self.outputs} if self.is_black_box else {}
        if self.training is not None:
            settings |= {**self.training.settings, "epochs": self.training.epochs}
        return settings
