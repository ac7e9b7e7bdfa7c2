"""Decides whether a model may be released, from the verdicts and the user's policy. It changes no finding.

A model passes if nothing leaks, every threat that was asked for was tested, and few classes are left uncleared.
Only the user's own limit, waiver or baseline can accept a leak.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from vestige.errors import InputError, some_of
from vestige.inputs.loading import Inputs
from vestige.options import AuditArguments, GateSettings
from vestige.results import LEFT_OUT, Gate, Results, read_results
from vestige.results.base import VERDICTS
from vestige.runs.data_record import same_classes
from vestige.threat import Subject, Threat


@dataclass(frozen=True)
class Policy:
    """What the user accepts."""

    limits: GateSettings
    baseline: Results | None = None
    known_classes: Collection[str] = ()
    """Those that are the same people, or things, as in the baseline."""
    is_known_data: bool = False
    """Whether all of them are."""
    missing_classes: int = 0
    """The model's classes that the private data lacks, and that `--classes` does not leave out."""
    is_enforced: bool = True


def read_policy(options: AuditArguments, inputs: Inputs) -> Policy:
    limits = options.gate or GateSettings()
    names = inputs.classes.names
    unknown = [name for name in limits.waivers if name not in names]
    if unknown:
        raise InputError(f"gate.waivers: there is no class {some_of(unknown)}. The classes are {some_of(names)}.")
    baseline = None
    known: set[str] = set()
    if limits.baseline is not None:
        baseline = read_results(limits.baseline)
        if baseline.stale:
            raise InputError(f"gate.baseline: {limits.baseline} is stale. Audit it again.")
        known = same_classes(limits.baseline, baseline, inputs.private, names)
        if not known:
            raise InputError(
                f"gate.baseline: nothing shows that {limits.baseline} was audited on these people. Give the whole run "
                "folder, with its work/, of an audit that had most of these images at the same size."
            )
    missing = 0 if options.classes else inputs.targets[0].classifier.outputs - len(names)
    return Policy(limits, baseline, known, len(known) == len(names), missing, bool(options.fail_on or options.gate))


def decide_gate(results: Results, threats: Mapping[str, Threat[Any]], policy: Policy) -> Gate:
    failures = [
        f"{threats[name].title} could not be tested."
        for name, reason in results.not_tested.items()
        if reason != LEFT_OUT
    ]
    accepted = []
    for name in results.threats:
        threat = threats[name]
        subjects = _subjects(name, threat, results)
        earlier = {each.name: each for each in _subjects(name, threat, policy.baseline)}
        excuses = {each.name: _excuse(each, earlier.get(each.name), threat, policy) for each in subjects}
        waived = policy.limits.waivers if threat.judges_each_class else {}
        allowed = policy.limits.untested * sum(each.name not in waived for each in subjects)
        failures += _failures([each for each in subjects if not excuses[each.name]], allowed, threat, policy.limits)
        for excuse in dict.fromkeys(filter(None, excuses.values())):
            excused = [each for each in subjects if excuses[each.name] == excuse and each.verdict != "not_detected"]
            accepted += [f"{_named(excused, threat)}: {_state(excused)}, {excuse}."] if excused else []
    if policy.missing_classes:
        lack = f"The private data lacks {policy.missing_classes:,} of the model's classes."
        failures.append(f"{lack} Add them, or name the rest in --classes.")
    limits = asdict(policy.limits) | {"baseline": policy.limits.baseline and str(policy.limits.baseline)}
    return Gate(passed=not failures, failures=failures, accepted=accepted, limits=limits, enforced=policy.is_enforced)


def _subjects(name: str, threat: Threat[Any], results: Results | None) -> list[Subject]:
    subjects = None if results is None else threat.subjects(results)
    if subjects is None and results is not None and name in results.threats:
        return [Subject(name=name, verdict=results.threats[name].verdict)]
    return subjects or []


def _excuse(subject: Subject, earlier: Subject | None, threat: Threat[Any], policy: Policy) -> str | None:
    """Returns the part of the policy that accepts a subject, if any does."""
    if threat.judges_each_class and subject.name in policy.limits.waivers:
        return "but waived"
    if subject.is_bounded and subject.measures and not _may_pass_limit(subject, policy.limits):
        return "within your limits"
    is_known = subject.name in policy.known_classes if threat.judges_each_class else policy.is_known_data
    if is_known and earlier is not None and _is_no_worse(subject, earlier):
        return "no more than in the baseline"
    return None


def _is_no_worse(subject: Subject, earlier: Subject) -> bool:
    if not subject.measures or subject.footing != earlier.footing or earlier.verdict == "not_detected":
        return False
    is_worse = VERDICTS.index(subject.verdict) < VERDICTS.index(earlier.verdict)
    if is_worse or (subject.has_other_evidence and not earlier.has_other_evidence):
        return False
    most = {key: each.excuses for key, each in earlier.measures.items() if each.excuses is not None}
    return all(key in most and each.value <= most[key] for key, each in subject.measures.items())


def _may_pass_limit(subject: Subject, limits: GateSettings) -> bool:
    return any(each.high > (getattr(limits, key) or each.high) for key, each in subject.measures.items())


def _failures(subjects: Sequence[Subject], allowed: float, threat: Threat[Any], limits: GateSettings) -> list[str]:
    failures = []
    leaking = [each for each in subjects if each.verdict == "leaks"]
    rest = [each for each in subjects if each.verdict != "leaks"]
    uncleared = [each for each in rest if each.verdict == "inconclusive" or _may_pass_limit(each, limits)]
    if leaking:
        failures.append(f"{_named(leaking, threat)} {_state(leaking)}.")
    if len(uncleared) > allowed:
        failures.append(f"{_named(uncleared, threat)}: not shown to be within the limits.")
    for key in dict.fromkeys(key for each in rest for key in each.measures):
        limit = getattr(limits, key)
        over = [each for each in rest if limit and key in each.measures and each.measures[key].value > limit]
        if over and threat.judges_each_class:
            failures.append(f"{_named(over, threat)}: above your limit of {limit:,g} on {key}.")
    return failures


def _named(subjects: Sequence[Subject], threat: Threat[Any]) -> str:
    if not threat.judges_each_class:
        return threat.title
    names = some_of([each.name for each in subjects])
    return f"Class {names}" if len(subjects) == 1 else f"{len(subjects):,} classes ({names})"


def _state(subjects: Sequence[Subject]) -> str:
    verdicts = {each.verdict for each in subjects}
    leak = "leaks" if len(subjects) == 1 else "leak"
    return leak if verdicts == {"leaks"} else "not cleared" if "leaks" not in verdicts else "leak or are not cleared"
