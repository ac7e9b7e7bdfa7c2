"""What `harden` returns, and writes as `harden.json` and `report.html`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vestige.commands.served import RECORD
from vestige.core import files
from vestige.hardening.audits import ORIGINAL
from vestige.report.changes import Change
from vestige.report.comparison import comparison_of, render_comparison
from vestige.results import as_json, read_results
from vestige.results.base import record
from vestige.runs.result import AuditResult, GateFailed
from vestige.version import __version__

FORMAT = 1


@record
class Tried:
    """One candidate, with the figures of its last audit."""

    name: str
    defence: str
    settings: dict[str, Any]
    accuracy: float
    change: Change | None
    """It is null if the candidate was not worth an audit."""
    objection: str | None
    """Why it is not recommended, whatever the others show."""
    passes: bool
    """Whether it was confirmed to pass the gate."""
    runs: list[str]
    """Its folders under `runs`: the quick audit, and then any confirmation."""

    @property
    def outcome(self) -> str:
        return self.objection or ("It passes the gate." if self.passes else "It leaks less, and fails the gate.")


@dataclass(frozen=True, kw_only=True)
class HardenResult:
    """What was found and tried, and the model that is recommended."""

    folder: Path
    finding: str
    passes: bool
    """Whether the recommendation, or with none the original, passes the release gate."""
    next_step: str
    next_command: str | None = None
    """The command of that step, if it has one. It names the user's files, so the record leaves it out."""
    accuracy: float
    """The original's, on the test images."""
    tried: list[Tried]
    recommended: Tried | None = None
    max_queries: int | None = None
    """The queries that a recommendation to serve was attacked with."""
    weights: Path | None = None
    """The file of a recommendation that was trained."""
    code: str | None = None
    """The line that loads the recommendation."""

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def text(self) -> str:
        """The result as the command line prints it."""
        lines = ["", *(f"{each.name}: {each.outcome}" for each in self.tried), "", self.finding]
        lines.append(f"Next: {self.next_step}")
        lines += [str(each) for each in (self.next_command, self.code, self.weights) if each is not None]
        return "\n".join([*lines, f"Report: {self.report}"])


class HardenFailed(GateFailed):
    """The model that `harden` ends with does not pass the gate. `result` is its audit."""

    def __init__(self, result: AuditResult, hardened: HardenResult) -> None:
        super().__init__(result)
        self.args = result, hardened
        self.hardened = hardened


def publish(result: HardenResult) -> None:
    """Writes the report, and then the record, which marks the folder as finished."""
    names = [ORIGINAL, *(each.runs[-1] for each in result.tried if each.runs)]
    folders = [result.folder / "runs" / name for name in names]
    audits = [read_results(folder) for folder in folders]
    comparison = comparison_of(names, folders, audits, result.report, result.folder / RECORD)
    weights = result.weights and result.weights.relative_to(result.folder).as_posix()
    harm = " ".join(each.harm for each in audits[0].threats.values() if each.verdict == "leaks")
    page = render_comparison(comparison, "hardening.html.jinja", result=result, weights=weights, harm=harm)
    files.write(result.report, page.encode(errors="backslashreplace"), "shareable")
    content = asdict(result) | {"weights": weights}
    del content["folder"], content["next_command"]
    files.write(result.folder / RECORD, as_json({"format": FORMAT, "vestige": __version__, **content}), "shareable")
