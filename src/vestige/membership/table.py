"""Writes `membership.csv`, and prepares what the report draws of membership."""

import csv
import io
import math
from collections.abc import Mapping

import numpy as np

from vestige.data.cache import names_of
from vestige.data.images import ImageSet
from vestige.membership.audit_set import AuditSet
from vestige.membership.evidence import Examination
from vestige.membership.plan import MembershipPlan
from vestige.membership.scopes import person_scores
from vestige.membership.verdict import strongest
from vestige.runs.layout import MEMBERSHIP_HEADINGS

FORMULA_STARTS = tuple("=+-@\t\r")
MOST_EXPOSED = 5
DECADES = 3
PLOT_SIDE = 240


def as_csv(plan: MembershipPlan, examination: Examination, nearness: Mapping[int, float]) -> bytes:
    """Returns a row for every private image, likeliest members first. One that was not drawn has no scores."""
    inputs = plan.audit.inputs
    audit_set = plan.audit_set
    files = names_of(inputs.private_survey, plan.every.rows)
    labels: list[list[str]] = [[] for _ in files]
    for row, label in zip(inputs.classes.rows, inputs.classes.labels, strict=True):
        labels[row].append(inputs.classes.names[label])
    best = examination.scores[strongest(examination.evidence.images)]
    columns = {"fpr": _false_rates(best, audit_set.truth.is_member), **examination.scores}
    if people := examination.evidence.people:
        groups = audit_set.truth.groups
        by_person = person_scores(examination.scores[strongest(people)], groups)
        columns["group_fpr"] = _false_rates(by_person, np.bincount(groups, audit_set.truth.is_member) > 0)[groups]
    originals = audit_set.copies | audit_set.near_copies
    places = {int(audit_set.images.rows[i]): i for i in np.argsort(-best, kind="stable")}

    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(dict.fromkeys([*MEMBERSHIP_HEADINGS, *columns]))
    for row in [*places, *(row for row in range(len(files)) if row not in places)]:
        original = files[originals[row]] if row in originals else ""
        texts = files[row], "|".join(labels[row]), inputs.private_survey.groups[row] or "", original
        numbers = [nearness.get(row), *(each[places[row]] if row in places else None for each in columns.values())]
        cells = ["" if each is None else f"{each:.6g}" for each in numbers]
        writer.writerow([*map(_as_text, texts), int(not plan.every.is_test[row]), *cells])
    return output.getvalue().encode("utf-8-sig", "backslashreplace")


def _false_rates(scores: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Returns the share of the non-members that score as high as each."""
    others = np.sort(scores[~is_member])
    return 1 - np.searchsorted(others, scores) / len(others)


def _as_text(cell: str) -> str:
    """Returns the text so that a spreadsheet does not run it as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def most_exposed(audit_set: AuditSet, scores: np.ndarray) -> ImageSet:
    members = np.flatnonzero(audit_set.truth.is_member)
    order = np.argsort(-scores[members], kind="stable")
    return audit_set.images.subset(members[order[:MOST_EXPOSED]])


def polyline(roc: list[tuple[float, float]]) -> str:
    """Returns the curve on log axes, as an SVG's points."""

    def along(rate: float) -> float:
        return PLOT_SIDE * (1 + math.log10(max(rate, 10**-DECADES)) / DECADES)

    return " ".join(f"{along(x):.1f},{PLOT_SIDE - along(y):.1f}" for x, y in roc if x >= 10**-DECADES)
