"""Which candidate to recommend, and the words for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vestige.report.changes import Change, change_between
from vestige.results import Results
from vestige.results.base import record


@record
class Tried:
    name: str
    defence: str
    """Its name in `vestige.defend`."""
    settings: dict[str, Any]
    accuracy: float | None = None
    change: Change | None = None
    objection: str | None = None
    """Why it is not recommended, whatever the others show."""


@dataclass(frozen=True)
class HardenResult:
    folder: Path
    finding: str
    accuracy: float
    """The original's, on the test images."""
    tried: list[Tried]
    recommended: Tried | None = None
    """With the figures of its second audit."""
    weights: Path | None = None
    """Of a recommendation that was trained."""
    code: str | None = None
    """What serves a recommendation that was not."""

    @property
    def report(self) -> Path:
        return self.folder / "report.html"


def accuracy_of(results: Results) -> float:
    return results.run.models[0].test_accuracy or 0.0


def weigh(before: Results, after: Results, give_up: float) -> dict[str, Any]:
    """The fields of `Tried` that an audit decides."""
    change, points = change_between(before, after), 100 * (accuracy_of(before) - accuracy_of(after))
    objections = {
        "It hides the model's gradients, which protects nothing.": any(
            key.endswith("_gradients") for key in after.cautions.keys() - before.cautions.keys()
        ),
        f"It costs {points:.1f} points of accuracy.": points > give_up + 1e-6,
        "It leaks more, in some respect.": change.verdict in ("worse", "mixed"),
        "It leaks about as much.": change.verdict == "no change",
    }
    objection = next((words for words, applies in objections.items() if applies), None)
    return {"accuracy": accuracy_of(after), "change": change, "objection": objection}


def least_leaky(tried: list[Tried]) -> Tried | None:
    """By the first figure, which is the share of classes that leak where they were tested, and then by the others."""
    fit = [each for each in tried if each.objection is None]
    return min(fit, key=lambda x: [f.after for f in x.change.figures.values()] if x.change else [], default=None)


def recommendation(choice: Tried, before: Results, after: Results) -> str:
    assert choice.change is not None and after.gate is not None
    how = f"Retrain with {choice.defence}"
    if choice.defence == "outputs":
        how = "Keep the weights private, and serve only labels"
        how += ', with "unknown" where the model is unsure' * ("unknown" in choice.settings)
    effects, figures, count = [], choice.change.figures, choice.change.classes
    if leaking := figures.get("leaking"):
        effects.append(
            f"the classes that leak go from {leaking.before * count:.0f} to {leaking.after * count:.0f} of {count:,}"
        )
    if (members := figures.get("membership_auc")) and (members.direction or not leaking):
        effects.append(f"membership's AUC goes from {members.before:.2f} to {members.after:.2f}")
    effects.append(f"accuracy goes from {accuracy_of(before):.1%} to {accuracy_of(after):.1%}")
    gate = "It then passes the release gate." if after.gate.passed else "It still fails the release gate."
    return f"{how}: {', and '.join(effects)}. {gate}"


def serving_code(settings: dict[str, Any]) -> str:
    arguments = "".join(f", {key}={value!r}" for key, value in settings.items())
    return f'served = vestige.defend(model.eval(), "outputs"{arguments})'
