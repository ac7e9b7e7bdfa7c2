"""A run folder survives being killed, a full disk and a second process, and never serves stale work."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from delivered import files_of

from vestige import InputError
from vestige.commands.train import train_model
from vestige.defences import base
from vestige.inputs.loading import PROBE_IMAGES
from vestige.inversion import search as class_search
from vestige.options import TrainOptions
from vestige.runs.folder import claim_folder
from vestige.training import classifier, loop

SETTINGS = {"kedmi.gan.steps": 6, "kedmi.gan.width": 4, "kedmi.steps": 3, "judge.steps": 3, "judge.width": 4}

KILLED_MID_WRITE = """
import os, pathlib, signal
from vestige import cli
from vestige.training import loop

loop.SECONDS_BETWEEN_CHECKPOINTS, loop.MOST_TIME_SPENT_SAVING = 0, 1e9
rename, checkpoints = pathlib.Path.replace, []

def die_at_third_checkpoint(self, destination):
    checkpoints.extend([self] * destination.match("kedmi-gan-*.checkpoint"))
    if len(checkpoints) == 3:
        self.write_bytes(self.read_bytes()[:100])
        os.kill(os.getpid(), signal.SIGKILL)
    return rename(self, destination)

pathlib.Path.replace = die_at_third_checkpoint
cli.main()
"""


@pytest.fixture
def checkpoint_every_step(monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "MOST_TIME_SPENT_SAVING", 1e9)


@pytest.mark.processes
def test_kill_9_during_gan_training(tiny_audit, digits, tmp_path, monkeypatch):
    flags = ["--private", digits.few_private, "--public", digits.few_public, "--out", tmp_path / "killed"]
    flags += ["--effort", "quick", "--attack", "kedmi", *(f"--set={key}={value}" for key, value in SETTINGS.items())]
    killed = subprocess.run([sys.executable, "-c", KILLED_MID_WRITE, "audit", digits.model, *flags], check=False)
    assert killed.returncode == -signal.SIGKILL
    whole = tiny_audit(attack="kedmi", settings=SETTINGS)

    from vestige.priors.dcgan.training import _Game

    steps, step = [], _Game.step
    monkeypatch.setattr(_Game, "step", lambda self, index, seed: (steps.append(index), step(self, index, seed)))
    resumed = tiny_audit(attack="kedmi", settings=SETTINGS, out=tmp_path / "killed")
    assert steps == [2, 3, 4, 5]
    assert files_of(resumed.folder) == files_of(whole.folder)


def test_interrupted_at_every_write(tiny_audit, tmp_path, monkeypatch, checkpoint_every_step):
    options = {"attack": ["linear", "gmi"], "classes": [0, 1]}
    options["settings"] = {"linear.steps": 2, "gmi.steps": 2, "gmi.gan.steps": 2, "gmi.gan.width": 4}
    whole = tiny_audit(**options)
    sync, writes, interruptions = os.fsync, [], 0

    def interrupt_second_write(descriptor):
        writes.append(descriptor)
        # Each run first decodes the private and the public images again.
        if len(writes) == 4 and not list((tmp_path / "broken").rglob("staged")):
            raise KeyboardInterrupt
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", interrupt_second_write)
    while not (tmp_path / "broken/results.json").exists():
        assert interruptions < 100
        writes.clear()
        try:
            tiny_audit(**options, out=tmp_path / "broken")
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions >= 10
    assert files_of(tmp_path / "broken") == files_of(whole.folder)


def test_a_finished_run_is_not_repeated(tiny_audit, monkeypatch):
    first = files_of(tiny_audit().folder)
    monkeypatch.setattr(class_search, "_invert", lambda *_: pytest.fail("it searched again"))
    monkeypatch.setattr(classifier, "train", None)
    assert files_of(tiny_audit().folder) == first


@pytest.mark.parametrize("change", ["weights", "code", "private", "public", "seed", "settings", "std", "classes"])
def test_changed_inputs_give_what_a_fresh_run_gives(tiny_audit, digits, network, tmp_path, change):
    options = {"model": network, "mean": 0.5, "std": 0.5}
    options |= {"private": (digits.images, digits.labels), "public": digits.public_images}
    before = files_of(tiny_audit(**options).folder)
    if change == "weights":
        network[0].weight.data *= 1.05
    elif change == "code":
        network.register_forward_hook(lambda _, __, logits: logits * torch.arange(1, 6))
    else:
        options[change] = {
            "private": (np.roll(digits.images, 1, axis=1), digits.labels),
            "public": digits.public_images[::-1, ::-1],
            "seed": 1,
            "settings": {"linear.rate": 0.5},
            "std": 0.55,
            "classes": [1],
        }[change]
    after = files_of(tiny_audit(**options).folder)
    assert after != before
    assert after == files_of(tiny_audit(**options, out=tmp_path / "fresh").folder)


def test_a_second_process_is_refused(tiny_audit):
    folder = tiny_audit().folder
    before = files_of(folder)
    with claim_folder(folder, "run"), pytest.raises(InputError, match="Another process"):
        tiny_audit(seed=1)
    assert files_of(folder) == before


@pytest.mark.parametrize("full_from", ["work", "publishing"])
def test_a_full_disk_harms_nothing(tiny_audit, tmp_path, monkeypatch, full_from):
    folder = tiny_audit().folder
    before = files_of(folder)

    def full(_):
        if full_from == "work" or (folder / "work/scratch/staged").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="is full"):
        patch.setattr(os, "fsync", full)
        tiny_audit(seed=1)
    pictures, results = files_of(folder)
    assert results["classes"] == before[1]["classes"] and results.get("stale", False) == (full_from == "publishing")
    assert pictures | {"report.html": None} == before[0] | {"report.html": None}
    assert files_of(tiny_audit(seed=1).folder) == files_of(tiny_audit(seed=1, out=tmp_path / "fresh").folder)


def test_training_resumes_and_leaves_no_private_image(digits, tmp_path, monkeypatch, checkpoint_every_step):
    options = TrainOptions(epochs=4)
    train_model(digits.few_private, tmp_path / "whole", options)
    minimise, calls = base.minimise, []

    def interrupt_fourth(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        minimise(*arguments)

    monkeypatch.setattr(base, "minimise", interrupt_fourth)
    with pytest.raises(KeyboardInterrupt):
        train_model(digits.few_private, tmp_path / "broken", options)
    for _ in range(2):
        saved = train_model(digits.few_private, tmp_path / "broken", options)
    assert len(calls) == saved.training["steps"] + 1
    files = {path.name: path.read_bytes() for path in (tmp_path / "broken").glob("[!.]*")}
    assert files == {name: (tmp_path / "whole" / name).read_bytes() for name in ("model.json", "weights.safetensors")}


def test_a_gpu_without_memory_gets_smaller_batches(tiny_audit, network):
    def holding(most):
        def model(images):
            if images.requires_grad and most < len(images) != PROBE_IMAGES:
                raise torch.OutOfMemoryError
            return network(2 * images - 1)

        return model

    results = tiny_audit(holding(10)).results
    assert results["run"]["batch_halvings"] == 5
    assert results["attacks"]["linear"]["queries"] == 80 + 5 * 2 + 25
    with pytest.raises(InputError, match="too little memory"):
        tiny_audit(holding(0), seed=1)
