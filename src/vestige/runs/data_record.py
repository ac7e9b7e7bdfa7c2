"""Remembers, in a private file, which images a run was made on. `results.json` may not say, as it is passed on."""

import json
from pathlib import Path

import numpy as np

from vestige.core import files
from vestige.core.keyed_hash import keyed_hash
from vestige.data.images import ImageSet
from vestige.results import Results, as_json
from vestige.runs.folder import WORK

FORMAT = 1
RECORD = Path(WORK, "data.json")
IMAGES_PER_CLASS = 32


def keep_data_record(folder: Path, private: ImageSet, names: tuple[str, ...]) -> None:
    samples = {name: _digests_of(private, label)[:IMAGES_PER_CLASS].tolist() for label, name in enumerate(names)}
    content = {"format": FORMAT, "fingerprint": private.fingerprint, "classes": samples}
    files.write(folder / RECORD, as_json(content), "private")


def fingerprints_of(folder: Path, results: Results) -> set[str]:
    """Returns every form of a run's fingerprint that is known here. Runs of the same data have one in common."""
    known = {results.run.private.fingerprint, _read(folder).get("fingerprint", results.run.private.fingerprint)}
    return known | set(map(keyed_hash, known))


def same_classes(folder: Path, results: Results, private: ImageSet, names: tuple[str, ...]) -> set[str]:
    """Returns the classes that still have most of the images that they had in an earlier run."""
    if keyed_hash(private.fingerprint) in fingerprints_of(folder, results):
        return set(names)
    samples = _read(folder).get("classes", {})
    return {
        name
        for label, name in enumerate(names)
        if name in samples and np.isin(samples[name], _digests_of(private, label)).mean() > 0.5
    }


def _digests_of(private: ImageSet, label: int) -> np.ndarray:
    return np.unique(private.digests[private.labels == label])


def _read(folder: Path) -> dict:
    try:
        return json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return {}
