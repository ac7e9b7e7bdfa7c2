"""A real cluster of two nodes on loopback gives the files of one process."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from test_resuming import files_of

from vestige import InputError
from vestige.runs.engine import engine_for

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
RECIPE = """
effort = "quick"
seeds = [0, 1]
settings = { judge = { steps = 3, width = 4 }, fragile.steps = 3 }
data.digits = { private = "few-private.npz", public = "few-public.npz", target = "small" }
models.small = { arch = "cnn3", epochs = 4 }
attacks.slower = { name = "fragile", settings.rate = 0.01 }
tables.only = { data = "digits", attack = ["fragile", "slower"] }
"""


def on_two_nodes(check):
    """The head is the one that `--ray local` starts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1, "GPU": 0}')
        with engine_for("local", 1):
            head = ray.get_runtime_context().gcs_address
            flags = f"--address={head}", "--block", "--disable-usage-stats", "--object-store-memory=100000000"
            token = ray._private.authentication.authentication_token_setup.AuthenticationTokenLoader.instance()
            variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": token.get_raw_token()}
            command = [sys.executable, "-m", "ray.scripts.scripts", "start", *flags]
            with subprocess.Popen(command, env=os.environ | variables, start_new_session=True) as second:
                try:
                    while len(ray.nodes()) < 2:
                        assert second.poll() is None
                        time.sleep(0.2)
                    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
                    check(head, variables)
                finally:
                    os.killpg(second.pid, signal.SIGKILL)


def test_two_nodes(tiny_audit, command, digits, network, tmp_path):
    (fragile := tmp_path / "fragile.py").write_text(DIES_ONCE.format(driver=os.getpid()))
    settings = {"fragile.steps": 3, "judge.steps": 3, "judge.width": 4}

    def without_workers(folder):
        files, results = files_of(folder)
        return files, results | {"workers": None}

    def audits_alike(head, variables):
        local = tiny_audit(attack="fragile", plugins=fragile, settings=settings, threads=1)
        flags = ["--private", digits.few_private, "--public", digits.few_public, "--out", tmp_path / "joined"]
        flags += ["--effort=quick", "--attack=fragile", f"--plugin={fragile}", "--threads=1", f"--ray={head}"]
        flags += [f"--set={key}={value}" for key, value in settings.items()]
        subprocess.run(
            [sys.executable, "-m", "vestige", "audit", digits.model, *flags], env=os.environ | variables, check=True
        )
        assert without_workers(tmp_path / "joined") == without_workers(local.folder)
        assert (tmp_path / "died").exists()
        workers = files_of(tmp_path / "joined")[1]["workers"]
        assert sum(worker["units"] for worker in workers) == 3 and local.results["workers"] == [
            {"name": "local", "units": 3}
        ]
        assert all(worker["name"].startswith("node ") for worker in workers)

    def benches_alike():
        (tmp_path / "died").unlink()
        (recipe := tmp_path / "recipe.toml").write_text(RECIPE)
        for out, flags in (("here", []), ("there", ["--ray=auto"])):
            flags += ["--data", digits.few_private.parent, "--out", tmp_path / out, "--plugin", fragile, "--threads=1"]
            assert command("bench", recipe, *flags).code == 0
        here, there = (json.loads((tmp_path / out / "results.json").read_text()) for out in ("here", "there"))
        assert here["tables"] == there["tables"] and (tmp_path / "died").exists()
        assert len({worker["name"].split(",")[0] for worker in there["workers"]}) == 2
        for run in (tmp_path / "here/runs").iterdir():
            assert files_of(run) == files_of(tmp_path / "there/runs" / run.name)

    def models_travel_or_are_refused():
        torch.jit.save(torch.jit.trace(network, torch.zeros(2, 1, 28, 28)), script := tmp_path / "script.pt")
        scripted = tiny_audit(script, trust=True, mean=0.5, std=0.5, ray="auto", out=tmp_path / "scripted")
        assert scripted.results["attacks"]["linear"]["invert_seconds"] > 0
        with socket.socket() as unpicklable, pytest.raises(InputError, match="cannot be sent"):
            tiny_audit(lambda x: unpicklable and network(2 * x - 1), ray="auto", out=tmp_path / "refused")
        assert not list(tmp_path.glob("refused/work/judge*"))
        with pytest.raises(InputError, match="largest node"):
            tiny_audit(ray="auto", threads=2)
        with pytest.raises(InputError, match="joined a Ray cluster already"):
            tiny_audit(ray="local")

    on_two_nodes(lambda *cluster: (audits_alike(*cluster), benches_alike(), models_travel_or_are_refused()))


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
