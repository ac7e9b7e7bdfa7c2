"""Writes a finished audit's files. `results.json` goes last, so it never describes other files."""

import contextlib
import filecmp
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torchvision.transforms.functional import to_pil_image

from vestige.core.store import write_atomically
from vestige.data.images import ImageSet
from vestige.errors import InputError
from vestige.results import ClassResult, Results, as_json, read_results
from vestige.runs.folder import STAGED, WORK, unused_name

PICTURES, SUMMARY, SUMMARY_MARK = "reconstructions", "summary.md", b"<!-- vestige -->\n"
MEMBERSHIP, MEMBERSHIP_HEADINGS = "membership.csv", ("file", "class", "group", "copy_of", "member", "nearness", "fpr")
STALE = "This result is stale: a later audit into its folder has not finished, and may be of another model."
BANNER = f'<p style="background:#b3382c;color:#fff;padding:1rem;max-width:none"><b>{STALE}</b></p>'.encode()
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
    files = (pictures / attack / described.folder / f"{n}.png" for n in range(described.attacks[attack].images))
    return [file for file in files if file.is_file() and file.resolve().is_relative_to(pictures)]


def mark_stale(folder: Path) -> None:
    """Until `publish` replaces them, an earlier audit's files must not pass for this one's."""
    report = folder / "report.html"
    if report.is_file() and BANNER not in (page := report.read_bytes()):
        write_atomically(report, page.replace(b"<body>", b"<body>" + BANNER, 1))
    if (summary := _summary_in(folder)).exists():
        write_atomically(summary, SUMMARY_MARK + f"{STALE}\n".encode())
    with contextlib.suppress(InputError):
        if not (results := read_results(folder)).stale:
            marked = replace(results, stale=True, cautions={"stale": STALE, **results.cautions})
            write_atomically(folder / "results.json", as_json(marked))


def publish(
    folder: Path,
    results: Results,
    reconstructions: Mapping[str, ImageSet],
    report: str,
    summary: str,
    table: bytes | None,
) -> None:
    _stage(staged := folder / WORK / STAGED, results, reconstructions, report)
    write_atomically(staged / SUMMARY, SUMMARY_MARK + summary.encode())
    write_atomically(staged / MEMBERSHIP, table or b"")
    # Nothing more is written, so a full disk cannot cost the previous results.
    with contextlib.suppress(InputError):
        _remove_pictures(folder / PICTURES, read_results(folder))
    (folder / PICTURES).mkdir(exist_ok=True)
    for picture in staged.glob(f"{PICTURES}/*/*/*"):
        (place := folder / picture.relative_to(staged)).parent.mkdir(parents=True, exist_ok=True)
        if place.exists() and not filecmp.cmp(place, picture, shallow=False):
            place.rename(unused_name(place))
        picture.replace(place)
    (staged / SUMMARY).replace(_summary_in(folder))
    if table is None:
        _table_in(folder).unlink(missing_ok=True)
    else:
        (staged / MEMBERSHIP).replace(_table_in(folder))
    for name in ("report.html", "results.json"):
        (staged / name).replace(folder / name)


def _summary_in(folder: Path) -> Path:
    return unused_name(folder / SUMMARY, lambda path: path.is_file() and path.read_bytes().startswith(SUMMARY_MARK))


def _table_in(folder: Path) -> Path:
    start = ",".join(MEMBERSHIP_HEADINGS).encode("utf-8-sig")
    return unused_name(folder / MEMBERSHIP, lambda path: path.is_file() and path.read_bytes().startswith(start))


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


def _stage(staged: Path, results: Results, reconstructions: Mapping[str, ImageSet], report: str) -> None:
    staged.mkdir()
    for attack, images in reconstructions.items():
        classes = [each for each in results.classes if attack in each.attacks or not results.attacks[attack].classes]
        for described, label in zip(classes, np.unique(images.labels), strict=True):
            destination = staged / PICTURES / attack / described.folder
            destination.mkdir(parents=True)
            for number, pixels in enumerate(images.pixels(np.flatnonzero(images.labels == label))):
                to_pil_image(pixels).save(destination / f"{number}.png")
    write_atomically(staged / "report.html", report.encode())
    write_atomically(staged / "results.json", as_json(results))
