"""What release 0.2.0 (commit 1942346) saved still opens, and a program that follows its docs still runs."""

import inspect
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from test_documented_interface import keys_of, read

import vestige

pytestmark = pytest.mark.slow
RUNNING = "--device --threads --precision --set"
OF_MODEL = f"--weights --size --channels --mean --std --trust --bgr --resize --seed --plugin --out {RUNNING}"
OF_AUDIT = (
    f"{OF_MODEL} --private --public --embeddings --threat --attack --effort --access --max-queries --prior --judge "
    "--recogniser --classes --reuse --ray --plain --skip-accuracy-check --fail-on --config --private-images "
    "--no-private-images"
)
FLAGS = {
    "audit": f"{OF_AUDIT} --dry-run",
    "harden": f"{OF_AUDIT} --give-up --defence --epochs --rate --overwrite",
    "train": f"{OF_MODEL} --arch --defence --pretrained --epochs --rate --augment --no-augment --overwrite",
    "prior": f"--out --arch --size --channels --seed --overwrite {RUNNING}",
    "compare": "--out --private --public",
}
KEYWORDS = {
    "--set": "settings",
    "--plugin": "plugins",
    "--no-private-images": "private_images",
    "--no-augment": "augment",
}
SETTINGS = {"judge.steps": 30, "judge.width": 4, "membership.pairs": 1, "recogniser.mean": 0.5, "recogniser.std": 0.5}
INPUTS = {
    "weights": "checkpoint.pt",
    "private": "private.npz",
    "public": "public.npz",
    "recogniser": "net.py:pixels",
    "effort": "quick",
}
CONFIG = """
model = "net.py:build"
weights = "checkpoint.pt"
private = "private.npz"
public = "public.npz"
recogniser = "net.py:pixels"
effort = "quick"
out = "new"

[set]
template.views = 2
judge = { steps = 30, width = 4 }
linear = { steps = 12, images = 2 }
membership = { pairs = 1, epochs = 2, images = 200, views = 2, a = 0.3 }
recogniser = { mean = 0.5, std = 0.5, crop = 1 }

[gate]
exposure = 50
untested = 0
membership_auc = 0.6
membership_tpr = 0.05
baseline = "run"
waivers = { 3 = "A public figure, who has agreed." }
"""
RETIRED = {"copies_named", "has_second", "pooled", "failed_tests", "p_value", "outranked", "second_judge"}
"""Each has its upgrade step in the changelog."""

pytestmark = pytest.mark.usefixtures("saved_by_second")


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new.get(key), value) for key, value in old.items())
    if isinstance(old, list):
        return all(holds(*pair) for pair in zip(new, old, strict=True))
    return new == old


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag_and_its_keyword(command, name):
    flags = FLAGS[name].split()
    assert set(flags) <= set(re.findall(r"--[a-z-]+", command(name, "--help").out))
    keywords = {KEYWORDS.get(flag, flag[2:].replace("-", "_")) for flag in flags}
    function = getattr(vestige, "train_prior" if name == "prior" else name)
    assert keywords <= inspect.signature(function).parameters.keys()


def test_every_key_of_set(command):
    def keys(listing):
        return set(re.findall(r"^[a-z][\w-]*\.[\w.]+", listing, re.MULTILINE))

    then = keys(Path("settings.txt").read_text())
    assert len(then) > 400
    assert then - keys(command("list", "--settings").out) == {"judge.second"}


def test_every_saved_run_is_read_whole():
    from vestige.results import as_json, read_results

    runs = [Path("run"), *Path("hardened/runs").iterdir(), *Path("bench/runs").iterdir()]
    assert len(runs) == 9
    for run in runs:
        assert holds(json.loads(as_json(read_results(run))), read(run / "results.json")), run


