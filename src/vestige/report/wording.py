"""The result in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

from vestige.results import Results, Run
from vestige.results.classes import AttackResult, ClassResult, Figures, NoImages, Paired

VERDICT_TITLES = {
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


def compared_rows(results: Results) -> list[tuple[str, bool, Figures | NoImages]]:
    """The title of each attack and control, whether it is an attack, and its figures."""
    attacks = [
        (
            name + " on shadows" * figures.on_shadows + (f", {figures.classes:,} undecided" if figures.classes else ""),
            True,
            figures,
        )
        for name, figures in results.attacks.items()
        if figures.threat == "class"
    ]
    controls = CONTROL_TITLES.items() if results.controls else ()
    return [*attacks, *((title, False, getattr(results.controls, name)) for name, title in controls)]


def input_rows(results: Results) -> list[tuple[str, AttackResult | Paired]]:
    """The attacks that recover single inputs, and then their baseline."""
    rows = [(name, figures) for name, figures in results.attacks.items() if figures.threat == "input"]
    return [*rows, ("Mean public image", mean)] if (mean := rows[0][1].mean_image if rows else None) else []


def defences_of(run: Run) -> list[str]:
    """Those that a model folder records, and the one on the outputs, each with its settings."""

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


def gate_sentence(results: Results) -> str:
    if results.gate is None or not results.gate.passed:
        return "The model does not pass the release gate."
    if results.gate.accepted:
        return "The model passes the release gate, but only because your policy accepts what was found."
    return "The model passes the release gate."


def gate_details(results: Results) -> list[str]:
    """Returns why the model fails or, if it passes, what was accepted and what the pass shows."""
    if results.gate is None:
        return []
    shown = [each.shown for each in results.threats.values() if each.shown and results.gate.passed]
    return [*results.gate.failures, *results.gate.accepted, *shown]
