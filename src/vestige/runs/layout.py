"""The names of a run folder's files."""

from pathlib import Path

from vestige.core import files
from vestige.runs.folder import unused_name

PICTURES = "reconstructions"
REPORT = "report.html"
RESULTS = "results.json"
SUMMARY_MARK = b"<!-- vestige -->\n"
MEMBERSHIP_HEADINGS = "file", "class", "group", "copy_of", "member", "nearness", "fpr"
PRIVATE_REPORT_NOTICE = b"<b>This report contains private images.</b>"


def kind_of_report(page: bytes) -> files.Kind:
    return "private" if PRIVATE_REPORT_NOTICE in page else "shareable"


def summary_in(folder: Path) -> Path:
    return _own_file(folder / "summary.md", SUMMARY_MARK)


def table_in(folder: Path) -> Path:
    return _own_file(folder / "membership.csv", ",".join(MEMBERSHIP_HEADINGS).encode("utf-8-sig"))


def _own_file(path: Path, start: bytes) -> Path:
    """Returns `path`, numbered if a file of the user's has that name."""
    return unused_name(path, lambda each: each.is_file() and each.read_bytes().startswith(start))
