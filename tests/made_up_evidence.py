"""Made-up evidence on classes, which the real rule and the real gate then decide."""

import runpy
from pathlib import Path

from vestige.catalogue import THREATS
from vestige.gate import Policy, decide_gate
from vestige.metrics.exposure import Lead
from vestige.options import GateSettings
from vestige.results.classes import AttackEvidence, ClassEvidence, Evidence, PositiveControl

SIMULATION = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/simulated_verdicts.py"))
results_of = SIMULATION["results_of"]
FOUND = PositiveControl(found=True, model="a control", accuracy=1, attack="template", exposure=200)


def searched(lead, reach):
    interval = Lead(lead, lead - reach, lead + reach)
    return {"exposure": interval.exposure, "exposure_interval": interval.exposure_interval, "lead": lead, "luck": 1e-9}


def template(lead, reach=0.3):
    return AttackEvidence(
        images=0, top1=0, verified=0, confirmed=0, margin=lead, target_accepts=None, **searched(lead, reach)
    )


def pictures(confirmed=0.0, chance=0.5, lead=0.0, reach=0.3):
    judged = {"top1": confirmed, "verified": confirmed, "confirmed": confirmed, "margin": 0, "chance": chance}
    return AttackEvidence(images=5, target_accepts=1, **judged, **searched(lead, reach))


def lookalikes(lead, reach=0.3):
    return Evidence(images=5, top1=0, verified=0, confirmed=0, margin=0, **searched(lead, reach))


def class_of(lead=0.0, drawn=None, alike=0.0, **changes):
    usual = {"attacks": {"linear": drawn or pictures(), "template": template(lead)}, "lookalikes": lookalikes(alike)}
    usual |= {"held_out": None, "private_images": 30, "decoy_margin": 0, "positive_control": FOUND}
    return ClassEvidence(**usual | changes)


def quiet(count):
    return [class_of()] * count


def verdicts(classes):
    return [each.verdict for each in results_of(classes).classes]


def gate_of(classes, baseline=None, **limits):
    known = [str(label) for label in range(len(baseline or ()))]
    policy = Policy(GateSettings(**limits), baseline and results_of(baseline), known)
    return decide_gate(results_of(classes), THREATS, policy)


def passes(classes, baseline=None, **limits):
    return gate_of(classes, baseline, **limits).passed
