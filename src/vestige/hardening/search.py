"""Tries candidates one at a time, and confirms those that are worth it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from vestige.core.progress import console
from vestige.hardening.audits import options_of_candidate, run_audit
from vestige.hardening.candidates import Candidate
from vestige.hardening.delivery import Delivery
from vestige.hardening.original import Original
from vestige.hardening.screening import accuracy_of, loss_auc_of
from vestige.options import GateSettings
from vestige.report.changes import Change, change_between
from vestige.report.next_step import has_leak
from vestige.results import Results
from vestige.runs.result import AuditResult
from vestige.serving.module import Served

AUC_MARGIN = 0.03
"""A loss AUC this near the limit cannot pass, since the gate goes by the upper bound of stronger attacks."""


def passes_gate(results: Results) -> bool:
    return results.gate is not None and results.gate.passed


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A candidate, with all that was measured of it."""

    candidate: Candidate
    accuracy: float
    is_too_costly: bool
    loss_auc: float | None = None
    """It is given only where it already shows a membership leak, so that no audit was needed."""
    quick: AuditResult | None = None
    confirmation: AuditResult | None = None
    change: Change | None = None
    """From the original to its last audit."""
    hides_gradients: bool = False

    @property
    def deciding_audit(self) -> AuditResult | None:
        """The confirmation, unless that passes a model in which the quick audit proved a leak."""
        is_overruled = self.quick is not None and has_leak(self.quick.record)
        if self.confirmation is None or (is_overruled and passes_gate(self.confirmation.record)):
            return self.quick
        return self.confirmation

    @property
    def passes(self) -> bool:
        audit = self.confirmation
        return audit is not None and audit is self.deciding_audit and passes_gate(audit.record)

    @property
    def helps(self) -> bool:
        is_better = self.change is not None and self.change.verdict == "better"
        return not self.hides_gradients and (self.passes or is_better)


@dataclass
class Search:
    """The state of one `harden`. An error in any step ends the command, and is never taken for a result."""

    original: Original
    delivery: Delivery
    work: Path
    before: AuditResult
    accuracy: float
    """The original's, on the test images."""
    attempts: dict[str, Attempt] = field(default_factory=dict)

    @property
    def has_passed(self) -> bool:
        return any(each.passes for each in self.attempts.values())

    def is_too_costly(self, accuracy: float) -> bool:
        return 100 * (self.accuracy - accuracy) > self.original.options.give_up + 1e-6

    def attempt(self, candidate: Candidate, screens_membership: bool = False) -> Attempt:
        """Takes a candidate as far as it deserves: its accuracy, a quick audit, and then the confirmation."""
        options = self.original.options
        served = self.delivery.save_and_load(candidate)
        accuracy = accuracy_of(served, self.original)
        console.print(f"{candidate.name} is right on {accuracy:.1%} of the test images.")
        attempt = Attempt(candidate=candidate, accuracy=accuracy, is_too_costly=self.is_too_costly(accuracy))
        if screens_membership:
            loss_auc = loss_auc_of(served, self.original)
            if loss_auc > (options.gate or GateSettings()).membership_auc - AUC_MARGIN:
                attempt = replace(attempt, loss_auc=loss_auc)
        if not attempt.is_too_costly and attempt.loss_auc is None:
            quick = run_audit(
                self.delivery.out, self.work, candidate.name, options_of_candidate(options, candidate, served)
            )
            attempt = self._weighed(replace(attempt, quick=quick), quick)
            # More effort may clear what a quick audit left open.
            may_pass = passes_gate(quick.record) or (options.effort != "quick" and not has_leak(quick.record))
            if may_pass and not attempt.hides_gradients:
                attempt = self._confirmed(attempt, served)
        self.attempts[candidate.name] = attempt
        return attempt

    def recommend(self) -> Attempt | None:
        """Returns the candidate that passed, or else the best that is confirmed to help. It is the last one saved."""
        passed = [each for each in self.attempts.values() if each.passes]
        if passed:
            return passed[0]
        best = min((each for each in self.attempts.values() if each.helps), key=_leakage, default=None)
        if best is None:
            return None
        served = self.delivery.save_and_load(best.candidate)
        if best.confirmation is None:
            best = self._confirmed(best, served)
            self.attempts[best.candidate.name] = best
        return best if best.helps else None

    def _confirmed(self, attempt: Attempt, served: Served) -> Attempt:
        """The best of several is partly lucky, so each confirmation has a seed that chose nothing."""
        options = self.original.options
        seed = options.seed + 1 + sum(each.confirmation is not None for each in self.attempts.values())
        audit_options = options_of_candidate(options, attempt.candidate, served, seed)
        audit = run_audit(self.delivery.out, self.work, f"{attempt.candidate.name}-confirmed", audit_options)
        return self._weighed(replace(attempt, confirmation=audit), audit)

    def _weighed(self, attempt: Attempt, audit: AuditResult) -> Attempt:
        new_cautions = audit.record.cautions.keys() - self.before.record.cautions.keys()
        hides_gradients = any(key.endswith("_gradients") for key in new_cautions)
        return replace(
            attempt, change=change_between(self.before.record, audit.record), hides_gradients=hides_gradients
        )


def _leakage(attempt: Attempt) -> list[float]:
    """Ranks by the share of the classes that leak, where those were tested, and then by the other figures."""
    assert attempt.change is not None
    return [figure.after for figure in attempt.change.figures.values()]
