"""Several audits side by side: what changed, and accuracy against leakage."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from vestige.report.changes import TITLES, Change, change_between, in_words
from vestige.report.chart import trade_off_chart
from vestige.report.page import SMALL_PICTURE, data_uri, environment
from vestige.report.wording import VERDICT_TITLES, defences_of
from vestige.results import Results
from vestige.results.classes import AttackResult, ClassResult, Figures, NoImages
from vestige.results.membership import Membership
from vestige.runs.publishing import saved_pictures

FORMAT = 1
JSON_START = b'{\n "comparison_format"'
CLASSES_SHOWN, PICTURES_SHOWN = 6, 3
ACCURACIES = {
    "test_accuracy": "Test accuracy",
    "recorded_test_accuracy": "Test accuracy, as its model folder records",
    "accuracy": "Accuracy on the private images, training ones included",
}
"""Best first."""
CHANGE_WORDS = {
    "better": "{} leaks less than {}.",
    "worse": "{} leaks more than {}.",
    "mixed": "{} leaks less than {} in some ways, and more in others.",
    "no change": "{} leaks about as much as {}.",
    "unclear": "The audits cannot tell whether {} leaks more or less than {}.",
}
GATE_WORDS = {True: "It passes the release gate.", False: "It does not pass the release gate.", None: ""}


@dataclass(frozen=True)
class Row:
    title: str
    defence: str
    access: str
    accuracy: float
    attacks: Mapping[str, AttackResult]
    worst: Mapping[str, AttackResult]
    """For `top1` and `verified`, the figures of the class attack that scores highest."""
    lookalikes: Figures | None
    verdicts: Counter[str]
    cautions: Mapping[str, str]
    membership: Membership | None
    passes_gate: bool | None
    change: Change | None
    """From the first row."""
    pictures: dict[str, list[list[str]]] = field(repr=False)
    """For a few classes, the first row's and this one's, as data URIs."""


@dataclass(frozen=True)
class Comparison:
    """Several audits side by side, each set against the first."""

    rows: list[Row]
    accuracy_title: str
    held_out: Figures | NoImages
    differences: list[str]
    page: Path
    record: Path
    """The JSON file."""
    judged_anew: str | None = None
    """What differed between the runs, if one new judge had to see their pictures."""

    @property
    def conclusions(self) -> list[str]:
        """For each later audit, what changed, what that cost, and whether its model may be released."""
        first = self.rows[0]
        return [
            f"{CHANGE_WORDS[row.change.verdict].format(row.title, first.title)} Accuracy goes from "
            f"{first.accuracy:.1%} to {row.accuracy:.1%}. {GATE_WORDS[row.passes_gate]}".rstrip()
            for row in self.rows
            if row.change
        ]

    def as_data(self) -> dict[str, Any]:
        rows = [
            {key: getattr(row, key) for key in ("title", "defence", "access", "accuracy")}
            | {key: getattr(row.worst[key], key) if row.worst else None for key in ("top1", "verified")}
            | {"verdicts": dict(row.verdicts), "membership": row.membership and row.membership.verdict}
            | {"change": row.change and asdict(row.change)}
            for row in self.rows
        ]
        about = {key: getattr(self, key) for key in ("accuracy_title", "differences", "judged_anew")}
        return {"comparison_format": FORMAT, **about, "rows": rows}


def comparison_of(
    titles: Sequence[str],
    folders: Sequence[Path],
    runs: Sequence[Results],
    page: Path,
    record: Path,
    judged_anew: str | None = None,
) -> Comparison:
    models = [model for results in runs for model in results.run.models]
    # A model folder's record knows nothing of what a server does to the outputs.
    usable = [key for key in ACCURACIES if "recorded" not in key or not any(r.run.output_defence for r in runs)]
    basis = next(key for key in usable if all(getattr(model, key) is not None for model in models))
    rows = [_row(titles[0], runs[0], basis, None, {})]
    for title, folder, results in zip(titles[1:], folders[1:], runs[1:], strict=True):
        change = change_between(runs[0], results, not judged_anew and _rules(results) == _rules(runs[0]))
        rows.append(_row(title, results, basis, change, _pictures({folders[0]: runs[0], folder: results}, change)))
    held_out = runs[0].controls.held_out if runs[0].controls else NoImages()
    return Comparison(rows, ACCURACIES[basis], held_out, _differences(runs), page, record, judged_anew)


def _rules(results: Results) -> object:
    """Verdicts and exposures mean the same only under the same."""
    return results.crowd, results.recogniser and results.recogniser.templates_by


def _pictures(runs: Mapping[Path, Results], change: Change) -> dict[str, list[list[str]]]:
    """None unless both reports show pictures, since this page is passed on as they are."""
    reports = [folder / "report.html" for folder in runs]
    if len(runs) < 2 or not all(each.is_file() and b'alt="Rebuilt by' in each.read_bytes() for each in reports):
        return {}
    before, after = ({each.name: each for each in results.classes} for results in runs.values())
    names = list(dict.fromkeys([*change.worse[: CLASSES_SHOWN // 2], *change.better, *after]))
    return {
        name: [_best(folder, classes[name]) for folder, classes in zip(runs, (before, after), strict=True)]
        for name in [name for name in names if name in before][:CLASSES_SHOWN]
    }


def _best(folder: Path, described: ClassResult) -> list[str]:
    def small(file: Path) -> str:
        with Image.open(file) as picture:
            picture.thumbnail((SMALL_PICTURE, SMALL_PICTURE))
            picture.save(output := io.BytesIO(), "jpeg", quality=85)
        return data_uri(output.getvalue(), "jpeg")

    drawn = {name: each.margin for name, each in described.attacks.items() if each.images}
    files = saved_pictures(folder, max(drawn, key=drawn.__getitem__), described) if drawn else []
    return list(map(small, files[:PICTURES_SHOWN]))


def _row(title: str, results: Results, basis: str, change: Change | None, pictures: dict[str, list[list[str]]]) -> Row:
    run, of_classes = (
        results.run,
        [each for each in results.attacks.values() if each.threat == "class" and not each.classes],
    )
    return Row(
        title,
        "; ".join(defences_of(run)) or "none recorded",
        run.access,
        sum(getattr(model, basis) for model in run.models) / len(run.models),
        results.attacks,
        {key: max(of_classes, key=lambda each: getattr(each, key)) for key in ("top1", "verified") if of_classes},
        results.controls.lookalikes if results.controls else None,
        Counter("not_detected" if each.is_cleared else each.verdict for each in results.classes),
        results.cautions,
        results.membership,
        results.gate.passed if results.gate else None,
        change,
        pictures,
    )


def _differences(runs: Sequence[Results]) -> list[str]:
    """What else could explain a gap between two runs."""
    aspects: dict[str, list[Any]] = {
        "private images": [results.run.private.fingerprint for results in runs],
        "classes": [[each.name for each in results.classes] for results in runs],
        "access levels": [results.run.access for results in runs],
        "query budgets": [results.run.max_queries for results in runs],
        "attacks or attack settings": [
            {name: None if a.classes else a.settings for name, a in r.attacks.items()} | dict.fromkeys(r.skipped)
            for r in runs
        ],
    }
    return [name for name, values in aspects.items() if any(value != values[0] for value in values)]


def is_comparison(page: bytes) -> bool:
    return b"<title>Accuracy against leakage</title>" in page and b"<h1>Accuracy against leakage, for " in page


def render_comparison(comparison: Comparison, page: str = "comparison.html.jinja", **more: Any) -> str:
    rows = comparison.rows
    cautions: dict[str, list[str]] = {}
    for row in rows:
        for caution in row.cautions.values():
            cautions.setdefault(caution, []).append(row.title)
    points = [(number, row.accuracy, row.worst, row.lookalikes) for number, row in enumerate(rows, 1) if row.worst]
    return (
        environment()
        .get_template(page)
        .render(
            **more,
            conclusions=comparison.conclusions,
            in_words=in_words,
            figure_titles=TITLES,
            **vars(comparison),
            titles=VERDICT_TITLES,
            cautions=cautions,
            threats={name: figures.threat for row in rows for name, figures in row.attacks.items()},
            chart=points and data_uri(trade_off_chart(points, comparison.accuracy_title), "svg+xml"),
        )
    )
