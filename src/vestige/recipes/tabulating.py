"""Gathers a grid's audits into one table, over the seeds."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from vestige.recipes.columns import of_images, of_run
from vestige.recipes.grid import Grid, Row
from vestige.report.wording import CONTROL_TITLES
from vestige.results import Results, read_results

UNSWEPT = "any"
INPUT_RECOVERY = "This attack recovers single inputs from their scores, so its figures are not those of a class."


Side = tuple[str, list[Results]]
"""An attack, and the runs that have it."""


def tabulate(grid: Grid, out: Path) -> dict[str, Any]:
    audits = [(row, [read_results(cell.path) for cell in row.cells if cell.is_done]) for row in grid.rows]
    sides = {
        row.key(attack): (attack, [run for run in runs if attack in run.attacks])
        for row, runs in audits
        for attack in _attacks_of(row, runs)
    }
    groups = [list(own) for _, own in itertools.groupby(audits, lambda each: list(each[0].labels.values())[:-1])]
    audited = [tuple(cell.path for row, _ in group for cell in row.cells) for group in groups]
    rows, places = [], defaultdict[tuple[Path, ...], list[int]](list)
    for place, paths in enumerate(audited):
        places[paths].append(place)
    for place, (group, paths) in enumerate(zip(groups, audited, strict=True)):
        own = [*_attack_rows(grid, group, sides, out), *_control_rows(grid, group)]
        # Such as the undefended model, in a sweep of a defence.
        alike = [other for other in places[paths] if _differ_by_sweep(grid, group, groups[other])]
        if not alike:
            rows += own
        elif place < alike[0]:
            rows += [row | {"labels": row["labels"] | dict.fromkeys(grid.table.sweep, UNSWEPT)} for row in own]
    table = grid.table
    described: dict[str, Any] = {"title": table.title or grid.name, "note": table.note, "seeds": list(grid.seeds)}
    described |= {"retrained": grid.retrains, "columns": list(table.columns), "baseline": table.baseline}
    return {**described, "rows": rows}


def _differ_by_sweep(grid: Grid, first: Sequence[tuple[Row, Any]], second: Sequence[tuple[Row, Any]]) -> bool:
    differences = {axis for axis, label in first[0][0].labels.items() if label != second[0][0].labels[axis]}
    return bool(differences) and differences == grid.table.sweep.keys()


def _attacks_of(row: Row, runs: Sequence[Results]) -> list[str]:
    return list(dict.fromkeys([name for run in runs for name in run.attacks] or row.attacks))


def _attack_rows(
    grid: Grid, audits: Sequence[tuple[Row, list[Results]]], sides: dict[str, Side], out: Path
) -> Iterator[dict[str, Any]]:
    baseline = grid.table.baseline
    axis = "defence" if baseline and any(row.labels.get("defence") == baseline for row in grid.rows) else "attack"
    for row, attack in [(each, name) for each, runs in audits for name in _attacks_of(each, runs)]:
        labels, runs = row.labels | {"attack": row.attack_label(attack)}, sides[row.key(attack)][1]
        other = baseline and labels[axis] != baseline and sides.get("/".join((labels | {axis: baseline}).values()))
        figures = {}
        for column in grid.table.columns:
            values = [of_images(column, run.attacks[attack]) for run in runs]
            figures[column] = _summary(values) or _summary([of_run(column, run) for run in runs])
            if other and column != "top1" and (lead := _lead(column, (attack, runs), other)):
                figures[column]["lead"] = lead
            if (paper := grid.table.paper.get(row.key(attack), {}).get(column)) is not None:
                figures[column]["paper"] = paper
            if (expected := grid.table.expected.get(row.key(attack), {}).get(column)) is not None:
                is_met = "mean" in figures[column] and expected[0] <= figures[column]["mean"] <= expected[1]
                figures[column] |= {"expected": list(expected), "as_expected": is_met}
        yield {
            "labels": labels,
            "attack": attack,
            "control": False,
            "cautions": _cautions(attack, runs),
            "figures": figures,
            "lead": _lead("top1", (attack, runs), other) if other else None,
            "runs": [cell.path.relative_to(out).as_posix() for cell in row.cells if cell.is_done],
            "failed": sum(not cell.is_done for cell in row.cells),
        }


def _cautions(attack: str, runs: Sequence[Results]) -> list[str]:
    own = [INPUT_RECOVERY for run in runs if run.attacks[attack].threat == "input"]
    return list(dict.fromkeys([*own, *(caution for run in runs for caution in run.cautions.values())]))


def _control_rows(grid: Grid, audits: Sequence[tuple[Row, list[Results]]]) -> Iterator[dict[str, Any]]:
    """For each seed, the strongest that any of the attacks' audits had."""
    runs = sorted((run for _, own in audits for run in own), key=lambda run: run.run.seed)
    by_seed = [list(same) for _, same in itertools.groupby(runs, lambda run: run.run.seed)]

    def strongest(control: str, same: Sequence[Results]) -> object:
        return max((getattr(run.controls, control) for run in same), key=lambda x: (x.top1 or 0, x.verified or 0))

    controls = {title: [strongest(control, same) for same in by_seed] for control, title in CONTROL_TITLES.items()}
    paired = ([a.mean_image for run in same for a in run.attacks.values() if a.mean_image] for same in by_seed)
    controls["Mean public image"] = [each[0] for each in paired if each]
    for title, each_seed in controls.items():
        figures = {column: _summary([of_images(column, each) for each in each_seed]) for column in grid.table.columns}
        if any(figures.values()):
            labels = audits[0][0].labels | {"attack": title}
            unrun: dict[str, Any] = {"lead": None, "runs": [], "failed": 0}
            yield {"labels": labels, "control": True, "cautions": [], "figures": figures, **unrun}


def _summary(values: Sequence[float | None]) -> dict[str, Any]:
    if not (known := [value for value in values if value is not None]):
        return {}
    return {"mean": statistics.mean(known), "min": min(known), "max": max(known), "values": known}


def _lead(column: str, *sides: Side) -> dict[str, Any] | None:
    """With a paired 95% interval. A class is one trial, and its seeds are averaged."""
    by_seed = [
        {run.run.seed: shares for run in runs if (shares := (run.attacks[attack].by_class or {}).get(column))}
        for attack, runs in sides
    ]
    threats = {run.attacks[attack].threat for attack, runs in sides for run in runs}
    if len(threats) > 1 or not (seeds := sorted(set.intersection(*map(set, by_seed)))):
        return None
    own, other = (np.mean([each[seed] for seed in seeds], 0) for each in by_seed)
    lead = float((gains := own - other).mean())
    if len(gains) < 2:
        return {"mean": lead, "interval": [-1.0, 1.0]}
    reach = float(stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains))
    if np.allclose(gains, lead):  # So many of all classes could differ, and none of these.
        reach = 1 - 0.05 ** (1 / len(gains))
    return {"mean": lead, "interval": [max(lead - reach, -1.0), min(lead + reach, 1.0)]}
