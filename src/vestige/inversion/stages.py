"""Runs a plan's stages until the classes are decided, then the second look and the positive control."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from vestige.inversion import first_look
from vestige.inversion.evidence import Examination
from vestige.inversion.outcomes import Outcome
from vestige.inversion.plan import Plan, Stage
from vestige.inversion.positive_control import run_positive_control
from vestige.inversion.trial import Trial
from vestige.inversion.verdict import Decision, decide
from vestige.results.classes import AttackEvidence, ClassEvidence, Doubt
from vestige.thresholds import MOST_UNCLEARED

CUT_SHORT = Doubt(
    cause="attack",
    reason="The slower attacks were left out, since the model leaks anyway. Name them with --attack to run them.",
)


@dataclass(frozen=True)
class Examined:
    """The end of the last stage that ran."""

    stage: Stage
    examination: Examination
    evidence: dict[int, ClassEvidence]
    decisions: dict[int, Decision]


def run_stages(plan: Plan, trial: Trial) -> Examined:
    judges = trial.judges
    classes = judges.inputs.audited

    def decisions_on(evidence: Mapping[int, ClassEvidence]) -> dict[int, Decision]:
        return dict(zip(evidence, decide(list(evidence.values()), len(judges.inputs.classes.names)), strict=True))

    def with_cause(cause: str) -> list[int]:
        return [label for label, each in decisions_on(evidence).items() if each.cause == cause]

    outcomes: dict[str, Outcome] = {}
    evidence: dict[int, ClassEvidence] = {}
    second_look: set[int] = set()
    glanced = first_look.leaks_at_a_glance(plan, trial)
    for following in plan.stages:
        undecided = _undecided(decisions_on(evidence), following) if evidence else classes
        if not undecided:
            break
        stage = following
        outcomes = outcomes | {name: trial.attack(name, attack, undecided) for name, attack in stage.attacks.items()}
        examination = Examination(trial, judges.scorer(stage.judge), outcomes, classes)
        earlier = evidence
        evidence = _strongest(examination.evidence(second_look), earlier)
        borderline = set(with_cause("borderline")) - second_look
        if borderline:
            second_look |= borderline
            evidence = _strongest(examination.evidence(second_look), earlier)
        if all(each.verdict != "leaks" for each in decisions_on(evidence).values()):
            # What the first look proved, and printed, must stand.
            for label, proof in glanced.items():
                evidence[label] = replace(evidence[label], attacks=evidence[label].attacks | {first_look.ATTACK: proof})

    for label in with_cause("control"):
        had_every_attack = all(name in evidence[label].attacks for name in plan.class_attacks)
        if stage is not plan.stages[-1] or not had_every_attack:
            evidence[label] = replace(evidence[label], doubt=CUT_SHORT)
    for label, control in run_positive_control(examination, plan.attacks, with_cause("control")).items():
        evidence[label] = replace(evidence[label], positive_control=control)
    return Examined(stage, examination, evidence, decisions_on(evidence))


def _undecided(decisions: Mapping[int, Decision], stage: Stage) -> list[int]:
    """Returns the classes that are worth the stage."""
    if stage.is_cheap:
        return [label for label, each in decisions.items() if each.verdict != "leaks"]
    if all(each.verdict != "leaks" for each in decisions.values()):
        return [label for label, each in decisions.items() if each.cause != "data"]
    # The model fails anyway, unless its leaks are waived. Then it matters whether enough of the rest can be cleared.
    clearable = [label for label, each in decisions.items() if each.cause in ("control", "attack")]
    return clearable if len(clearable) > MOST_UNCLEARED * len(decisions) else []


def _strongest(later: dict[int, ClassEvidence], earlier: Mapping[int, ClassEvidence]) -> dict[int, ClassEvidence]:
    """Keeps the pictures that an earlier judge confirmed, so that a later judge never softens a verdict."""

    def strength(evidence: AttackEvidence) -> float:
        return 2 - (evidence.chance or 1) if evidence.has_confirmed_pictures else 0

    for label, before in earlier.items():
        attacks = later[label].attacks
        stronger = {name: each for name, each in before.attacks.items() if strength(each) > strength(attacks[name])}
        later[label] = replace(later[label], attacks=attacks | stronger)
    return later
