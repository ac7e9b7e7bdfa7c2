"""Writes a finished audit's files. `results.json` goes last, so it never describes other files."""

import contextlib
import filecmp
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vestige.core import files
from vestige.data.images import ImageSet, as_png
from vestige.errors import InputError
from vestige.results import Results, as_json, read_results
from vestige.results.classes import ClassResult
from vestige.runs.folder import WORK, unused_name
from vestige.runs.layout import PICTURES, REPORT, RESULTS, SUMMARY_MARK, kind_of_report, summary_in, table_in

MOST_NAME_BYTES = 120
UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[. ]|[. ]\Z|(?i:^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)).)')


def folder_names(class_names: Sequence[str]) -> list[str]:
    """Each name as one folder that is valid, and distinct, on every file system."""
    folders, taken = [], set()
    for index, name in enumerate(class_names):
        escaped = UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
        folder = escaped.encode()[:MOST_NAME_BYTES].decode(errors="ignore")
        if not folder or folder != escaped or folder.casefold() in taken:
            folder += f"%~{index}"
        taken.add(folder.casefold())
        folders.append(folder)
    return folders


def saved_pictures(folder: Path, attack: str, described: ClassResult) -> list[Path]:
    """Those of one class that a run folder still has."""
    pictures = (folder / PICTURES).resolve()
    paths = (pictures / attack / described.folder / f"{n}.png" for n in range(described.attacks[attack].images))
    return [file for file in paths if file.is_file() and file.resolve().is_relative_to(pictures)]


def require_replaceable(folder: Path) -> None:
    """Windows cannot replace a file that a spreadsheet has open, which must not be found out at the audit's end."""
    for file in folder.glob("membership*.csv"):
        try:
            file.open("r+b").close()
        except PermissionError:
            raise InputError(f"{file} cannot be replaced. Close the program that has it open, and run again.") from None


def publish(
    folder: Path,
    results: Results,
    reconstructions: Mapping[str, ImageSet],
    report: str,
    summary: str,
    table: bytes | None,
) -> None:
    """Writes every file into the scratch folder first, so that a full disk cannot cost the previous results."""
    page = report.encode(errors="backslashreplace")
    documents: dict[Path, tuple[bytes, files.Kind]] = {
        summary_in(folder): (SUMMARY_MARK + summary.encode(errors="backslashreplace"), "shareable"),
        **({} if table is None else {table_in(folder): (table, "private")}),
        folder / REPORT: (page, kind_of_report(page)),
        folder / RESULTS: (as_json(results), "shareable"),
    }
    staged = files.scratch_folder(folder / WORK) / "staged"
    staged.mkdir()
    _write_pictures(staged, results, reconstructions)
    for path, (content, kind) in documents.items():
        files.write(staged / path.name, content, kind)

    with contextlib.suppress(InputError):
        _remove_pictures(folder / PICTURES, read_results(folder))
    (folder / PICTURES).mkdir(exist_ok=True)
    for picture in staged.glob(f"{PICTURES}/*/*/*"):
        place = folder / picture.relative_to(staged)
        place.parent.mkdir(parents=True, exist_ok=True)
        if place.exists() and not filecmp.cmp(place, picture, shallow=False):
            place.rename(unused_name(place))
        files.move(picture, place, "shareable")
    if table is None:
        table_in(folder).unlink(missing_ok=True)
    for path, (_, kind) in documents.items():
        files.move(staged / path.name, path, kind)


def _remove_pictures(pictures: Path, results: Results) -> None:
    """Those that `results` describe. Anything else there is the user's."""
    for attack in (pictures / name for name in results.attacks if not UNSAFE.search(name)):
        for described in results.classes:
            if (own := attack / described.folder).parent != attack or own.name == "..":
                continue
            whole = results.attacks[attack.name]
            if whole.classes and attack.name not in described.attacks:
                continue
            for number in range((described.attacks.get(attack.name) or whole).images):
                (own / f"{number}.png").unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                own.rmdir()
        with contextlib.suppress(OSError):
            attack.rmdir()


def _write_pictures(staged: Path, results: Results, reconstructions: Mapping[str, ImageSet]) -> None:
    for attack, images in reconstructions.items():
        classes = [each for each in results.classes if attack in each.attacks or not results.attacks[attack].classes]
        for described, label in zip(classes, np.unique(images.labels), strict=True):
            destination = staged / PICTURES / attack / described.folder
            destination.mkdir(parents=True)
            for number, pixels in enumerate(images.pixels(np.flatnonzero(images.labels == label))):
                files.write(destination / f"{number}.png", as_png(pixels), "shareable")
