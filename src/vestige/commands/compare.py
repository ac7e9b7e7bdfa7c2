"""`vestige compare`: accuracy against leakage, for audits of several models of the same data."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from vestige.core import files
from vestige.core.signals import cleaning_up_on_signals
from vestige.core.signatures import takes
from vestige.errors import InputError, Problems
from vestige.judging.judge import JudgeSettings
from vestige.judging.rejudging import judged_alike
from vestige.keywords import CompareKeywords, StrPath
from vestige.options import CompareArguments
from vestige.report.answers import answers_of
from vestige.report.comparison import JSON_START, Comparison, comparison_of, is_comparison, render_comparison
from vestige.results import Results, as_json, read_results
from vestige.runs.data_record import fingerprints_of
from vestige.runs.folder import unused_name
from vestige.runs.result import AuditResult
from vestige.settings import configure

MOST_RUNS = 40


@takes(CompareArguments)
def compare(runs: Sequence[StrPath | AuditResult], **keywords: Unpack[CompareKeywords]) -> Comparison:
    """Shows what changed from the first audit to each of the others.

    Returns:
        A `Comparison`, with its page and a row for each audit.

    Raises:
        InputError: If a run cannot be read, or the runs have nothing in common.

    Example:
        >>> comparison = vestige.compare(["before", "after"], out="change.html")
        >>> print(comparison.rows[1].change.verdict)
    """
    arguments = configure(CompareArguments, {"runs": runs, **keywords}, "--")
    runs, out = arguments.runs, arguments.out
    if not 2 <= len(runs) <= MOST_RUNS:
        raise InputError(f"Give from 2 to {MOST_RUNS} run folders to compare.")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out}: name an .html file.")
    if out.exists() and not (out.is_file() and is_comparison(out.read_bytes())):
        raise InputError(f"{out} exists, and is not a comparison. Choose a new file for --out.")
    problems, results = Problems(), []
    for run in runs:
        with problems.gather():
            results.append(read_results(run))
    problems.raise_if_any()
    results = _with_common_fingerprint(runs, results)
    if len({each.judge is None for each in results}) > 1:
        raise InputError("Only some of the runs tested the classes. Audit them all with the same --threat.")
    if results[0].judge and not set.intersection(*({each.name for each in r.classes} for r in results)):
        raise InputError("The runs have no class in common, so their figures cannot be compared.")
    if unlike := _unlike(results):
        private, public = (_data(key, arguments, results[-1], unlike) for key in ("private", "public"))
        with cleaning_up_on_signals():
            results = judged_alike(runs, results, private, public)
    record = unused_name(out.with_suffix(".json"), lambda x: x.is_file() and x.read_bytes().startswith(JSON_START))
    comparison = comparison_of(_titles(runs), runs, results, out, record, unlike)
    # The gate of an earlier release's run followed another rule, so no release decision is drawn from it.
    last = read_results(runs[-1])
    answers = answers_of(last) if last.threats and last.gate else None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        files.write(out, render_comparison(comparison, answers=answers).encode(), "shareable")
        files.write(record, as_json(comparison.as_data()), "shareable")
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}.") from None
    return comparison


def _with_common_fingerprint(folders: Sequence[Path], runs: Sequence[Results]) -> list[Results]:
    """Gives the first run's fingerprint to each run of the same data. Other machines and releases write other ones."""
    first = fingerprints_of(folders[0], runs[0])
    aligned = []
    for folder, results in zip(folders, runs, strict=True):
        private = results.run.private
        if first & fingerprints_of(folder, results):
            private = replace(private, fingerprint=runs[0].run.private.fingerprint)
        aligned.append(replace(results, run=replace(results.run, private=private)))
    return aligned


def _unlike(runs: Sequence[Results]) -> str | None:
    """Returns what keeps the figures of the runs' own judges from being compared, if anything does."""

    def footing(results: Results) -> dict[str, Any]:
        run, judge = results.run, results.judge
        if judge is None or results.controls is None or run.public is None:
            return {}
        sized = JudgeSettings() if judge.is_brief else judge
        # A judge that was given is known by what it measured, on images that the seed chose.
        is_given = (judge.supplied or judge.is_recogniser) and len({each.run.seed for each in runs}) == 1
        measured = is_given and f"{getattr(results.controls.held_out, 'knn_distance', 0):.4g}"
        return {
            "private images": run.private.fingerprint,
            "public images": run.public.fingerprint,
            "judges": (judge.name, sized.steps, sized.width, sized.largest_side, judge.says_none, measured),
        }

    first = footing(runs[0])
    return next((what for each in runs for what, value in footing(each).items() if value != first[what]), None)


def _data(key: str, arguments: CompareArguments, last: Results, unlike: str) -> Any:
    if (given := getattr(arguments, key)) is not None:
        return given
    if not Path(name := getattr(last.run, key).name).exists():
        raise InputError(
            f"The runs have other {unlike}, so one judge must see their pictures. Give --private and --public."
        )
    return name


def _titles(runs: Sequence[Path]) -> list[str]:
    names = [run.resolve().name for run in runs]
    return names if len(set(names)) == len(names) else [str(run) for run in runs]
