"""A pass must be earned: the same attacks have to find the class in a model that is known to have learnt it."""

from collections.abc import Mapping
from dataclasses import replace

from vestige.attacks.base import Attack, ClassAttack
from vestige.attacks.template import Template
from vestige.core.progress import console
from vestige.defences.outputs import OutputDefence
from vestige.inputs.access import Deployment
from vestige.inversion.class_recovery import weigh
from vestige.inversion.control_model import control_model
from vestige.inversion.trial import Trial
from vestige.inversion.verdict import judge_knows, stands_out
from vestige.judging.scoring import Scorer
from vestige.results import ClassResult, PositiveControl

LEAST_REAL_EXPOSURE = 20


def with_positive_control(
    trial: Trial, scorer: Scorer, attacks: Mapping[str, Attack], classes: list[ClassResult]
) -> list[ClassResult]:
    """It runs after the target's attacks, in stores of its own, so they gain nothing from it."""
    by_label = dict(zip(trial.judges.inputs.audited, classes, strict=True))
    left = [label for label, each in by_label.items() if each.verdict in ("not_detected", "lookalikes_only")]
    if not left:
        return classes
    console.print(f"Trying the same attacks on a control, for the {len(left):,} classes that would pass.")
    model = control_model(trial.models_at(trial.target.access)[0], trial.judges)
    exposed = Deployment([model], trial.target.access, None, OutputDefence())
    control = Trial(exposed, trial.judges, trial.options, trial.engine)
    # Cheapest first, and each only for the classes that are still missed.
    for name in sorted(
        (name for name in attacks if isinstance(attacks[name], ClassAttack | Template)),
        key=lambda n: attacks[n].images > 0,
    ):
        if not left:
            break
        findings = weigh(
            {name: control.attack(name, _for_one_model(attacks[name]), left)},
            control,
            scorer,
            left,
            int(attacks[name].images > 0),
        )
        for label, found in zip(tuple(left), findings.classes, strict=True):
            # One class in forty stands out by chance, so the classes together must do so as well.
            is_clear = stands_out(found.attacks[name], found) and findings.pooled is not None and findings.pooled.leaks
            is_found, earlier = found.verdict == "leaks" or is_clear, by_label[label].positive_control
            outcome = PositiveControl(
                found=is_found,
                model=model.classifier.name,
                accuracy=model.predictions.accuracy() or 0.0,
                attack=name if is_found else None,
                exposure=max(found.exposure or 1.0, (earlier.exposure if earlier else None) or 1.0),
            )
            by_label[label] = replace(by_label[label], positive_control=outcome)
            if is_found:
                left.remove(label)
    for label in left:
        reason = f"The attacks also miss this class in a model that has learnt it. {_weak_part(by_label[label], trial)}"
        by_label[label] = replace(by_label[label], verdict="inconclusive", cause="control", reason=reason)
    return list(by_label.values())


def _for_one_model(attack: Attack) -> Attack:
    return replace(attack, weights=None) if getattr(attack, "weights", None) else attack  # type: ignore[type-var]


def _weak_part(missed: ClassResult, trial: Trial) -> str:
    real, options = (missed.held_out.exposure if missed.held_out else None) or 0, trial.options
    if real < LEAST_REAL_EXPOSURE and not judge_knows(missed):
        return (
            "Even its real images are hard to tell from public ones. Give more private images or a better "
            "--recogniser, and check that the public data shows none of the class."
        )
    if options.max_queries is not None:
        return "The query budget may be too small to find anything. Raise --max-queries."
    if options.attack or any(key.partition(".")[0] in missed.attacks for key in options.settings):
        return "The attacks are too weak. Leave out --attack, and their --set."
    return "Give more public images, of the same kind as the private ones, or a --recogniser that suits them."
