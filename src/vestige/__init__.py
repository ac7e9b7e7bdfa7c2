"""Shows what an image model gives away about its training data, and helps to mend it."""

import importlib
from typing import TYPE_CHECKING, Any

from vestige.errors import InputError
from vestige.version import __version__

if TYPE_CHECKING:
    from vestige.commands.audit import audit
    from vestige.commands.compare import compare
    from vestige.commands.defend import defend
    from vestige.commands.invert import invert
    from vestige.commands.prior import PriorResult, train_prior
    from vestige.commands.served import load_served
    from vestige.commands.train import TrainResult, train
    from vestige.defences.own_loop import Defended
    from vestige.forecast.estimate import Forecast
    from vestige.hardening.command import harden
    from vestige.hardening.result import HardenResult
    from vestige.inversion.pictures import Inversion
    from vestige.recipes.benching import BenchResult, bench
    from vestige.report.comparison import Comparison
    from vestige.runs.result import AuditResult, GateFailed

__all__ = [
    "AuditResult",
    "BenchResult",
    "Comparison",
    "Defended",
    "Forecast",
    "GateFailed",
    "HardenResult",
    "InputError",
    "Inversion",
    "PriorResult",
    "TrainResult",
    "__version__",
    "audit",
    "bench",
    "compare",
    "defend",
    "harden",
    "invert",
    "load_served",
    "train",
    "train_prior",
]

_HOMES = {
    "commands.audit": ["audit"],
    "commands.compare": ["compare"],
    "commands.defend": ["defend"],
    "commands.invert": ["invert"],
    "inversion.pictures": ["Inversion"],
    "commands.prior": ["PriorResult", "train_prior"],
    "commands.served": ["load_served"],
    "commands.train": ["TrainResult", "train"],
    "hardening.result": ["HardenResult"],
    "hardening.command": ["harden"],
    "recipes.benching": ["BenchResult", "bench"],
    "report.comparison": ["Comparison"],
    "runs.result": ["AuditResult", "GateFailed"],
    "defences.own_loop": ["Defended"],
    "forecast.estimate": ["Forecast"],
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `vestige --help` should not wait for.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"vestige.{home}"), name)
    raise AttributeError(f"module 'vestige' has no attribute {name!r}")
