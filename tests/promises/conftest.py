import zipfile
from pathlib import Path

import pytest


def unpack(release, folder, monkeypatch):
    zipfile.ZipFile(Path(__file__).parents[1] / f"fixtures/saved-by-{release}.zip").extractall(folder)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The working folder, holding what release 0.1.0 made of three classes of made-up 8-pixel pictures."""
    return unpack("0.1.0", tmp_path, monkeypatch)


@pytest.fixture
def saved_by_second(tmp_path, monkeypatch):
    """The working folder, holding what release 0.2.0 (commit 1942346) made of eight made-up 6-pixel people."""
    return unpack("0.2.0", tmp_path, monkeypatch)
