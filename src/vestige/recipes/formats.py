"""A table as Markdown and CSV. The recipe's text stays text in each."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from vestige.recipes.columns import title_of
from vestige.report.markdown import escaped

Table = Mapping[str, Any]


def as_markdown(table: Table) -> str:
    header, *rows = ("| " + " | ".join(map(escaped, cells)) + " |" for cells in _cells(table))
    rule = "|" + "---|" * len(_cells(table)[0])
    notes = [f"{escaped(note)}\n" for note in footnotes_of(table)]
    return "\n".join(
        [f"## {escaped(table['title'])}", "", escaped(caption_of(table)), "", header, rule, *rows, "", *notes]
    )


def as_csv(table: Table) -> str:
    """The numbers are unrounded."""

    def text(value: str) -> str:
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value

    pairs = [(column, part) for column in table["columns"] for part in ("mean", "min", "max", "paper")]
    led = led_columns(table)
    leads = [
        f"{column}_lead{end}".removeprefix("top1_" * (column == "top1"))
        for column in led
        for end in ("", "_low", "_high")
    ]
    writer = csv.writer(output := io.StringIO())
    names = [f"{column}_{part}".removesuffix("_mean") for column, part in pairs]
    writer.writerow([*table["rows"][0]["labels"], "control", "failed", *names, *leads, "cautions"])
    for row in table["rows"]:
        found = (lead_of(row, column) for column in led)
        lead = [value for each in found for value in ([each["mean"], *each["interval"]] if each else [None] * 3)]
        figures = [row["figures"][column].get(part) for column, part in pairs]
        labels, cautions = map(text, row["labels"].values()), text(" ".join(row["cautions"]))
        writer.writerow([*labels, int(row["control"]), row["failed"], *figures, *lead, cautions])
    return output.getvalue()


def heading_of(axis: str) -> str:
    """A swept setting goes by its own name."""
    return axis.rpartition(".")[2].capitalize()


def lead_of(row: Mapping[str, Any], column: str) -> Mapping[str, Any] | None:
    lead: Mapping[str, Any] | None = row["lead"] if column == "top1" else row["figures"][column].get("lead")
    return lead


def led_columns(table: Table) -> dict[str, str]:
    """Those that have a lead over the baseline, with that lead's title."""
    others = [each for each in table["columns"] if any("lead" in row["figures"][each] for row in table["rows"])]
    titles = {"top1": f"Lead over {table['baseline']}"} | {each: f"{title_of(each)}, lead" for each in others}
    return titles if table["baseline"] else {}


def caption_of(table: Table, spread: str = "range") -> str:
    seeds, models = (
        ", ".join(map(str, table["seeds"])),
        "Each trains its own model" if table["retrained"] else "They share one model",
    )
    counted = (
        f"Seed {seeds}."
        if len(table["seeds"]) == 1
        else f"Means over the seeds {seeds}, with their {spread}. {models}."
    )
    return f"{counted} {table['note']}".strip()


def marks_of(table: Table) -> dict[str, str]:
    """A number for each caution."""
    cautions = dict.fromkeys(caution for row in table["rows"] for caution in row["cautions"])
    return {caution: str(number) for number, caution in enumerate(cautions, 1)}


def footnotes_of(table: Table) -> list[str]:
    return [f"({mark}) {caution}" for caution, mark in marks_of(table).items()]


def _cells(table: Table) -> list[list[str]]:
    rows, columns = table["rows"], table["columns"]
    papers = {column for row in rows for column in columns if "paper" in row["figures"][column]}
    header = [heading_of(axis) for axis in rows[0]["labels"]]
    header += [title for column in columns for title in (title_of(column), *["Paper"] * (column in papers))]
    lines = [header + [f"{title} (95%)" for title in led_columns(table).values()]]
    for row in rows:
        line = list(row["labels"].values())
        line[-1] += f" ({', '.join(marks_of(table)[each] for each in row['cautions'])})" * bool(row["cautions"])
        line[-1] += f" ({row['failed']} failed)" * bool(row["failed"])
        for column in columns:
            figure = row["figures"][column]
            line += [
                _measured(column, figure),
                *[f"{figure['paper']:g}" if "paper" in figure else ""] * (column in papers),
            ]
        for lead in (lead_of(row, column) for column in led_columns(table)):
            line.append("{:.2f} ({:.2f} to {:.2f})".format(lead["mean"], *lead["interval"]) if lead else "")
        lines.append(line)
    return lines


def rounded(column: str, figure: Mapping[str, Any], value: float) -> str:
    size, is_count = abs(figure["mean"]), all(isinstance(each, int) for each in figure["values"])
    is_fine = column in ("mse", "accuracy") or column.startswith("defence.")
    digits = 0 if size >= 100 or column.endswith("_seconds") else 1 if size >= 10 else 3 if is_fine else 2
    return f"{value:,.{0 if is_count else digits}f}"


def _measured(column: str, figure: Mapping[str, Any]) -> str:
    if "mean" not in figure:
        return ""
    mean, low, high = (rounded(column, figure, figure[part]) for part in ("mean", "min", "max"))
    return mean if low == high else f"{mean} ({low} to {high})"
