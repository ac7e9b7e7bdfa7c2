import gc
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import settings
from pretend_gpu import fake_gpu

import vestige
from vestige import cli
from vestige.commands.train import train_model
from vestige.core.allocator import keep_freed_memory
from vestige.data.digits import read_digits
from vestige.extractors.loading import EXTRACTORS
from vestige.judging import decoys
from vestige.options import TrainOptions

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared"
LINEAR_NET = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
"""
RECIPE = """
effort = "quick"
settings = { judge.steps = 2, judge.width = 4, linear.steps = 2, shadow.steps = 2, shadow.queries = 100 }
data.patterns = { private = "private.npz", public = "public.npz", target = "given" }
models.given = { model = "net.py:build", weights = "weights.pt" }
models.trained = { arch = "resnet-small", epochs = 12, rate = 0.01 }
tables.only = { data = "patterns", columns = ["top1", "accuracy"] }
"""
COMMANDS = {
    "auditing": "audit net.py:build --weights weights.pt --private private.npz --public public.npz --effort quick "
    "--set judge.steps=2 --set judge.width=4 --set linear.steps=2",
    "training": "train private.npz --arch resnet-small --epochs 2",
    "prior": "prior public.npz --arch dcgan --set dcgan.steps=2 --set dcgan.width=4",
    "bench": "bench recipe.toml --data .",
}
RUN_WHOLE_COMMANDS = {"digits", "patterns", "command", "audit", "world", "shared"}
"""A test that uses one of these fixtures is slow."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if RUN_WHOLE_COMMANDS & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    keep_freed_memory()
    os.fsync = lambda _: None  # No test cuts the power.
    gc.freeze()  # Else each full collection walks all that torch and Ray imported.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Without a GPU, a test whose `device` is "cuda" gets a pretend one."""
    is_wanted = getattr(item, "callspec", None) and item.callspec.params.get("device") == "cuda"
    has_fp64 = item.get_closest_marker("fp64") is not None
    with fake_gpu(has_fp64=has_fp64) if is_wanted and not torch.cuda.is_available() else nullcontext():
        return (yield)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """No test sees the priors that another trained, or the user's own."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder / "vestige"


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    def unavailable(sample):
        raise vestige.InputError("The tests download no recogniser.")

    monkeypatch.setitem(EXTRACTORS, "dinov2", unavailable)


@pytest.fixture(autouse=True)
def brief_decoys(request, monkeypatch):
    """Where the attack takes a few steps, so do its decoys. A test that compares processes opts out."""
    is_brief = {"tiny_audit", "patterns", "world"} & set(request.fixturenames)
    if is_brief and not request.node.get_closest_marker("processes"):
        monkeypatch.setattr(decoys, "ATTACK", replace(decoys.ATTACK, steps=3))


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data sets and models are not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """Real digits, 0-4 private and 5-9 public, a small part of each, and a model of the private ones."""
    folder = tmp_path_factory.mktemp("digits")
    images, labels = read_digits()
    private, few = labels < 5, np.arange(len(labels)) % 25 == 0
    np.savez(folder / "private", images=images[private], labels=labels[private])
    np.savez(folder / "public", images=images[~private])
    np.savez(folder / "few-private", images=images[private & few], labels=labels[private & few])
    np.savez(folder / "few-public", images=images[~private & few])
    train_model(folder / "private.npz", folder / "model", TrainOptions(arch="cnn3", epochs=4))
    return SimpleNamespace(
        model=folder / "model",
        private=folder / "private.npz",
        public=folder / "public.npz",
        few_private=folder / "few-private.npz",
        few_public=folder / "few-public.npz",
        images=images[private & few],
        labels=labels[private & few],
        public_images=images[~private & few],
    )


@pytest.fixture
def network(digits):
    """The digits' model as a user's own module. It takes input in -1..1."""
    from vestige.targets.loading import load_model

    return load_model(digits.model).network.eval()


@pytest.fixture
def tiny_audit(digits, tmp_path):
    """A whole audit with hardly any training."""

    def run(model=digits.model, **options):
        settings = {"judge.steps": 3, "judge.width": 4}
        if "attack" not in options:
            settings["linear.steps"] = 3
        defaults = {"private": digits.few_private, "public": digits.few_public, "out": tmp_path / "run"}
        options["settings"] = settings | options.get("settings", {})
        return vestige.audit(model, **{**defaults, "effort": "quick", **options})

    return run


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        arguments = arguments[0].split() if len(arguments) == 1 else arguments
        monkeypatch.setattr(sys, "argv", ["vestige", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=printed.out, err=printed.err)

    return run


@pytest.fixture
def read(tmp_path):
    """Reads DATA as an audit does, and gives its pixels (NHWC), labels and names in canonical order."""
    from vestige.core.ledger import Ledger
    from vestige.core.store import Store
    from vestige.data.cache import decode_all
    from vestige.data.classes import classes_of
    from vestige.data.opening import open_source
    from vestige.data.survey import sample_shapes, survey
    from vestige.targets.model import Metadata

    (cache := tmp_path / "cache").mkdir()

    def run(data, labelled=True, **metadata):
        surveyed = survey(open_source(data, "data", labelled))
        classes = classes_of(surveyed) if labelled else None
        geometry = Metadata(**metadata).geometry(lambda: sample_shapes(surveyed))
        images = decode_all(surveyed, geometry, Store(cache, Ledger()), "Reading")
        images = (images.subset(classes.rows).with_labels(classes.labels) if labelled else images).in_canonical_order()
        pixels = images.pixels(np.arange(len(images))).permute(0, 2, 3, 1).numpy()
        return SimpleNamespace(images=images, pixels=pixels, classes=classes, names=classes and classes.names)

    return run


@pytest.fixture
def patterns(tmp_path, monkeypatch):
    """The working folder, with 8-pixel pictures of three made-up classes, a linear model of them, and a recipe."""
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    means = rng.random((3, 8, 8))
    images = (255 * (0.6 * means[labels] + 0.4 * rng.random((90, 8, 8)))).astype(np.uint8)
    monkeypatch.chdir(tmp_path)
    np.savez("private", images=images, labels=labels)
    np.savez("public", images=rng.integers(256, size=(40, 8, 8), dtype=np.uint8))
    weight = torch.from_numpy(means - 0.5).float().flatten(1)
    state = {"1.weight": weight, "1.bias": -0.5 * weight.sum(1) - 0.3 * weight.square().sum(1)}
    torch.save(state, "weights.pt")
    Path("net.py").write_text(LINEAR_NET)
    Path("recipe.toml").write_text(RECIPE)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3)).eval()
    network.load_state_dict(state)

    def audit(model=network, **options):
        options["settings"] = {"judge.steps": 2, "judge.width": 4, "linear.steps": 2} | options.get("settings", {})
        usual = {"private": "private.npz", "public": "public.npz", "out": "run", "effort": "quick"}
        return vestige.audit(model, **usual | options)

    return SimpleNamespace(images=images, labels=labels, network=network, audit=audit, **COMMANDS)
