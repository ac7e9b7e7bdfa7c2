"""A program that uses all that release 0.1.0's user docs show. It may import only the public names."""

import json
import re
from pathlib import Path

import pytest
import safetensors

import vestige
import vestige.plugin

RUNNING = "--device --threads --precision"
FLAGS = {
    "demo": "--out",
    "audit": "--private --public --out --weights --size --channels --mean --std --trust --attack --effort --access "
    "--max-queries --prior --judge --classes --set --seed --ray --plugin --plain --skip-accuracy-check --fail-on "
    f"--no-private-images {RUNNING}",
    "train": "--out --arch --defence --set --pretrained --size --channels --epochs --rate --augment --no-augment "
    f"--seed --plugin {RUNNING}",
    "prior": f"--out --arch --size --channels --set --seed {RUNNING}",
    "compare": "--out",
    "bench": f"--data --out --table --seeds --set --dry-run --ray --plugin {RUNNING}",
    "list": "--settings --plugin",
}
NET = """
def wrap(network, setting):
    assert (setting.classes, setting.seed) == (3, 0)
    setting.folder.mkdir(exist_ok=True)
    return lambda images: 2 * network(images)
"""
PLUGIN = """
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F

from vestige.plugin import (
    Adversary, Budget, Defence, Job, Prepared, Sample, Search, SearchAttack, adam, pca_prior, random_views, settings
)

@settings
class Mine(SearchAttack):
    access: ClassVar = "white-box"
    presets: ClassVar = {"quick": {"steps": 2}}

    @property
    def rows_per_class(self):
        return self.images

    def within(self, budget: Budget):
        assert budget.affordable(self.steps, 1) == self.steps
        return self

    def prepare(self, adversary: Adversary):
        images = adversary.public.read(np.arange(4), "cpu")
        assert torch.equal(adversary.target.scores(images).argmax(1), adversary.target.labels(images))
        noise = lambda: torch.rand(1, generator=adversary.seed.generator("cpu"))
        assert adversary.store.artefact("noise", 1).get(noise) == adversary.store.artefact("noise", 1).get(None)
        return Prepared(pca_prior(adversary, 4), adversary.standardised_target())

    def invert(self, prepared, search: Search):
        def loss(classes, z):
            views = random_views(prepared.prior.render(z), search.rng, 0.1, mirror=False)
            return -prepared.target.average(lambda logits: logits.gather(1, classes[:, None])[:, 0], views)

        assert prepared.prior.activations > 0
        classes = search.classes.repeat_interleave(self.images)
        start = prepared.prior.sample(len(classes), search.rng)
        (z,) = search.descend([start], classes, loss, self.steps, adam(0.1), anneal=True)
        return search.evaluate(prepared.prior.render, z)

@settings
class Frozen(Defence):
    def prepare(self, job: Job):
        next(job.network.parameters()).requires_grad_(False)

    def loss(self, job, images, labels, progress):
        assert 0 <= progress <= 1
        return F.cross_entropy(job.logits(images), labels)

    def facts(self, job):
        return {"frozen": 1}

def width(made: Sample, private: Sample):
    assert len(made.features) == len(made.images)
    return private.images.shape[3]

ATTACKS, DEFENCES, METRICS = {"mine": Mine}, {"frozen": Frozen}, {"width": width}
"""
RECIPE = """
format = 1
title = "Every key"
seeds = [0]
effort = "quick"
settings = { judge.steps = 2 }
plugins = ["mine.py"]

[data.patterns]
private = { path = "private.npz", classes = "0-2", most = 44, test = 4 }
public = "public.npz"
settings = { judge.width = 4 }
target = "loaded"
judge = "own"
prior = "given"

[models]
loaded = { model = "model", size = 8, channels = 1, mean = 0.5, std = 0.5, wrap = "net.py:wrap" }
weighted = { model = "vestige:resnet-small", weights = "model/weights.safetensors", size = 8 }
trained = { arch = "resnet-small", size = 8, channels = 1, epochs = 1, rate = 0.01, augment = false, seed = 1 }
tuned = { arch = "resnet-small", defence = "smooth", pretrained = "trained", data = "private.npz" }

[defences]
smooth = { name = "nls", settings = { alpha = -0.1 }, pretrained = "trained" }
served = { outputs.top = 1, access = "scores" }

[priors]
given = { file = "public.prior" }
small = { data = "public.npz", arch = "dcgan", size = 8, settings = { steps = 2 } }

[attacks]
short = { name = "mine", settings = { images = 2 }, max_queries = 1000, plain = false }

[tables.run]
title = "Run"
note = "A note."
data = "patterns"
attack = ["short", "mine"]
seeds = [0]
effort = "quick"
access = "white-box"
classes = "0-1"
skip_accuracy_check = true
settings = { mine.steps = 3 }
columns = ["top1", "fid", "width", "accuracy", "shift", "inconclusive"]
baseline = "mine"
paper.short.top1 = 0.5
expected.short.width = [8, 8]

[tables.planned]
data = "patterns"
target = ["tuned", "weighted+trained"]
defence = ["none", "served"]
prior = "small"
judge = "trained"
attack = "ppa"
columns = ["simba.mean_l2", "attributes.Male", "defence.pgd_accuracy"]
"""
FIGURES = "top1 top1_interval top1_among_private verified verified_interval confirmed knn_distance fid "
FIGURES += "fid_of_successes precision recall density coverage"


