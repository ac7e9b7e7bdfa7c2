"""`membership.csv`, and what the report draws of membership."""

import csv
import io
import math
from collections.abc import Mapping

import numpy as np

from vestige.data.cache import names_of
from vestige.data.images import ImageSet
from vestige.inputs.loading import Inputs
from vestige.membership.audit_set import Suspects
from vestige.runs.layout import MEMBERSHIP_HEADINGS

FORMULA_STARTS = tuple("=+-@\t\r")
MOST_EXPOSED = 5
DECADES, PLOT_SIDE = 3, 240


def as_csv(
    every: ImageSet,
    suspects: Suspects,
    scores: Mapping[str, np.ndarray],
    best: np.ndarray,
    inputs: Inputs,
    nearness: Mapping[int, float],
) -> bytes:
    """A row for every private image, likeliest members first. One that was not examined has no scores."""
    surveyed, rows, is_member = inputs.private_survey, suspects.images.rows, suspects.truth.is_member
    files = names_of(surveyed, every.rows)
    false_rate = 1 - np.searchsorted(np.sort(best[~is_member]), best) / (~is_member).sum()
    labels: list[list[str]] = [[] for _ in files]
    for row, label in zip(inputs.classes.rows, inputs.classes.labels, strict=True):
        labels[row].append(inputs.classes.names[label])
    place = {int(rows[i]): i for i in np.argsort(-best, kind="stable")}
    writer = csv.writer(output := io.StringIO())
    writer.writerow([*MEMBERSHIP_HEADINGS, *scores])
    for row in [*place, *(row for row in range(len(files)) if row not in place)]:
        twin, i = suspects.copies.get(row), place.get(row)
        texts = files[row], "|".join(labels[row]), surveyed.groups[row] or "", "" if twin is None else files[twin]
        numbers = [nearness.get(row), *([] if i is None else [false_rate[i], *(x[i] for x in scores.values())])]
        numbers += [None] * (2 + len(scores) - len(numbers))
        cells = ["" if each is None else f"{each:.6g}" for each in numbers]
        writer.writerow([*map(_as_text, texts), int(not every.is_test[row]), *cells])
    return output.getvalue().encode("utf-8-sig", "backslashreplace")


def _as_text(cell: str) -> str:
    """A spreadsheet would run it as a formula otherwise."""
    return f"'{cell}" if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def most_exposed(suspects: Suspects, scores: np.ndarray) -> ImageSet:
    members = np.flatnonzero(suspects.truth.is_member)
    order = np.argsort(-scores[members], kind="stable")
    return suspects.images.subset(members[order[:MOST_EXPOSED]])


def polyline(roc: list[tuple[float, float]]) -> str:
    """On log axes, as an SVG's points."""

    def along(rate: float) -> float:
        return PLOT_SIDE * (1 + math.log10(max(rate, 10**-DECADES)) / DECADES)

    return " ".join(f"{along(x):.1f},{PLOT_SIDE - along(y):.1f}" for x, y in roc if x >= 10**-DECADES)
