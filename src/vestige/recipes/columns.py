"""The figures that a table can show, and where `results.json` has them."""

from typing import Any

from vestige.errors import InputError
from vestige.metrics.catalogue import METRICS
from vestige.recipes.recipe import Table
from vestige.report.wording import VERDICT_TITLES
from vestige.results import Results
from vestige.results.classes import Fid

OF_IMAGES = {
    "top1": "Top-1",
    "top5": "Top-5",
    "top1_among_private": "Closed top-1",
    "verified": "Verified",
    "confirmed": "Confirmed",
    "exposure": "Exposure",
    "knn_distance": "KNN distance",
    "face_distance": "Face distance",
    "face_top1": "Face top-1",
    "fid": "FID",
    "fid_of_successes": "FID of successes",
    "precision": "Precision",
    "recall": "Recall",
    "density": "Density",
    "coverage": "Coverage",
    "mse": "MSE",
    "psnr": "PSNR",
    "ssim": "SSIM",
    "simba.success_rate": "SimBA's success",
    "simba.mean_l2": "SimBA's mean l2",
    "target_accepts": "The model accepts",
    "queries": "Queries",
    "prepare_seconds": "Preparing (s)",
    "invert_seconds": "Searching (s)",
}
OF_MEMBERSHIP = {"membership.auc": "Membership AUC", "membership.tpr_at_1_percent_fpr": "TPR at 1% FPR"}
OF_RUNS = {"accuracy": "Test accuracy", "shift": "FID of public data", **VERDICT_TITLES, **OF_MEMBERSHIP}
OPEN_ENDED = "attributes.", "defence."


def title_of(column: str) -> str:
    return (OF_IMAGES | OF_RUNS).get(column) or column.partition(".")[2] or column


def check_columns(table: Table) -> None:
    known = [*OF_IMAGES, *OF_RUNS, *METRICS]
    problems = [
        f"There is no column {column!r}. Choose from: {', '.join(known)}, attributes.NAME, defence.NAME."
        for column in table.columns
        if column not in known and not column.startswith(OPEN_ENDED)
    ]
    compared = set[str]().union(*table.paper.values(), *table.expected.values())
    problems += [f"`paper` or `expected` has {name}, which `columns` lacks." for name in compared - {*table.columns}]
    if problems:
        raise InputError(*problems)


def of_images(column: str, figures: object) -> float | None:
    """`figures` are those of an attack or a control."""
    group, _, key = ("metrics", "", column) if column in METRICS else column.partition(".")
    value: Any = (getattr(figures, group, None) or {}).get(key) if key else getattr(figures, group, None)
    return value.value if isinstance(value, Fid) else value


def of_run(column: str, results: Results) -> float | None:
    model = results.run.models[0]
    if column in VERDICT_TITLES:
        return sum(described.verdict == column for described in results.classes)
    if column in OF_MEMBERSHIP:
        return getattr(results.membership, column.partition(".")[2], None)
    if column.startswith("defence."):
        return (model.defence or {}).get("measured", {}).get(column.removeprefix("defence."))
    if column == "accuracy" and len(results.run.models) == 1:
        # A model folder's record knows nothing of what a server does to the outputs.
        recorded = None if results.run.output_defence else model.recorded_test_accuracy
        return model.test_accuracy if recorded is None else recorded
    return results.shift.value if column == "shift" and results.shift else None
