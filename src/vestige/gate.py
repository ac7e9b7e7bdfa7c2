"""Whether a model may be released. Its false alarms do not grow with the number of classes."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from scipy import stats

from vestige.errors import InputError, some_of
from vestige.inversion.verdict import POOLED_RATE, SIGN_RATE
from vestige.judging.decoys import FALSE_ALARM_RATE
from vestige.options import AuditArguments, GateSettings
from vestige.results import ClassResult, Gate, Results, read_results

RARE = 0.05
"""The most often that chance may fail a model by the count of its leaks."""
RARER = 0.02
"""The same for each of the other tests."""
REGRESSION = 2.0
"""The factor by which a class's exposure may pass the baseline's."""


@dataclass(frozen=True)
class Gatekeeper:
    limits: GateSettings
    known: dict[str, float]
    """The exposure of each class that the baseline did not clear."""
    unaudited: int = 0
    """The model's classes that the private data lacks."""
    enforced: bool = True

    @classmethod
    def of(cls, given: AuditArguments, names: tuple[str, ...], outputs: int) -> "Gatekeeper":
        limits, known = given.gate or GateSettings(), {}
        if unknown := [name for name in limits.waivers if name not in names]:
            raise InputError(f"gate.waivers: there is no class {some_of(unknown)}. The classes are {some_of(names)}.")
        if limits.baseline is not None:
            if (baseline := read_results(limits.baseline)).stale or (
                baseline.crowd is None and "class" in (given.threat or ["class"])
            ):
                raise InputError(f"gate.baseline: {limits.baseline} is stale, or has no exposures. Audit it again.")
            known = {each.name: each.exposure or 1 for each in baseline.classes if _is_suspected(each)}
        return cls(limits, known, 0 if given.classes else outputs - len(names), bool(given.fail_on or given.gate))

    def decide(self, results: Results) -> Gate:
        classes, pooled, membership = results.classes, results.pooled, results.membership
        counted = [
            each
            for each in classes
            if each.name not in self.limits.waivers and (each.exposure or 1) > REGRESSION * self.known.get(each.name, 0)
        ]
        leaks_as_a_whole = bool(pooled and pooled.leaks and (len(counted) == len(classes) or _leak_together(counted)))
        failures = list(_failures(counted, leaks_as_a_whole, self.limits)) if counted else []
        if membership is not None and membership.verdict != "not_detected":
            failures.append(
                f"Membership {'leaks' if membership.verdict == 'leaks' else 'is inconclusive'}. {membership.reason}"
            )
        others = (each for name, each in results.threats.items() if name not in ("class", "membership"))
        failures += [each.finding for each in others if each.verdict != "not_detected"]
        if self.unaudited:
            lack = f"The private data lacks {self.unaudited:,} of the model's classes."
            failures.append(f"{lack} Add them, or name the rest in --classes.")
        stated = asdict(self.limits) | {"baseline": self.limits.baseline and str(self.limits.baseline)}
        return Gate(passed=not failures, failures=failures, limits=stated, enforced=self.enforced)


def _is_suspected(described: ClassResult) -> bool:
    return described.verdict == "leaks" or described.cause == "signs"


def _failures(classes: list[ClassResult], leaks_as_a_whole: bool, limits: GateSettings) -> Iterator[str]:
    count = len(classes)
    leaking = [each for each in classes if each.verdict == "leaks"]
    suspected = list(filter(_is_suspected, classes))
    untested = [each for each in classes if each.verdict == "inconclusive" and each.cause != "signs"]
    # A class that only just clears its bar may be one of many tries. One that is far past it is not.
    is_clear = any((a.lead or 0) >= stats.norm.isf(RARER / count) for each in leaking for a in each.attacks.values())
    chance_of_signs = FALSE_ALARM_RATE + SIGN_RATE * max(len(each.attacks) for each in classes)
    if is_clear or stats.binom.sf(len(leaking) - 1, count, FALSE_ALARM_RATE) <= RARE:
        yield f"{_some(leaking)} of the classes leak, which chance does not explain."
    elif leaks_as_a_whole:
        yield "Taken together, the classes match what was recovered far more than chance allows."
    elif stats.binom.sf(len(suspected) - 1, count, chance_of_signs) <= RARER:
        yield f"{_some(suspected)} of the classes show signs of a leak, which chance does not explain."
    if len(untested) > limits.untested * count:
        yield f"The audit could not have found a leak in {_some(untested)} of the classes."
    elif len(untested) + len(suspected) == count and not is_clear:
        yield "No class passed."
    if limits.exposure and (exposed := [each for each in classes if (each.exposure or 0) > limits.exposure]):
        yield f"{_some(exposed)} of the classes have an exposure above {limits.exposure:,g}."


def _leak_together(classes: list[ClassResult]) -> bool:
    """By Fisher's method, for those that are left once some are excused."""
    names = {name for each in classes for name in each.attacks}
    p_values = ([c.attacks[name].p_value or 1 for c in classes if name in c.attacks] for name in names)
    each = [stats.combine_pvalues(own).pvalue for own in p_values]
    return bool(each and min(each) * len(each) <= POOLED_RATE)


def _some(classes: list[ClassResult]) -> str:
    return f"{len(classes):,} ({some_of([each.name for each in classes])})"
