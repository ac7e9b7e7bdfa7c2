"""What `vestige.audit` returns."""

import html
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from vestige.results import Results, as_json
from vestige.results.base import Verdict


@dataclass(frozen=True, repr=False)
class AuditResult:
    """A finished audit. In a notebook, it shows its report."""

    folder: Path
    """The run folder. Without `out`, it is temporary and lasts as long as this result."""
    record: Results
    _keeps: object = None

    @cached_property
    def results(self) -> dict[str, Any]:
        """The content of `results.json`."""
        return dict(json.loads(as_json(self.record)))

    @property
    def finding(self) -> str:
        """What was found, in a sentence for each threat."""
        return self.record.finding

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """Each class's verdict, by its name."""
        return {described.name: cast(Verdict, described.verdict) for described in self.record.classes}

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def __repr__(self) -> str:
        return f"<AuditResult: {self.finding}>"

    def _repr_html_(self) -> str:
        page = html.escape(self.report.read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:44rem;border:0"></iframe>'


class GateFailed(Exception):
    """The audit was completed, and the model did not pass the gate."""

    def __init__(self, result: AuditResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        gate = self.result.record.gate
        return " ".join([self.result.finding, *(gate.failures if gate else ()), f"Report: {self.result.report}"])
