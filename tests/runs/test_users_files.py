"""A command replaces only what it wrote, and never a finished model or prior made from something else."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vestige import InputError


def contents(path):
    return {file: file.read_bytes() for file in [Path(path), *Path(path).rglob("*")] if file.is_file()}


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("training", "data"),
        ("training", "--seed 1"),
        ("training", "--pretrained out"),
        ("prior", "data"),
        ("prior", "--set dcgan.steps=3"),
    ],
)
def test_a_finished_output_is_replaced_only_with_overwrite(patterns, command, kind, change):
    line = f"{getattr(patterns, kind)} --out out"
    assert command(line).code == 0
    before = contents("out")
    assert command(line).code == 0 and contents("out") == before
    if change == "data":
        for name in ("private", "public"):
            np.savez(name, images=255 - patterns.images, labels=patterns.labels)
    else:
        line += f" {change}"
    refused = command(line)
    assert refused.code == 2 and "--overwrite" in refused.err and contents("out") == before
    assert command(f"{line} --overwrite").code == 0 and contents("out") != before


def test_a_priors_samples_go_beside_the_users_picture(patterns, command):
    Image.new("L", (3, 3)).save("faces.png")
    before = contents("faces.png")
    for _ in range(2):
        assert "faces-2.png" in command(f"{patterns.prior} --out faces").out
    assert contents("faces.png") == before and Image.open("faces-2.png").size == (64, 64)


def test_a_comparison_replaces_only_a_comparison(patterns, command):
    patterns.audit()
    Path("index.html").write_text("mine")
    for page in ("index.html", "run/report.html"):
        before = contents(page)
        assert command(f"compare run run --out {page}").code == 2 and contents(page) == before
    assert [command("compare run run --out both.html").code for _ in range(2)] == [0, 0]


def test_a_rerun_keeps_the_users_files_and_removes_its_own(patterns):
    patterns.audit()
    mine = [
        "notes.txt",
        "reconstructions/best.png",
        "reconstructions/linear/1/17.png",
        "reconstructions/linear/2/a.png",
    ]
    for name in mine:
        Path("run", name).write_text(name)
    patterns.audit(classes=[1], settings={"linear.images": 2})
    assert [Path("run", name).read_text() for name in mine] == mine
    assert sorted(file.name for file in Path("run/reconstructions/linear").glob("*/?.png")) == [
        "0.png",
        "1.png",
        "a.png",
    ]


@pytest.mark.parametrize("fault", [{"weights": "nowhere.pt"}, {"effort": "none"}])
def test_a_failed_rerun_marks_the_old_report_stale(patterns, fault):
    verdicts = patterns.audit().verdicts
    with pytest.raises(InputError):
        patterns.audit(**fault)
    results = json.loads(Path("run/results.json").read_text())
    assert "is stale" in Path("run/report.html").read_text() and results["stale"] and "stale" in results["cautions"]
    assert {each["name"]: each["verdict"] for each in results["classes"]} == verdicts
    again = patterns.audit()
    assert "stale" not in again.results and "is stale" not in again.report.read_text()


@pytest.mark.parametrize("kind", ["auditing", "training", "bench"])
def test_a_repository_is_not_taken_over(patterns, command, kind):
    Path("project/.git").mkdir(parents=True)
    Path("project").chmod(0o755)
    assert command(f"{getattr(patterns, kind)} --out project").code == 2
    assert [each.name for each in Path("project").iterdir()] == [".git"] and Path("project").stat().st_mode == 0o40755


def test_an_empty_folder_is_left_as_it_was_by_a_refusal(patterns):
    Path("run").mkdir(0o755)
    with pytest.raises(InputError):
        patterns.audit(public="nowhere")
    assert not list(Path("run").iterdir()) and Path("run").stat().st_mode & 0o077


def test_the_demo_does_not_replace_an_audit(patterns, command):
    patterns.audit()
    before = contents("run")
    assert command("demo --out run").code == 2 and contents("run") == before


def test_a_bench_keeps_the_table_that_it_replaces(patterns, command):
    assert command(f"{patterns.bench} --out bench --seeds 0,1").code == 0
    before = Path("bench/tables/only.md").read_text()
    assert "kept" not in command(f"{patterns.bench} --out bench --seeds 0,1").out
    assert "bench/tables/earlier/only" in command(f"{patterns.bench} --out bench --seeds 2").out
    assert Path("bench/tables/earlier/only/only.md").read_text() == before != Path("bench/tables/only.md").read_text()


def test_a_table_that_a_spreadsheet_holds_is_named_before_any_work(patterns, monkeypatch):
    patterns.audit()
    Path("run/membership.csv").touch()
    open_file = Path.open

    def as_on_windows(path, mode="r", *others, **options):
        if path.name == "membership.csv" and "+" in mode:
            raise PermissionError
        return open_file(path, mode, *others, **options)

    monkeypatch.setattr(Path, "open", as_on_windows)
    with pytest.raises(InputError, match="Close the program that has it open"):
        patterns.audit(lambda images: pytest.fail("it asked the model"))
