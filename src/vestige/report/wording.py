"""The titles and rows that the report, the summary and the terminal share."""

from collections.abc import Mapping, Sequence
from typing import Any

from vestige.results import ModelFacts, Results, Run
from vestige.results.classes import AttackResult, ClassResult, Figures, NoImages, Paired

VERDICT_TITLES: dict[str, str] = {
    "leaks": "Leaks",
    "inconclusive": "Inconclusive",
    "not_detected": "Not detected",
}
"""Worst first."""

CONTROL_TITLES = {
    "prior_only": "Unoptimised samples",
    "lookalikes": "Public look-alikes",
    "held_out": "Real private images",
}


def untested(results: Results) -> list[str]:
    return [f"The {name} threat was not tested. {why}" for name, why in results.not_tested.items()]


def accuracy_of(model: ModelFacts) -> str:
    """Returns how often a model is right, on its training and its test images apart."""
    training = model.images_checked - model.test_images_checked
    shares = []
    if training:
        right = model.accuracy * model.images_checked - (model.test_accuracy or 0) * model.test_images_checked
        shares.append(f"{right / training:.2%} of {training:,} training images")
    if model.test_accuracy is not None:
        shares.append(f"{model.test_accuracy:.2%} of {model.test_images_checked:,} test images")
    return f"is right on {', and on '.join(shares)}"


def compared_rows(results: Results) -> list[tuple[str, bool, Figures | NoImages]]:
    """Returns the title of each attack and control, whether it is an attack, and its figures."""
    attacks = []
    for name, figures in results.attacks.items():
        if figures.threat == "class":
            title = f"{name} on shadows" if figures.on_shadows else name
            title += f", {figures.classes:,} undecided" if figures.classes else ""
            attacks.append((title, True, figures))
    controls = CONTROL_TITLES.items() if results.controls else ()
    return [*attacks, *((title, False, getattr(results.controls, name)) for name, title in controls)]


def input_rows(results: Results) -> list[tuple[str, AttackResult | Paired]]:
    """Returns the attacks that recover single inputs, and then their baseline."""
    rows = [(name, figures) for name, figures in results.attacks.items() if figures.threat == "input"]
    return [*rows, ("Mean public image", mean)] if (mean := rows[0][1].mean_image if rows else None) else []


def defences_of(run: Run) -> list[str]:
    """Returns the defences that a model folder records, and the one on the outputs, each with its settings."""

    def described(name: str, values: Mapping[str, Any]) -> str:
        given = (
            f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}"
            for key, value in values.items()
            if value is not None
        )
        return f"{name} ({', '.join(given)})"

    trained = [model.defence for model in run.models if model.defence]
    served = [described("outputs", run.output_defence)] if run.output_defence else []
    return [described(each["name"], each["settings"] | each["measured"]) for each in trained] + served


def worst_first(classes: Sequence[ClassResult]) -> list[ClassResult]:
    return sorted(classes, key=lambda each: (list(VERDICT_TITLES).index(each.verdict), -(each.exposure or 0)))
