"""Shows that an audit could have found a class: the same attacks run on a model that is known to have learnt it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from vestige.attacks.base import Attack
from vestige.attacks.climb import Climb
from vestige.core.progress import console
from vestige.defences.outputs import OutputDefence
from vestige.inputs.access import Deployment
from vestige.inputs.loading import CheckedModel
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
    controls = _controls(examined.trial)
    outcomes: dict[int, PositiveControl] = {}
    # Climbing needs a model that refuses strangers. Templates cost least, so they go first.
    names = [name for name in examined.outcomes if examined.recovers_classes(name)]
    names = [name for name in names if not isinstance(attacks[name], Climb)] or names
    for name, make_control in itertools.product(sorted(names, key=lambda name: name in examined.scores), controls):
        left = [label for label in classes if label not in outcomes or not outcomes[label].found]
        if not left:
            break
        control = make_control()
        (model,) = control.target.models
        outcome = control.attack(name, _for_one_model(attacks[name]), left)
        for label, evidence in Examination(control, examined.scorer, {name: outcome}, left).of_attack(name).items():
            is_found = control_finds(evidence)
            earlier = outcomes[label].exposure if label in outcomes else None
            outcomes[label] = PositiveControl(
                found=is_found,
                model=model.classifier.name,
                accuracy=model.predictions.accuracy() or 0.0,
                attack=name if is_found else None,
                exposure=max(evidence.exposure or 1.0, earlier or 1.0),
            )
    return outcomes


def _controls(trial: Trial) -> list[Callable[[], Trial]]:
    """Returns a maker of each control, which has the target's access and budget.

    Behind a verifier, the first is the model without it. A class that even that model keeps to itself is then
    tried on the usual control, as it would be in an audit of that model.
    """
    target = trial.target

    def on(model: CheckedModel) -> Trial:
        return Trial(
            Deployment([model], target.access, None, OutputDefence()), trial.judges, trial.options, trial.engine
        )

    undefended = trial if target.undefended is None else on(target.undefended)
    usual = cache(lambda: on(control_model(undefended.models_at(target.access)[0], trial.judges)))
    return [usual] if target.verifier is None else [lambda: undefended, usual]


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
