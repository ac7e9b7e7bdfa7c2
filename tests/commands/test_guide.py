"""Runs the code and the commands of docs/own-model.md, with few steps."""

import re
import runpy
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vestige.inversion import plan as planning
from vestige.inversion import threat

GUIDE = (Path(__file__).parents[2] / "docs/own-model.md").read_text(encoding="utf-8")
FEW_STEPS = {
    "ifgmi": {"stylegan2.steps": 2, "pool": 20, "students.steps": 2, "students.queries": 200},
    "linear": {"students.steps": 2, "students.queries": 200},
    "shadow": {"steps": 2, "queries": 200},
    "brep": {"pool": 100},
}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def plan_few_steps(options, scale, access, *rest, **more):
    owners = [
        *planning.make_plan(options, scale, access, *rest, **more).attacks,
        "judge",
        *["shadow"] * (access != "white-box"),
    ]
    changes = {f"{o}.{key}": value for o in owners for key, value in {"steps": 2, **FEW_STEPS.get(o, {})}.items()}
    return planning.make_plan(replace(options, settings=changes), scale, access, *rest, **more)


def test_the_guide(command, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(threat, "make_plan", plan_few_steps)
    is_trained_on = np.arange(len(digits.labels)) % 3 > 0
    splits = np.where(is_trained_on, "train", "test")
    folders = [f"private/{split}/{label}" for split, label in zip(splits, digits.labels, strict=True)]
    folders += ["public"] * 100
    for number, (folder, pixels) in enumerate(zip(folders, [*digits.images, *digits.public_images], strict=True)):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"{folder}/{number}.png")
    net, script = blocks("python")
    Path("net.py").write_text(net)
    Path("script.py").write_text(script)
    model = runpy.run_path("net.py")["build"]()
    optimiser, images = (
        torch.optim.Adam(model.parameters(), 0.01),
        torch.from_numpy(digits.images[is_trained_on])[:, None] / 127.5 - 1,
    )
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.from_numpy(digits.labels[is_trained_on])).backward()
        optimiser.step()
    torch.save({"epoch": 30, "state_dict": model.state_dict()}, "checkpoint.pt")

    lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    assert [command(*shlex.split(line)[1:]).code for line in lines] == [0, 3, 0, 0, 0]
    assert len(runpy.run_path("script.py")["result"].verdicts) == 5
    del sys.modules["net"]  # Other tests have a module of that name.
    assert {path.parent.name for path in Path().glob("*/report.html")} == {"run", "served", "trained", "from-python"}
