"""What a release saved opens whole in every later one."""

import json
from pathlib import Path

import pytest

import vestige

TINY = {"judge.steps": 3, "judge.width": 4, "linear.steps": 3, "linear.components": 8}
DATA = {"private": "private.npz", "public": "public.npz", "effort": "quick", "precision": "fp32"}


def read(path):
    return json.loads(Path(path).read_bytes())


def test_a_model_folder_gives_the_answers_that_it_gave(saved):
    then, now = read("run/results.json"), vestige.audit("model", **DATA, settings=TINY).results
    for key in ("input", "mean", "std", "outputs", "accuracy", "recorded_test_accuracy"):
        assert now["run"]["models"][0][key] == then["run"]["models"][0][key]
    assert [each["name"] for each in now["classes"]] == read("model/model.json")["labels"]


def test_a_prior_is_searched(saved):
    settings = {"judge.steps": 3, "ppa.steps": 2, "ppa.pool": 20}
    result = vestige.audit("model", **DATA, attack="ppa", prior="public.prior", settings=settings)
    assert result.results["attacks"]["ppa"]["settings"]["prior_file"]["path"] == "public.prior"
    assert len(list(result.folder.glob("reconstructions/ppa/*/*.png"))) == 15


def test_a_run_folder_is_compared_with_a_new_run(saved, command):
    vestige.audit("model", **DATA, settings=TINY, out="new")
    done = command("compare", "run", "new", "--out", "both.html")
    top1 = read("run/results.json")["attacks"]["linear"]["top1"]
    assert done.code == 0 and f"{top1:.1%}" in next(line for line in done.out.splitlines() if "run" in line)


def test_a_run_folder_takes_another_audit(saved):
    result = vestige.audit("model", **DATA, settings=TINY | {"linear.images": 2}, out="run")
    assert read("run/results.json") == result.results
    assert len(list(Path("run/reconstructions").rglob("*.png"))) == 6


def test_a_recipe_runs_again_in_its_bench_folder(saved, command):
    then = read("bench/results.json")["tables"]["only"]
    assert command("bench", "recipe.toml", "--data", ".", "--out", "bench").code == 0
    now = read("bench/results.json")["tables"]["only"]
    assert [row["labels"] for row in now["rows"]] == [row["labels"] for row in then["rows"]]
    assert any(read(file)["rows"] == then["rows"] for file in Path("bench/tables").rglob("*.json"))
    for run, top1 in zip(then["rows"][0]["runs"], then["rows"][0]["figures"]["top1"]["values"], strict=True):
        assert read(Path("bench", run, "results.json"))["attacks"]["linear"]["top1"] == pytest.approx(top1)


def test_a_model_keeps_the_split_that_it_was_trained_with(saved, read):
    from vestige.targets.loading import load_model

    images = load_model("model").metadata.split.marked_in(read("private.npz").images)
    withheld = [4, 26, 38, 39, 50, 56, 83, 89, 90, 108, 114, 119, 129, 131, 136, 147, 164, 172]
    assert sorted(images.rows[images.is_test]) == withheld


def test_results_are_read_whole(saved):
    from vestige.results import as_json, read_results

    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new.get(key), value) for key, value in old.items())
        return all(holds(*pair) for pair in zip(new, old, strict=True)) if isinstance(old, list) else new == old

    assert holds(json.loads(as_json(read_results(Path("run")))), read("run/results.json"))