def test_a_config_audits_with_every_key_and_the_results_keep_theirs():
    Path("vestige.toml").write_text(CONFIG)
    forecast = vestige.audit(config="vestige.toml", dry_run=True)
    assert 0 < forecast.seconds <= forecast.most_seconds
    assert forecast.memory and forecast.disk and forecast.parts and forecast.text
    with pytest.raises(vestige.GateFailed) as failure:
        vestige.audit(config="vestige.toml", reuse="kept")
    result = failure.value.result
    assert result.record.finding == result.finding == result.results["finding"]
    assert set(result.verdicts.values()) == {"leaks"}
    then, now = keys_of(read("run/results.json")), keys_of(result.results)
    assert all(RETIRED & set(key.split(".")) for key in then - now), then - now
    assert all(Path("new", name).is_file() for name in ("summary.md", "membership.csv", "report.html"))
    headings = [Path(run, "membership.csv").read_text("utf-8-sig").partition("\n")[0] for run in ("run", "new")]
    assert set(headings[0].split(",")) <= set(headings[1].split(","))


def test_a_model_folder_and_a_prior_open():
    settings = {"judge.steps": 3, "gmi.steps": 2}
    options = {"private": "private.npz", "public": "public.npz", "effort": "quick", "threat": "class", "trust": True}
    result = vestige.audit("model", **options, attack="gmi", prior="public.prior", settings=settings)
    (model,) = result.results["run"]["models"]
    assert model["test_accuracy"] == pytest.approx(read("model/model.json")["test_accuracy"])
    assert model["defence"]["name"] == "nls"


def test_saved_runs_compare_into_their_own_page():
    then = read("change.json")
    comparison = vestige.compare(["run", "hardened/runs/unknown-3"], out="change.html")
    assert (comparison.page, comparison.record) == (Path("change.html"), Path("change.json"))
    assert comparison.differences == then["differences"]
    assert comparison.rows[1].change.verdict == then["rows"][1]["change"]["verdict"] == "better"
    assert keys_of(then) <= keys_of(read("change.json"))


def test_a_recipe_runs_again_in_its_bench_folder():
    then = read("bench/results.json")["tables"]["only"]
    done = vestige.bench("recipe.toml", data=".", out="bench")
    assert done.as_expected and done.text and done.tables and done.folder.samefile("bench")
    lacking = keys_of(then) - keys_of(read("bench/results.json")["tables"]["only"])
    assert all("lookalikes_only" in key for key in lacking)


def test_the_serving_line_that_harden_saved_still_serves():
    then, data = read("hardened/harden.json"), np.load("private.npz")
    model = runpy.run_path("net.py")["build"]()
    model.load_state_dict(torch.load("checkpoint.pt"))
    names = {"vestige": vestige, "model": model}
    exec(then["code"], names)
    answers = names["served"](torch.from_numpy(data["images"][160:, None]) / 255).numpy()
    assert (answers == data["labels"][160:]).mean() == pytest.approx(then["recommended"]["accuracy"])


def test_harden_runs_again_in_its_folder():
    then = read("hardened/harden.json")
    options = {"attack": "template", "defence": "outputs", "give_up": 3, "settings": SETTINGS, "threat": "class"}
    result = vestige.harden("net.py:build", **INPUTS, **options, out="hardened")
    assert result.finding and result.tried and result.recommended and result.code and result.weights is None
    assert (result.folder, result.report) == (Path("hardened"), Path("hardened/report.html"))
    assert then.keys() <= read("hardened/harden.json").keys()


def test_a_defence_in_a_loop_of_the_users():
    network = runpy.run_path("net.py")["build"]()
    defence = vestige.defend(network, "nls", mean=0.5, std=0.5, alpha=-0.1)
    defence.loss(torch.rand(4, 1, 6, 6), torch.arange(4), progress=0.9).backward()
    defence.finish()
    assert network[1].weight.grad.any() and defence.measured == {}


def test_load_served_says_what_a_harden_folder_of_that_release_has():
    with pytest.raises(vestige.InputError, match=r"line of code in harden\.json"):
        vestige.load_served("hardened")
