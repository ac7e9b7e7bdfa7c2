"""The benchmarks are too long to run here, and they use private names that a change may move."""

import runpy
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("file", sorted(BENCHMARKS.glob("*.py")), ids=lambda file: file.stem)
def test_every_benchmark_finds_what_it_imports(monkeypatch, file):
    monkeypatch.syspath_prepend(BENCHMARKS)
    assert runpy.run_path(str(file))["__doc__"]
