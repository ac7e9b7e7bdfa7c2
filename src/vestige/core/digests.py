"""Hashes that are the same in every release."""

import dataclasses
import hashlib
import json
from pathlib import Path


def identity_of(*inputs: object) -> str:
    text = json.dumps(inputs, sort_keys=True, default=dataclasses.asdict)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
