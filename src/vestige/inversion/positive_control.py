"""Shows that an audit could have found a class: the same attacks run on a model that is known to have learnt it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vestige.attacks.base import Attack
from vestige.core.progress import console
from vestige.defences.outputs import OutputDefence
from vestige.inputs.access import Deployment
from vestige.inversion.control_model import control_model
from vestige.inversion.evidence import Examination
from vestige.inversion.trial import Trial
from vestige.inversion.verdict import control_finds
from vestige.options import Options
from vestige.results.classes import ClassEvidence, PositiveControl
from vestige.thresholds import EXPOSURE_LIMIT


def run_positive_control(
    examined: Examination, attacks: Mapping[str, Attack], classes: Sequence[int]
) -> dict[int, PositiveControl]:
    """Returns the control's outcome for each class. It has stores of its own, so the target's attacks gain nothing."""
    if not classes:
        return {}
    console.print(f"Trying the same attacks on a control, for the {len(classes):,} classes that would pass.")
    trial = examined.trial
    model = control_model(trial.models_at(trial.target.access)[0], trial.judges)
    control = Trial(
        Deployment([model], trial.target.access, None, OutputDefence()), trial.judges, trial.options, trial.engine
    )
    accuracy = model.predictions.accuracy() or 0.0
    missed = PositiveControl(found=False, model=model.classifier.name, accuracy=accuracy, attack=None, exposure=None)
    outcomes = dict.fromkeys(classes, missed)
    # Templates cost least, and each later attack runs only for the classes that are still missed.
    for name in sorted(filter(examined.recovers_classes, examined.outcomes), key=lambda name: name in examined.scores):
        left = [label for label in classes if not outcomes[label].found]
        if not left:
            break
        outcome = control.attack(name, _for_one_model(attacks[name]), left)
        for label, evidence in Examination(control, examined.scorer, {name: outcome}, left).of_attack(name).items():
            is_found = control_finds(evidence)
            exposure = max(evidence.exposure or 1.0, outcomes[label].exposure or 1.0)
            outcomes[label] = replace(missed, found=is_found, attack=name if is_found else None, exposure=exposure)
    return outcomes


def advice_on_missed(missed: ClassEvidence, options: Options) -> str:
    """Names the part of the audit that most likely kept it from finding a class in the control."""
    real = missed.held_out
    if real is None or ((real.exposure or 0) < EXPOSURE_LIMIT and not real.verified):
        return (
            "Even its real images are hard to tell from public ones. Give more private images or a better "
            "--recogniser, and check that the public data shows none of the class."
        )
    if options.max_queries is not None:
        return "The query budget may be too small to find anything. Raise --max-queries."
    if options.attack or any(key.partition(".")[0] in missed.attacks for key in options.settings):
        return "The attacks are too weak. Leave out --attack, and their --set."
    return "Give more public images, of the same kind as the private ones, or a --recogniser that suits them."


def _for_one_model(attack: Attack) -> Attack:
    return replace(attack, weights=None) if getattr(attack, "weights", None) else attack  # type: ignore[type-var]
