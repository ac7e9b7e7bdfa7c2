"""A real cluster of two nodes on loopback gives the files of one process."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from delivered import files_of

from vestige import InputError
from vestige.cluster import ray_cluster
from vestige.cluster.engine import engine_for

ray = pytest.importorskip("ray")

DIES_ONCE = """
import os, pathlib, signal, time
from vestige.attacks.linear import Linear
from vestige.plugin import settings

HERE = pathlib.Path(__file__).parent

@settings
class Fragile(Linear):
    rows_per_class = 100  # Two classes to a shard.

    def invert(self, prepared, search):
        images = super().invert(prepared, search)
        if os.getpid() != {driver} and 2 in search.classes and not (HERE / "died").exists():
            (HERE / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return images

ATTACKS = dict(fragile=Fragile)
"""
FACTORY = """
import torch
from vestige.targets.loading import load_model

class Own(torch.nn.Sequential):
    def __init__(self):
        super().__init__(load_model({folder!r}).network)
"""


@pytest.fixture(scope="class")
def head():
    """The address of the cluster that `--ray local` starts, once a second node has joined it."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1, "GPU": 0}')
        with engine_for("local", 1):
            address = ray.get_runtime_context().gcs_address
            patch.setenv("RAY_AUTH_TOKEN", ray_cluster._token())
            patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
            parameters = RayParams(gcs_address=address, node_ip_address="127.0.0.1", object_store_memory=10**8)
            second = Node(parameters, head=False, shutdown_at_exit=False)
            try:
                while len(ray.nodes()) < 2:
                    assert second.remaining_processes_alive()
                    time.sleep(0.2)
                assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
                yield address
            finally:
                second.kill_all_processes(check_alive=False)


@pytest.fixture
def fragile(tmp_path):
    (file := tmp_path / "fragile.py").write_text(DIES_ONCE.format(driver=os.getpid()))
    yield file
    assert (tmp_path / "died").exists()


class TestTwoNodes:
    @pytest.mark.processes
    def test_an_audit_survives_a_killed_worker(self, head, fragile, tiny_audit, digits, tmp_path):
        settings = {"fragile.steps": 3, "judge.steps": 3, "judge.width": 4}
        local = tiny_audit(attack="fragile", plugins=fragile, settings=settings, threads=1)
        flags = ["--private", digits.few_private, "--public", digits.few_public, "--out", tmp_path / "joined"]
        flags += ["--effort=quick", "--attack=fragile", f"--plugin={fragile}", "--threads=1", f"--ray={head}"]
        flags += [f"--set={key}={value}" for key, value in settings.items()]
        subprocess.run([sys.executable, "-m", "vestige", "audit", digits.model, *flags], check=True)
        here, there = files_of(local.folder), files_of(tmp_path / "joined")
        assert here[1].pop("workers") == [{"name": "local", "units": 3}]
        workers = there[1].pop("workers")
        assert sum(worker["units"] for worker in workers if worker["name"].startswith("node ")) == 3
        assert here == there

    @pytest.mark.processes
    def test_a_bench_gives_the_same_tables(self, head, patterns, command):
        for out, flags in (("here", ""), ("there", "--ray=auto")):
            assert command(f"{patterns.bench} --seeds 0,1 --threads=1 --out {out} {flags}").code == 0
        here, there = (json.loads(Path(out, "results.json").read_text()) for out in ("here", "there"))
        assert here["tables"] == there["tables"] and all(x["name"].startswith("node") for x in there["workers"])
        for run in Path("here/runs").absolute().iterdir():
            assert files_of(run) == files_of(Path("there/runs", run.name).absolute())

    def test_harden_finds_its_files_from_a_worker(self, head, patterns, command):
        np.savez("private", images=patterns.images, labels=patterns.labels, split=np.arange(90) >= 60)
        done = command(f"{patterns.auditing.replace('audit', 'harden')} --recogniser none --out hardened --ray auto")
        assert done.code == 0 and Path("hardened/runs/original/results.json").exists()

    @pytest.mark.parametrize("kind", ["script", "pt2", "onnx", "factory"])
    def test_each_kind_of_model_travels(self, head, tiny_audit, network, digits, tmp_path, kind):
        example, settings = (torch.zeros(2, 1, 28, 28),), {}
        model = tmp_path / f"model.{kind}"
        if kind == "script":
            torch.jit.save(torch.jit.trace(network, example), model)
        elif kind == "pt2":
            torch.export.save(torch.export.export(network, example), model)
        elif kind == "onnx":
            torch.onnx.export(network, example, model, dynamo=False)
            settings = {"shadow.steps": 2, "shadow.queries": 100, "shadow.candidates": 2}
        else:
            (tmp_path / "own.py").write_text(FACTORY.format(folder=str(digits.model)))
            model = f"{tmp_path}/own.py:Own"
        options = {"trust": True, "mean": 0.5, "std": 0.5, "threads": 1, "classes": [0], "settings": settings}
        here, there = (tiny_audit(model, ray=ray, out=tmp_path / str(ray), **options) for ray in (None, "auto"))
        assert files_of(here.folder)[0] == files_of(there.folder)[0]

    def test_what_cannot_work_is_refused_before_training(self, head, tiny_audit, network, tmp_path):
        lock = threading.Lock()
        with pytest.raises(InputError, match="cannot be sent"):
            tiny_audit(lambda x: lock and network(2 * x - 1), ray="auto")
        assert not (tmp_path / "run").exists()
        with pytest.raises(InputError, match="largest node"):
            tiny_audit(ray="auto", threads=2)
        with pytest.raises(InputError, match="joined a Ray cluster already"):
            tiny_audit(ray="local")


def test_an_address_without_a_cluster_is_refused_at_once(tiny_audit):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no cluster answers"):
            tiny_audit(ray=f"127.0.0.1:{deaf.getsockname()[1]}")
    for address in ("lokal", "ray://", ":1:x"):
        with pytest.raises(InputError, match="Give local, auto"):
            tiny_audit(ray=address)


def test_a_local_head_is_kept_from_the_network(monkeypatch):
    """Ray's own code says that, in this environment, it would ask no metadata service and send no statistics."""
    from ray._common.usage import usage_lib

    def init(address, include_dashboard, **_):
        usage_lib.get_cluster_config_to_report(str(Path("~/ray_bootstrap_config.yaml").expanduser()))
        raise SystemExit([asked, include_dashboard, usage_lib.usage_stats_enabled()])

    asked = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(True))
    monkeypatch.setattr(ray, "init", init)
    with pytest.raises(SystemExit) as stop, engine_for("local", 1):
        pass
    assert stop.value.code == [[], False, False]


def test_a_local_head_has_a_token_and_a_private_folder_whatever_rays_default():
    program = """
import os, sys
from vestige.cluster.engine import engine_for
from vestige.cluster import ray_cluster
ray = ray_cluster.import_ray("local")

def init(address, _temp_dir, **_):
    modes = ray._raylet.get_authentication_mode(), os.environ["RAY_AUTH_MODE"], oct(os.stat(_temp_dir).st_mode)
    print(*modes, _temp_dir)
    sys.exit()

ray.init = init
engine_for("local", 1).__enter__()
"""
    environment = os.environ | {"RAY_AUTH_MODE": "disabled"}
    *said, folder = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()
    assert said == ["1", "token", "0o40700"] and not Path(folder).exists()
