"""Stored work is never stale or cut."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import vestige
from vestige.targets.fingerprint import Trace

ROUNDING = """
import torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 3))

    def forward(self, x):
        return super().forward(STEP)
"""


def pictures(result):
    return {file.relative_to(result.folder): file.read_bytes() for file in result.folder.rglob("*.png")}


def test_removing_a_rounding_step_makes_another_model(patterns):
    def audit(step, out, **settings):
        Path("net.py").write_text(ROUNDING.replace("STEP", step))
        return patterns.audit("net.py:Net", weights="weights.pt", out=out, settings=settings)

    rounded = audit("(255 * x).round() / 255", "run", **{"shadow.steps": 2, "shadow.queries": 100})
    assert "vanishing_gradients" in rounded.results["cautions"]
    assert pictures(audit("x", "run")) == pictures(audit("x", "fresh"))


@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_two_confident_callables_are_told_apart(patterns, library):
    def served(extra):
        weight, bias = patterns.network[1].weight.detach() + extra, patterns.network[1].bias.detach()
        if library == "torch":
            return lambda x: (100 * (x.flatten(1) @ weight.T + bias)).softmax(1).round(decimals=2).detach()
        weight, bias = weight.numpy(), bias.numpy()
        return lambda x: np.eye(3)[(x.numpy().reshape(len(x), -1) @ weight.T + bias).argmax(1)]

    other = 0.1 * torch.randn(3, 64, generator=torch.Generator().manual_seed(0))
    options = {"access": "scores", "settings": {"shadow.steps": 5, "shadow.queries": 200}}
    first = pictures(patterns.audit(served(0), **options))
    second = pictures(patterns.audit(served(other), **options))
    assert first != second == pictures(patterns.audit(served(other), **options, out="fresh"))


def test_a_bench_sees_an_edit_to_what_the_model_imports(patterns, command):
    Path("net.py").write_text("from layers import Net as build")

    def accuracy(step):
        Path("layers.py").write_text(ROUNDING.replace("STEP", step))
        command(f"{patterns.bench} --out bench")
        (row, *_) = json.loads(Path("bench/results.json").read_text())["tables"]["only"]["rows"]
        return row["failed"], row["runs"]

    first, second = accuracy("x"), accuracy("x ** 2")
    assert first != second and first == accuracy("x")


def test_a_plug_ins_work_is_redone_when_what_it_imports_changes(patterns):
    Path("mine.py").write_text("""
import torch
from shade import SHADE
from vestige.plugin import Prepared, SearchAttack, pca_prior, settings

@settings
class Flat(SearchAttack):
    def prepare(self, adversary):
        return Prepared(pca_prior(adversary, 2), adversary.target)

    def invert(self, prepared, search):
        return torch.full((len(search.classes) * self.images, 1, 8, 8), SHADE)

ATTACKS = {"flat": Flat}
""")
    found = []
    for shade in (0.25, 0.75):
        Path("shade.py").write_text(f"SHADE = {shade}")
        found.append(pictures(patterns.audit(attack=["linear", "flat"], plugins="mine.py")))
    assert found[0] != found[1]


def test_other_code_of_vestiges_own_finds_no_old_work(tmp_path):
    copy = shutil.copytree(Path(vestige.__file__).parent, tmp_path / "vestige")
    with (copy / "ops/search.py").open("a") as file:
        file.write("MENDED = True\n")
    program = "from vestige.core.store import key_of; print(key_of('judge'))"
    theirs = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert theirs.decode().strip() != vestige.core.store.key_of("judge")


def test_cut_work_is_rebuilt(patterns, monkeypatch):
    whole = patterns.audit(out="whole")
    with monkeypatch.context() as patch:  # As a kill would leave it.
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        patterns.audit()
    files = list(Path("run/work").glob("*.pt"))
    assert files
    for file in files:
        os.truncate(file, file.stat().st_size // 2)
    again = patterns.audit()
    assert pictures(again) == pictures(whole) and again.results["classes"] == whole.results["classes"]


def test_cut_pixels_are_decoded_again(patterns, read):
    whole = read("private.npz")
    os.truncate(whole.images.file, 100)
    assert np.array_equal(read("private.npz").pixels, whole.pixels)


def test_a_bench_redoes_what_was_cut(patterns, command):
    Path("recipe.toml").write_text(Path("recipe.toml").read_text().replace('target = "given"', 'target = "trained"'))
    before = command(f"{patterns.bench} --out bench")
    for file in [*Path("bench").glob("runs/*/results.json"), *Path("bench").glob("models/*/weights.safetensors")]:
        os.truncate(file, 200)
    after = command(f"{patterns.bench} --out bench")
    assert (after.code, after.out) == (0, before.out)


def test_a_run_inside_the_public_folder_is_not_data(patterns):
    from PIL import Image

    Path("public").mkdir()
    for number, image in enumerate(np.load("public.npz")["images"]):
        Image.fromarray(image).save(f"public/{number}.png")
    runs = [patterns.audit(public="public", out="public/run").results["run"] for _ in range(2)]
    assert runs[0]["public"] == runs[1]["public"] and runs[1]["public"]["images"] == 40


def test_what_the_first_call_imports_is_no_part_of_a_models_key():
    imports = [compile("loaded = True", "<generated>.py", "exec")]

    def model(images):
        while imports:
            exec(imports.pop(), {})
        return images.flatten(1)

    assert Trace(model, torch.ones(2, 3)).digest() == Trace(model, torch.ones(2, 3)).digest()
