"""Shared machines and GPUs."""

import sys
import threading
import types

import pytest
import torch
from people import FACES, LABELS, PRIVATE, RECOGNISER, STRANGERS, model_of
from pretend_gpu import fake_gpu
from torch import nn

import vestige
from vestige.core import progress, store
from vestige.core.compute import Compute, repeatable
from vestige.core.ledger import Ledger
from vestige.defences.catalogue import DEFENCES
from vestige.targets.loading import load_model

on_a_gpu = pytest.mark.parametrize("device", ["cuda"])


@pytest.mark.parametrize(("quota", "load", "threads"), [(8, [5] * 4, 4), (2, [5] * 4, 2), (8, [100, 100, 9, 9], 2)])
def test_threads_keep_within_a_quota_and_off_busy_cores(monkeypatch, quota, load, threads):
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    monkeypatch.setattr("psutil.cpu_percent", lambda *_, **__: load)
    with repeatable(4), repeatable(None):
        assert torch.get_num_threads() == threads


def test_batches_grow_with_a_gpus_memory():
    def rows(gib):
        with fake_gpu(memory=int(gib * 2**30)):
            return Compute.choose("cuda").rows_per_batch((224, 224))

    assert [rows(gib) for gib in (7.8, 15.8, 23.6, 79.2)] == [20, 41, 41, 167]


def test_mps_is_refused_where_there_is_none(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(vestige.InputError, match="no Apple GPU"):
        Compute.choose("mps")


@on_a_gpu
def test_both_threats_and_their_controls_run(device):
    private = {"images": PRIVATE, "labels": LABELS, "split": torch.arange(100).numpy() % 2}
    options = {"recogniser": nn.Flatten(), "settings": RECOGNISER | {"linear.steps": 8}, "skip_accuracy_check": True}
    options["settings"] |= {"membership.pairs": 1}
    model = model_of(FACES[[0, 1, 2, 3, 3]] * [[[1]], [[1]], [[1]], [[1]], [[-0.01]]])
    results = vestige.audit(model, private=private, public=STRANGERS, effort="quick", device=device, **options).record
    assert results.run.device == "cuda" and results.membership and results.classes[0].verdict == "leaks"


@on_a_gpu
def test_a_model_that_keeps_tensors_on_the_cpu_is_audited(patterns, device, capsys):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.scale = patterns.network, torch.ones(3)

        def forward(self, images):
            return self.inner(images) * self.scale

    for model, is_moved in ((Scaled(), True), (lambda images: patterns.network(images), False)):
        assert patterns.audit(model, device=device).record.run.access == "white-box"
        assert ("runs there" in capsys.readouterr().err) != is_moved


@on_a_gpu
@pytest.mark.parametrize("name", [name for name in DEFENCES if name not in ("dp-sgd", "transfer")])
@pytest.mark.fp64
def test_each_defence_trains(patterns, name, device):
    assert vestige.train("private.npz", out="model", defence=name, epochs=1, device=device).train_accuracy > 0


def test_training_goes_on_with_smaller_batches(patterns):
    batches = []

    def limit(layer, inputs):
        if layer.training and len(inputs[0]) > 16:
            raise torch.OutOfMemoryError
        batches.extend([len(inputs[0])] * layer.training)

    with nn.modules.module.register_module_forward_pre_hook(
        lambda layer, inputs: limit(layer, inputs) if isinstance(layer, nn.Flatten) else None
    ):
        vestige.train("private.npz", out="model", epochs=2)
    assert set(batches) == {16} and len(batches) >= 8


@pytest.mark.parametrize(
    ("installed", "starts", "words"),
    [(True, True, "runs on cuda:1"), (True, False, "cannot start"), (False, False, "install onnxruntime-gpu")],
)
def test_onnx_says_whether_it_got_the_gpu(monkeypatch, tmp_path, capsys, installed, starts, words):
    def session(path, options, providers):
        asked.append(providers[0])
        port = types.SimpleNamespace(name="x", type="tensor(float)", shape=[1, 1, 4, 4])
        return types.SimpleNamespace(
            get_inputs=lambda: [port],
            get_outputs=list,
            get_providers=lambda: ["CUDAExecutionProvider" if starts else "CPUExecutionProvider"],
            run=lambda *_: [torch.zeros(1, 2).numpy()],
        )

    import onnxruntime

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"] if installed else [])
    asked, file = [], tmp_path / "model.onnx"
    file.touch()
    with fake_gpu():
        load_model(file).network(torch.zeros(1, 1, 4, 4, device="cuda:1"))
    on_gpu = "CUDAExecutionProvider", {"device_id": 1, "use_tf32": 0}
    assert asked == ["CPUExecutionProvider", on_gpu if installed else "CPUExecutionProvider"]
    assert words in capsys.readouterr().err


def test_a_process_that_waits_says_how_far_the_other_is(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    artefact, said = store.Store(tmp_path, Ledger(), shared=tmp_path).artefact("prior"), []
    heard = threading.Event()
    monkeypatch.setattr(store.console, "print", lambda line: (said.append(line), "Waiting" in line and heard.set()))

    def build():
        with progress.progress("Training", 4) as advance:
            advance(1)
            waiter.start()
            assert heard.wait(30)
        return 7

    waiter = threading.Thread(target=lambda: said.append(artefact.get(sys.exit)))
    artefact.get(build)
    waiter.join()
    assert 7 in said and any("same work. Training: 25%" in str(line) for line in said)
