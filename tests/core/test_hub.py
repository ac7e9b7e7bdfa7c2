"""A Hub that is silent or refuses, played by a server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch

from vestige import InputError
from vestige.core import hub
from vestige.extractors import dinov2
from vestige.targets.loading import load_model


@pytest.fixture
def server(tmp_path, monkeypatch):
    state = SimpleNamespace(requests=[], is_silent=False, ended=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_about_a_model = "/resolve/" in self.path or "/models/" in self.path
            if is_about_a_model:
                state.requests.append(self.path)
            if is_about_a_model and state.is_silent:
                state.ended.wait()
                return
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{running.server_port}"
        constants = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in constants.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(hub, "_failures", {})
        yield state
        state.ended.set()
        running.shutdown()


def test_a_silent_hub_is_asked_once(server, monkeypatch):
    server.is_silent = True
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    for _ in range(2):
        with pytest.raises(InputError, match=r"Timeout.*HF_HUB_OFFLINE.*--recogniser none"):
            dinov2.load_dinov2(torch.zeros(1, 3, 64, 64))
    assert server.requests == [f"/timm/{dinov2.NAME}/resolve/{dinov2.COMMIT}/model.safetensors"]


def test_a_cached_file_needs_no_hub(server, tmp_path):
    file = tmp_path / "models--owner--name/snapshots" / dinov2.COMMIT / "weights"
    file.parent.mkdir(parents=True)
    file.touch()
    assert hub.pinned_file("owner/name", "weights", dinov2.COMMIT) == file and not server.requests


@pytest.mark.parametrize("load", [hub.diffusion_files, lambda name: load_model(f"timm:{name}")], ids=["prior", "model"])
def test_a_gated_repository_says_how_to_get_in(server, load):
    with pytest.raises(ValueError, match=r"Accept its terms.*hf auth login"):
        load("clinic/model@v1")
    assert "/v1" in server.requests[0] and "@" not in server.requests[0]
