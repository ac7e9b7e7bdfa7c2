"""A table's figures, as wide as a paper's column. They show reconstructions, and no private image."""

import io
import itertools
import statistics
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from vestige.recipes.columns import of_run, title_of
from vestige.recipes.formats import Table
from vestige.recipes.grid import Grid
from vestige.recipes.tabulating import UNSWEPT
from vestige.results import read_results
from vestige.runs.publishing import saved_pictures

COLUMN = 3.3
"""In inches."""
MOST_ROWS, MOST_CLASSES, CLASSES_WITH_SCORES = 12, 8, 4
SHARES = {"top1", "top5", "top1_among_private", "face_top1", "verified", "confirmed"}
STYLE: Any = {
    "text.parse_math": False,
    "font.size": 7,
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
Row = Mapping[str, Any]
Strip = tuple[str, Sequence[tuple[Path | io.BytesIO, str]]]
"""A label, and pictures with the words under each."""


def figures_of(grid: Grid, table: Table, out: Path) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content."""
    rows = [row for row in table["rows"] if row["runs"]]
    for kind in grid.table.figures if rows else ():
        with matplotlib.rc_context(STYLE):
            figure = DRAWERS[kind](grid, rows, out)
            for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
                figure.savefig(content := io.BytesIO(), format=suffix, dpi=300, metadata=metadata)
                yield f"{grid.name}.{kind}.{suffix}", content.getvalue()


def _pictures(grid: Grid, rows: list[Row], out: Path) -> Figure:
    """The first picture of the first classes, at the first seed, so that none is picked."""
    strips: list[Strip] = []
    for row in rows:
        folder, attack = out / row["runs"][0], row["attack"]
        classes = [each for each in read_results(folder).classes[:MOST_CLASSES] if attack in each.attacks]
        files = [file for each in classes for file in saved_pictures(folder, attack, each)[:1]]
        strips.append((_label(row, rows), [(file, "") for file in files]))
    return _sheet(strips)


def _scores(grid: Grid, rows: list[Row], out: Path) -> Figure:
    """KEDMI's Figure 2, for the last row: some classes' pictures, each with the judge's probability."""
    folder, attack, strips = out / rows[-1]["runs"][0], rows[-1]["attack"], list[Strip]()
    for each in [each for each in read_results(folder).classes if attack in each.attacks][:CLASSES_WITH_SCORES]:
        if scores := each.attacks[attack].scores:
            files = saved_pictures(folder, attack, each)[:MOST_CLASSES]
            strips.append((each.name, [(file, f"{scores[int(file.stem)]:.2f}") for file in files]))
    return _sheet(strips)


def _adversarial(grid: Grid, rows: list[Row], out: Path) -> Figure:
    """Zhou et al.'s Figure 5: public images and their adversarial examples, each with its pseudo-label."""
    strips, drawn = list[Strip](), []
    for row in rows:
        facts = read_results(out / row["runs"][0]).attacks[row["attack"]].simba or {}
        if facts in drawn:  # Under another judge.
            continue
        drawn.append(facts)
        for name, side in zip(
            ("Clean", _label(row, rows, without="judge")), zip(*facts.get("examples", ()), strict=True), strict=False
        ):
            shown = [(io.BytesIO(b64decode(each["png"])), ", ".join(map(str, each["pseudo_label"]))) for each in side]
            strips.append((name, shown))
    return _sheet(strips)


def _sheet(strips: list[Strip]) -> Figure:
    strips = [strip for strip in strips if strip[1]][:MOST_ROWS]
    count = max((len(pictures) for _, pictures in strips), default=1)
    side, below = 0.76 * COLUMN / max(count, 4), 0.13 * any(words for _, each in strips for _, words in each)
    figure, width = Figure(figsize=(COLUMN, (side + below) * max(len(strips), 1))), side / COLUMN
    for place, (label, pictures) in enumerate(strips):
        top, height = 1 - place / len(strips), side / (side + below) / len(strips)
        figure.text(0.23, top - height / 2, label.replace(", ", "\n"), ha="right", va="center", fontsize=6)
        for column, (file, words) in enumerate(pictures):
            axes = figure.add_axes((0.24 + width * column, top - height, 0.97 * width, 0.97 * height))
            axes.imshow(Image.open(file).convert("RGB"))
            axes.text(0.5, -0.04, words, ha="center", va="top", fontsize=6, transform=axes.transAxes)
            axes.set_axis_off()
    return figure


def _trade_off(grid: Grid, rows: list[Row], out: Path) -> Figure:
    figure, column = Figure(figsize=(COLUMN, 2.3), layout="constrained"), _leakage(grid)
    axes = figure.subplots()
    for row, marker in zip((row for row in rows if "mean" in row["figures"][column]), itertools.cycle("osD^vPX")):
        accuracies = [of_run("accuracy", read_results(out / run)) for run in row["runs"]]
        if known := [each for each in accuracies if each is not None]:
            (x, across), (y, up) = _spread(known), _spread(row["figures"][column]["values"])
            axes.errorbar(x, y, up, across, marker, markersize=4, linewidth=0.7, label=_label(row, rows))
    axes.set(xlabel=title_of("accuracy"), ylabel=title_of(column), ylim=_limits(column))
    figure.legend(frameon=False, fontsize=6, loc="outside right upper")
    return figure


def _sweep(grid: Grid, rows: list[Row], out: Path) -> Figure:
    figure, column, (key,) = Figure(figsize=(COLUMN, 2.1), layout="constrained"), _leakage(grid), grid.table.sweep
    axes, lines = figure.subplots(), dict[str, list[Row]]()
    for row in (row for row in rows if "mean" in row["figures"][column]):
        lines.setdefault(_label(row, rows, without=key), []).append(row)
    for label, own in lines.items():
        means, spreads = zip(*(_spread(row["figures"][column]["values"]) for row in own), strict=True)
        if own[0]["labels"][key] == UNSWEPT:
            axes.axhline(means[0], color="grey", linestyle="--", linewidth=0.8, label=label)
            continue
        axes.errorbar(
            [row["labels"][key] for row in own], means, spreads, fmt="o-", markersize=3, linewidth=0.8, label=label
        )
    axes.set(xlabel=key, ylabel=title_of(column), ylim=_limits(column))
    axes.legend(frameon=False)
    return figure


def _limits(column: str) -> tuple[float, float] | None:
    """A share gets its whole range, so that noise does not look like an effect."""
    return (-0.03, 1.03) if column in SHARES else None


def _leakage(grid: Grid) -> str:
    return next((column for column in grid.table.columns if column != "accuracy"), "accuracy")


def _spread(values: list[float]) -> tuple[float, float]:
    return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else 0.0


def _label(row: Row, rows: list[Row], without: str = "") -> str:
    """What sets it apart from the other rows."""
    varied = [key for key in row["labels"] if key != without and len({each["labels"][key] for each in rows}) > 1]
    varied = [key for key in varied if row["labels"][key] != UNSWEPT]
    names = (f"{key.rpartition('.')[2]} " * ("." in key) + row["labels"][key] for key in varied)
    return ", ".join(names) or row["labels"]["attack"]


DRAWERS: dict[str, Callable[[Grid, list[Row], Path], Figure]] = {
    "pictures": _pictures,
    "scores": _scores,
    "adversarial": _adversarial,
    "trade-off": _trade_off,
    "sweep": _sweep,
}
