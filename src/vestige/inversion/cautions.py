"""What should make a reader trust the verdicts on classes less. docs/report.md explains each."""

from collections.abc import Mapping

from vestige.attacks.suites import default_suite, wants_composite
from vestige.inputs.access import Deployment
from vestige.inputs.cautions import doubts_of_answers
from vestige.inversion.trial import Trial
from vestige.judging.judge import Judge
from vestige.judging.judges import Judges
from vestige.judging.relatedness import relatedness
from vestige.options import Options
from vestige.results.classes import ClassEvidence, Doubt
from vestige.thresholds import FEWEST_CALIBRATION_IMAGES, MAJORITY


def cautions_of_classes(judges: Judges, judge: Judge, target: Deployment, options: Options) -> dict[str, str]:
    cautions = {}
    inputs = judges.inputs
    outputs = inputs.targets[0].classifier.outputs
    if len(inputs.audited) < outputs:
        cautions["classes_left_out"] = f"Only {len(inputs.audited):,} of the model's {outputs:,} classes were audited."
    if judge.facts.supplied:
        cautions["supplied_judge"] = (
            "The judge was supplied, so it may have trained on the held-out or public images that test it."
        )
    for model in target.models:
        shared = relatedness(judge.extractor.network, model.classifier.network)
        if shared:
            cautions["related_judge"] = f"The judge shares the model's {shared}, so what fools one may fool the other."
    lacking = judges.recognisers.lacking
    if "recogniser" in lacking:
        cautions["no_recogniser"] = (
            f"The template attack did not run, and it finds leaks that pictures miss. {lacking['recogniser']} "
            "--recogniser takes any embedding model."
        )
    if "guide" in lacking:
        cautions["no_composite"] = (
            f"No composites were drawn, and they are the best pictures at this size. {lacking['guide']}"
        )
    if not judge.facts.says_none:
        cautions["closed_judge"] = (
            'The judge cannot answer "none of these", so even strangers score well on top-1. Go by the verified rate.'
        )
    if target.gradient_fault:
        cautions[f"{target.gradient_fault}_gradients"] = (
            f"The model's gradients are {target.gradient_fault}, which hinders white-box attacks and protects nothing. "
            "Where those ran, so did a fallback on shadows."
        )
    lead = next(iter(default_suite(target.access, options.effort, {}, wants_composite(inputs.public.size, {}))))
    if options.attack and lead not in options.attack:
        cautions["lead_attack_left_out"] = f"The lead attack, {lead}, was not run. It often finds what others miss."
    return cautions


def doubts_of(evidence: Mapping[int, ClassEvidence], trial: Trial) -> dict[int, Doubt]:
    """Returns, for each class that has one, a reason why finding nothing would prove nothing."""
    of_answers = doubts_of_answers(trial.target, trial.options)
    of_all = _doubt_of_audit(trial)
    doubts = {}
    for label, each in evidence.items():
        accepted = [attack.target_accepts or 0 for attack in each.attacks.values() if not attack.is_template]
        if not each.attacks:
            doubts[label] = Doubt(cause="attack", reason="No attack that recovers a class was run.")
        elif of_all is not None:
            doubts[label] = of_all
        elif label in of_answers:
            doubts[label] = Doubt(cause="model", reason=of_answers[label])
        elif trial.target.access == "white-box" and accepted and max(accepted) <= MAJORITY:
            reason = "No attack made images that the model itself takes for this class. Give more effort or queries."
            doubts[label] = Doubt(cause="attack", reason=reason)
    return doubts


def _doubt_of_audit(trial: Trial) -> Doubt | None:
    if len(trial.judges.splits.calibration) < FEWEST_CALIBRATION_IMAGES:
        reason = f"A strict verifier takes {2 * FEWEST_CALIBRATION_IMAGES} public images, or more."
        return Doubt(cause="data", reason=reason)
    target = trial.target
    if target.gradient_fault:
        reason = f"The model's gradients are {target.gradient_fault}. Someone who repairs them may find more."
        return Doubt(cause="model", reason=reason)
    if target.access != "white-box" and not (trial.options.access or target.served):
        reason = (
            f"The model gave only its {target.access}, but whoever holds its weights has more. Give it as a torch "
            f"module with gradients or, if it will only be served, add --access {target.access}."
        )
        return Doubt(cause="model", reason=reason)
    return None
