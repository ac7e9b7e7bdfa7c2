"""Marks an earlier run's files as stale, so that they never pass for those of a later command that did not finish."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock

from vestige.core import files
from vestige.core.config import read_toml
from vestige.errors import InputError
from vestige.results import as_json, read_results
from vestige.runs.folder import LOCK, require_free
from vestige.runs.layout import REPORT, RESULTS, SUMMARY_MARK, kind_of_report, summary_in

STALE = "This result is stale: a later audit into its folder has not finished, and may be of another model."
BANNER = f'<p style="background:#b3382c;color:#fff;padding:1rem;max-width:none"><b>{STALE}</b></p>'.encode()


def mark_stale(folder: Path) -> None:
    """Marks an earlier audit's files, so that they cannot pass for this one's until `publish` replaces them."""
    report = folder / REPORT
    if report.is_file() and BANNER not in report.read_bytes():
        page = report.read_bytes().replace(b"<body>", b"<body>" + BANNER, 1)
        files.write(report, page, kind_of_report(page))
    summary = summary_in(folder)
    if summary.exists():
        files.write(summary, SUMMARY_MARK + f"{STALE}\n".encode(), "shareable")
    with contextlib.suppress(InputError):
        results = read_results(folder)
        if not results.stale:
            marked = replace(results, stale=True, cautions={"stale": STALE, **results.cautions})
            files.write(folder / RESULTS, as_json(marked), "shareable")


@contextlib.contextmanager
def marking_stale_on_error(keywords: Mapping[str, Any], kind: str = "run") -> Iterator[None]:
    """Marks the folder of a command whose options cannot even be read."""
    try:
        yield
    except InputError:
        mark_stale_for(keywords, kind)
        raise


def mark_stale_for(keywords: Mapping[str, Any], kind: str) -> None:
    """Marks the folder that unchecked options name, if it is one of ours and no process is working in it."""
    with contextlib.suppress(InputError, OSError, TypeError, ValueError, KeyError):
        folder = Path(keywords.get("out") or read_toml(Path(keywords["config"]).expanduser())["out"]).expanduser()
        if keywords.get("dry_run") is not True and require_free(folder, kind):
            with filelock.FileLock(folder / LOCK, blocking=False):
                mark_stale(folder)