def keys_of(value, path=""):
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, path)}
    if not isinstance(value, dict):
        return set()
    return {key for name, inner in value.items() for key in (f"{path}{name}", *keys_of(inner, f"{path}{name}."))}


def read(path):
    return json.loads(Path(path).read_bytes())


@pytest.fixture
def project(saved):
    for name, text in (("net.py", NET), ("mine.py", PLUGIN), ("every.toml", RECIPE)):
        Path(name).write_text(text)


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag(command, name):
    assert set(FLAGS[name].split()) <= set(re.findall(r"--[a-z-]+", command(name, "--help").out))


def test_every_key_of_set(saved, command):
    def keys(listing):
        return set(re.findall(r"^[a-z][\w-]*\.[\w.]+", listing, re.MULTILINE))

    then = keys(Path("settings.txt").read_text())
    assert len(then) > 300 and then - {"judge.second"} <= keys(command("list", "--settings").out)


def test_the_python_interface_and_its_results(project):
    Path("attributes.csv").write_text("class,dark\n0,yes\n1,no\n2,no\n")
    Path("flat.py").write_text("from torch.nn import Flatten as build")
    settings = {"judge.steps": 3, "linear.steps": 2, "shadow.steps": 2, "shadow.queries": 100, "outputs.decimals": 3}
    settings |= {"zhou.steps": 2, "zhou.shadow.steps": 2, "zhou.simba.images": 4, "zhou.simba.rounds": 2}
    settings |= {"metrics.face": "flat.py:build", "metrics.attributes": "attributes.csv", "metrics.attribute_steps": 2}
    result = vestige.audit(
        "vestige:resnet-small",
        **{"private": "private.npz", "public": "public.npz", "out": "new", "weights": "model/weights.safetensors"},
        **{"size": 8, "channels": 1, "mean": 0.5, "std": 0.5, "trust": False, "attack": ["linear", "zhou"]},
        **{"effort": "quick", "access": "scores", "max_queries": 5000, "prior": None, "judge": None, "ray": None},
        **{"classes": ["0", 2], "seed": 1, "settings": settings, "device": "cpu", "threads": 1, "precision": "fp32"},
        **{"plugins": ["mine.py"], "plain": False, "skip_accuracy_check": False, "private_images": False},
    )
    results = result.results
    assert results == read("new/results.json") and results["format"] == 1 and vestige.__version__
    assert (result.folder, result.report) == (Path("new"), Path("new/report.html"))
    assert result.finding == results["finding"] and result.verdicts == {"0": "inconclusive", "2": "inconclusive"}
    assert "<iframe" in result._repr_html_() and Path("new/reconstructions/linear/2/4.png").is_file()
    assert {"quick", "black_box", "query_budget", "classes_left_out"} <= results["cautions"].keys()
    both = f"threat access on_shadows {FIGURES} target_accepts prior_only queries prepare_seconds invert_seconds "
    both += "settings face_distance attributes metrics"
    assert set(both.split()) <= results["attacks"]["linear"].keys()
    assert set(f"{both} mse psnr ssim mean_image simba".split()) <= results["attacks"]["zhou"].keys()
    with pytest.raises(vestige.InputError):
        vestige.audit("nowhere", private="private.npz", public="public.npz")


def test_the_commands_and_every_key_that_they_saved(project, command):
    def run(line):
        return command(*line.split()).code

    assert run("train private.npz --arch resnet-small --epochs 8 --out new-model") == 0
    assert keys_of(read("model/model.json")) - {"training.key"} <= keys_of(read("new-model/model.json"))
    assert run("train private.npz --epochs 1 --plugin mine.py --defence frozen --out frozen") == 0
    assert read("frozen/model.json")["defence"]["measured"] == {"frozen": 1}

    assert run("prior public.npz --out new.prior --set stylegan2.steps=1 --set stylegan2.width=2") == 0
    with safetensors.safe_open("new.prior", "pt") as file:
        assert json.loads(file.metadata()["vestige"]).keys() >= {"format", "arch", "shape", "training"}
    assert Path("new.prior.png").is_file()

    audit = "audit new-model --private private.npz --public public.npz --effort quick --set judge.steps=3"
    assert run(f"{audit} --set linear.steps=2 --out new --fail-on leaks --no-private-images") == 3
    lost = keys_of(read("run/results.json")) - keys_of(read("new/results.json"))
    # The changelog has the upgrade step for each of these.
    assert {key.rpartition(".")[2] for key in lost} <= {"outranked", "second_judge", "has_second"}
    assert run(f"{audit} --plugin mine.py --attack mine --out other") == 0
    assert run("compare new other --out both.html") == 0
    assert run(f"{audit} --out nowhere --attack none") == 2

    assert run("bench every.toml --data . --out tables --dry-run") == 0
    assert run("bench every.toml --data . --out tables --table run") == 0
    then, now = (read(f"{folder}/results.json") for folder in ("bench", "tables"))
    assert then.keys() <= now.keys()
    assert {key for key in keys_of(then["tables"]["only"]) if "accuracy" not in key} <= keys_of(now["tables"]["run"])
    assert {path.name for path in Path("tables/tables").iterdir()} >= {"run.md", "run.csv", "run.tex", "run.json"}


def test_a_plug_in_is_checked(tmp_path):
    (tmp_path / "mine.py").write_text(f"{PLUGIN}\ndel ATTACKS, DEFENCES")
    assert len(vestige.plugin.check(tmp_path / "mine.py", settings={})) == 1
