"""What a threat is: one question that an audit asks of a model. `catalogue.py` names the threats."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from vestige.core.compute import Compute
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.errors import InputError
from vestige.forecast.estimate import Part
from vestige.forecast.pace import Pace
from vestige.inputs.access import Deployment
from vestige.inputs.loading import Inputs
from vestige.options import AuditArguments, Options
from vestige.results import Results
from vestige.results.base import Verdict

Plan = TypeVar("Plan")


class Untestable(InputError):
    """The inputs do not allow a threat to be tested. The audit goes on with the other threats."""


@dataclass(frozen=True)
class Audit:
    """What every threat is given: the user's options, and the loaded and checked model and data."""

    options: AuditArguments
    inputs: Inputs
    target: Deployment
    store: Store
    compute: Compute
    skips_nothing: bool = False
    """Whether every attack runs for every class, as a table of figures needs."""


@dataclass(frozen=True)
class Section:
    """A threat's part of the report."""

    template: Path
    """A Jinja file. It sees the keys of `results.json`, and those of `context`."""
    context: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What one threat found."""

    verdict: Verdict
    finding: str
    """The verdict as a sentence."""
    preface: str = ""
    """What a reader must know before any threat's finding."""
    shown: str = ""
    """Where nothing leaks: how large a leak could still have been missed."""
    harm: str = ""
    """What an outsider could do with what was found, for a reader who knows no statistics."""
    next_step: str = ""
    glance: Section | None = None
    """Its best evidence, for the report's first screen."""
    section: Section | None = None
    results: Mapping[str, Any] = field(default_factory=dict)
    """Its own keys of `results.json`."""
    run_facts: Mapping[str, Any] = field(default_factory=dict)
    """Its own keys of `run` there."""
    cautions: Mapping[str, str] = field(default_factory=dict)
    queries: int = 0
    """The images that its attacks showed the model."""
    pictures: Mapping[str, ImageSet] = field(default_factory=dict)
    """The reconstructions to save, by attack."""
    image_scores: Mapping[str, Mapping[int, float]] = field(default_factory=dict)
    """Figures of single private images, by name and then by the image's row in its source."""
    table: bytes | None = None
    """The content of `membership.csv`."""


@dataclass(frozen=True)
class Measure:
    """A figure that `[gate]` can limit."""

    value: float
    high: float
    """The upper end of its interval."""
    excuses: float | None = None
    """In a baseline: the highest later value that still counts as the same leak."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    """One thing with a verdict, as the gate sees it: a class, or a whole threat."""

    name: str
    verdict: Verdict
    measures: Mapping[str, Measure] = field(default_factory=dict)
    """By the key of `[gate]` that limits each. It is empty unless the audit could measure the subject."""
    is_bounded: bool = False
    """Whether those intervals are all that keeps it from a pass, so that a wider limit of the user's may accept it."""
    has_other_evidence: bool = False
    """Whether something that no measure covers also points to a leak."""
    footing: object = None
    """The access and the attacks. A baseline excuses only what it measured on the same."""


class Threat(ABC, Generic[Plan]):
    """A question about a model. It plans its work from the inputs, runs that plan, and returns its findings."""

    title: ClassVar[str]
    needs_public_images: ClassVar[bool] = False
    judges_each_class: ClassVar[bool] = False
    """Whether its subjects are the classes, which the user may waive."""

    @property
    def settings(self) -> Mapping[str, type]:
        """The classes of settings that `--set` may change, by their owner's name."""
        return {}

    def check(self, options: Options, is_tested: bool) -> None:
        """Raises `InputError` for options that cannot work, before anything is loaded."""

    @abstractmethod
    def plan(self, audit: Audit) -> Plan:
        """Decides what to run, with no long work. Raises `Untestable` if the inputs do not allow the threat."""

    def estimate(self, plan: Plan, pace: Pace) -> Iterable[Part]:
        """Returns the parts of the plan, each with its time on this machine."""
        return ()

    @abstractmethod
    def run(self, plan: Plan, earlier: Mapping[str, Findings]) -> Findings:
        """Runs the plan. `earlier` holds the findings of the threats that have run, by name."""

    def subjects(self, results: Results) -> list[Subject] | None:
        """Returns what the gate decides on, also for an earlier run. By default, that is the threat's one verdict."""
        return None
