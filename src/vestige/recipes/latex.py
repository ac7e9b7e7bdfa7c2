"""A table for a paper: booktabs, means and deviations, and no wider than its column."""

import itertools
import re
import statistics
from collections.abc import Mapping
from typing import Any

from vestige.recipes.columns import title_of
from vestige.recipes.formats import Table, caption_of, footnotes_of, heading_of, lead_of, led_columns, marks_of, rounded

GREEK = {"α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "epsilon", "λ": "lambda", "μ": "mu", "σ": "sigma"}
COMMANDS = "|".join([*GREEK.values(), "ell", "infty", "times", "pm", "le", "ge"])
MATHEMATICS = re.compile(
    rf"(\$(?=[^$]*[\\_^])(?:[A-Za-z0-9 =+.,-]|\\(?:{COMMANDS})(?![A-Za-z])|[_^](?:[A-Za-z0-9]|\{{[A-Za-z0-9]+\}}))+\$)"
)
"""Only what can do nothing but print."""
ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    **{letter: f"$\\{name}$" for letter, name in (GREEK | {"ℓ": "ell"}).items()},
}
SHORTER = {"Unoptimised samples": "Prior", "Public look-alikes": "Look-alikes", "Real private images": "Real"}
WITHIN_THE_COLUMN = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def text(value: str) -> str:
    parts = MATHEMATICS.split(" ".join(value.split()))
    return "".join(part if place % 2 else part.translate(str.maketrans(ESCAPES)) for place, part in enumerate(parts))


def as_latex(table: Table) -> str:
    """Several attacks stand side by side. With one, its figures do."""
    attacks = {row["labels"]["attack"] for row in table["rows"] if not row["control"]}
    header, groups, labels = _by_attack(table) if len(attacks) > 1 else _by_figure(table)
    lines = [
        rf"\begin{{tabular}}{{@{{}}{'l' * labels}{'c' * (len(header) - labels)}@{{}}}}",
        r"\toprule",
        _line(header),
    ]
    for group in groups:
        lines += [r"\midrule", *map(_line, group)]
    lead = " A lead has its paired 95% interval, and is in top-1 unless named." * bool(table["baseline"])
    caption = text(f"{table['title']}. {caption_of(table, 'standard deviation')}{lead}")
    notes = [rf"\par{{\raggedright\scriptsize {text(note)}\par}}" for note in footnotes_of(table)]
    opening = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
    ]
    closing = [r"\bottomrule", r"\end{tabular}}", r"\par\smallskip", *notes, r"\end{table}", ""]
    return "\n".join([*opening, rf"\caption{{{caption}}}\smallskip", WITHIN_THE_COLUMN, *lines, *closing])


Layout = tuple[list[str], list[list[list[str]]], int]
"""The header, the groups of lines, and how many cells of a line are labels."""


def _by_attack(table: Table) -> Layout:
    rows, groups = table["rows"], []
    first = {row["labels"]["attack"]: row for row in reversed(rows)}
    names = sorted(dict.fromkeys(row["labels"]["attack"] for row in rows), key=lambda name: first[name]["control"])
    for labels, group in itertools.groupby(rows, lambda row: list(row["labels"].values())[:-1]):
        cells = {row["labels"]["attack"]: _cells(table, row) for row in group}
        lines = [[title, *(cells.get(name, {}).get(title, "") for name in names)] for title in _titles(table)]
        lines = [line for line in lines if any(line[1:])]
        groups.append([[*(text(x) * (not place) for x in labels), *line] for place, line in enumerate(lines)])
    axes = [text(heading_of(axis)) for axis in rows[0]["labels"]][:-1]
    return [*axes, "", *(_name(table, first[name]) for name in names)], groups, len(axes) + 1


def _by_figure(table: Table) -> Layout:
    def line(row: Mapping[str, Any]) -> list[str]:
        labels = [*map(text, list(row["labels"].values())[:-1]), _name(table, row)]
        return [*labels, *(_cells(table, row).get(title, "") for title in _titles(table))]

    groups = [[line(row) for row in table["rows"] if row["control"] == is_control] for is_control in (False, True)]
    axes = [text(heading_of(axis)) for axis in table["rows"][0]["labels"]]
    return [*axes, *_titles(table)], list(filter(None, groups)), len(axes)


def _titles(table: Table) -> list[str]:
    filled = {title for row in table["rows"] for title in _cells(table, row)}
    titles = [text(title_of(column) + end) for column in table["columns"] for end in ("", ", published")]
    return [title for title in (*titles, *map(text, led_columns(table).values())) if title in filled]


def _cells(table: Table, row: Mapping[str, Any]) -> dict[str, str]:
    cells = {}
    for column, figure in row["figures"].items():
        if "mean" in figure:
            spread = len(figure["values"]) > 1 and rounded(column, figure, statistics.stdev(figure["values"]))
            cells[title_of(column)] = rounded(column, figure, figure["mean"]) + (
                rf"{{\tiny$\pm${spread}}}" if spread else ""
            )
        if "paper" in figure:
            cells[f"{title_of(column)}, published"] = f"{figure['paper']:g}"
    for column, title in led_columns(table).items():
        if lead := lead_of(row, column):
            reach = (lead["interval"][1] - lead["interval"][0]) / 2
            cells[title] = rf"${lead['mean']:+.2f}${{\tiny$\pm${reach:.2f}}}"
    return {text(title): cell for title, cell in cells.items()}


def _name(table: Table, row: Mapping[str, Any]) -> str:
    name, marks = row["labels"]["attack"], ",".join(marks_of(table)[each] for each in row["cautions"])
    name = SHORTER.get(name, name) + f" ({row['failed']} failed)" * bool(row["failed"])
    return text(name) + rf"\textsuperscript{{{marks}}}" * bool(marks)


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
