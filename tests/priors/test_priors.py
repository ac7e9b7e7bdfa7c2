"""StyleGAN2 against NVIDIA's own outputs, staged priors, and the files that `--prior` takes."""

import os
import pickle
import re
import sys
import types
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from vestige import InputError
from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.priors.adapters import Framed
from vestige.priors.base import State
from vestige.priors.dcgan.frozen import DcganPrior
from vestige.priors.dcgan.network import Dcgan, DcganShape
from vestige.priors.files import load_prior, read_generator
from vestige.priors.pca import PcaPrior
from vestige.priors.stylegan2 import training as stylegan2
from vestige.priors.stylegan2.frozen import StyleGanPrior
from vestige.priors.stylegan2.network import Shape, StyleGan2
from vestige.training import loop

CPU = Compute(torch.device("cpu"))
FIXTURES = Path(__file__).parents[1] / "fixtures"
TINY = [f"--set=stylegan2.{each}" for each in ("steps=4", "width=2", "most_width=4", "latent=4", "largest_side=8")]


@pytest.fixture
def generator():
    with Seed(0).as_global():
        return StyleGan2(Shape(8, 8, 2, (8, 6, 4), 3)).eval()


def assert_near(found, expected):
    assert (found - expected).abs().max() <= 1e-4 * expected.abs().max()


def test_nvidias_pickle_gives_nvidias_outputs(shared):
    expected = {k: torch.from_numpy(v) for k, v in np.load(shared / "fixtures/stylegan2_tiny_expected.npz").items()}
    network = read_generator(shared / "fixtures/stylegan2_tiny.pkl")
    assert_near(network.mapping(expected["z"], 0.7)[:, None], expected["w"])
    prior, w = StyleGanPrior(network, CPU), expected["w"].clone().requires_grad_()
    state = State.of(w)
    for side in (4, 8, 16):
        state = prior.advance(state)
        assert_near(state.features, expected[f"features_b{side}"])
        assert_near(2 * prior.finish(state) - 1, expected["images"])
    (2 * prior.finish(state) - 1).square().sum().backward()
    assert_near(w.grad, expected["grad_w"])


@pytest.mark.parametrize("kind", ["stylegan2", "dcgan", "pca"])
def test_cutting_anywhere_gives_the_uncut_image(generator, kind):
    with Seed(0).as_global():
        dcgan, basis = Dcgan(DcganShape(16, 3, 4, 4, 1)).eval(), torch.randn(5, 3 * 16 * 16) / 20
    prior, uncut = {
        "stylegan2": (StyleGanPrior(generator, CPU), lambda w: (generator(w) + 1) / 2),
        "dcgan": (DcganPrior(dcgan, CPU), dcgan.generator),
        "pca": (
            PcaPrior(torch.full((3, 16, 16), 0.5), basis),
            lambda z: (0.5 + z @ basis).view(-1, 3, 16, 16).clamp(0, 1),
        ),
    }[kind]
    state = State.of(prior.sample(3, Seed(0).generator()))
    for _ in range(prior.stages):
        state = prior.advance(state)
        torch.testing.assert_close(prior.finish(state), uncut(state.latent))


def test_a_prior_is_cropped_and_fitted_to_the_target(generator):
    prior = StyleGanPrior(generator, CPU)
    w = prior.sample(2, Seed(0).generator())
    torch.testing.assert_close(Framed(prior, 0.5, (8, 8), 3).render(w), prior.render(w)[:, :, 4:12, 4:12])
    assert Framed(prior, 1.0, (30, 21), 1).render(w).shape == (2, 1, 30, 21)


@pytest.fixture
def as_nvidia_saves(monkeypatch):
    """Pickles a module as records of its layers, under the name of NVIDIA's function that would execute them."""

    def _reconstruct_persistent_obj(record):
        pytest.fail("the pickle's own loader ran")

    _reconstruct_persistent_obj.__module__ = "torch_utils.persistence"
    _reconstruct_persistent_obj.__qualname__ = "_reconstruct_persistent_obj"
    for name in ("torch_utils", "torch_utils.persistence"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    sys.modules["torch_utils.persistence"]._reconstruct_persistent_obj = _reconstruct_persistent_obj

    class Record:
        def __init__(self, module):
            self.module = module

        def __reduce__(self):
            state = {
                "_parameters": OrderedDict(self.module._parameters),
                "_buffers": {key: value for key, value in self.module._buffers.items() if key != "blur"},
                "_modules": {key: Record(child) for key, child in self.module._modules.items()},
                "_init_kwargs": {"scale": np.float64(1)},
            }
            return _reconstruct_persistent_obj, ({"module_src": "raise SystemExit", "state": state},)

    return lambda module: pickle.dumps({"G_ema": Record(module)})


@pytest.mark.parametrize("form", ["pickle", "bare", "nested", "legacy", "safetensors", "half"])
def test_the_same_weights_in_every_form(generator, as_nvidia_saves, tmp_path, form):
    file, weights = tmp_path / "generator", generator.state_dict()
    {
        "pickle": lambda: file.write_bytes(as_nvidia_saves(generator)),
        "bare": lambda: torch.save(weights, file),
        "nested": lambda: torch.save({"state_dict": {f"module.{k}": v for k, v in weights.items()}}, file),
        "legacy": lambda: torch.save({"G_ema": weights}, file, _use_new_zipfile_serialization=False),
        "safetensors": lambda: safetensors.torch.save_file(weights, file),
        "half": lambda: torch.save({k: v.half() for k, v in weights.items()}, file),
    }[form]()
    z, loaded = torch.linspace(-1, 1, 16).view(2, 8), read_generator(file)
    tolerance = 0.02 if form == "half" else 1e-6
    torch.testing.assert_close(loaded(loaded.mapping(z)), generator(generator.mapping(z)), atol=tolerance, rtol=0)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("is_hidden", [False, True], ids=["as a global", "inside a tensor's bytes"])
def test_code_in_a_pickle_is_refused_and_not_run(tmp_path, is_hidden):
    payload = Calls(os.mkdir, str(tmp_path / "ran"))
    if is_hidden:
        payload = Calls(torch.storage._load_from_bytes, pickle.dumps(payload, 2))
    (file := tmp_path / "generator.pkl").write_bytes(pickle.dumps({"G_ema": payload}))
    with pytest.raises(InputError, match="not a StyleGAN2" if is_hidden else r"\.mkdir"):
        read_generator(file)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\x80\x02cdnnlib.tflib.network\nNetwork\n.", "TensorFlow"),
        (pickle.dumps({"G": 1}), "no generator G_ema"),
        (pickle.dumps({"G_ema": [1] * 50})[:40], "cut off"),
        ({"g_ema": {"to_rgb1.bias": torch.ones(1, 1)}}, "rosinality"),
        ({"synthesis.input.weight": torch.ones(1, 1)}, "StyleGAN3"),
        ({"mapping.embed.weight": torch.ones(1, 1)}, "conditional"),
        ({"fc.weight": torch.ones(1, 1)}, "it has fc.weight"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_by_name(tmp_path, content, words):
    file = tmp_path / "generator"
    file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
    with pytest.raises(InputError, match=words):
        read_generator(file)


def test_a_state_dict_that_the_clamp_would_change_is_refused(generator, tmp_path):
    weights = {key: value + 5000 * key.endswith("conv1.bias") for key, value in generator.state_dict().items()}
    torch.save(weights, tmp_path / "original.pt")
    with pytest.raises(InputError, match="does not say which"):
        read_generator(tmp_path / "original.pt")


def test_a_prior_of_format_1_still_opens():
    prior = load_prior(FIXTURES / "prior-format-1.safetensors", CPU)
    expected = torch.from_numpy(np.load(FIXTURES / "prior-format-1-images.npy"))
    assert_near(prior.render(torch.linspace(-1, 1, 8).view(2, 4)), expected)


def test_an_interrupted_prior_resumes_to_the_same_file(command, digits, tmp_path, monkeypatch):
    assert command("prior", digits.few_public, "--out", tmp_path / "whole", *TINY).code == 0
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "MOST_TIME_SPENT_SAVING", 1e9)
    steps, step = [], stylegan2._Game.step

    def interrupt_once(self, index, seed):
        steps.append(index)
        if steps == [0, 1, 2]:
            raise KeyboardInterrupt
        step(self, index, seed)

    monkeypatch.setattr(stylegan2._Game, "step", interrupt_once)
    codes = [command("prior", digits.few_public, "--out", tmp_path / "broken", *TINY).code for _ in range(3)]
    assert codes[1:] == [0, 0] and steps == [0, 1, 2, 2, 3]
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()
    assert sorted(path.name for path in tmp_path.glob("broken*")) == ["broken", "broken.png"]


def test_a_stylegan2_learns_its_images(command, tmp_path):
    images = np.random.default_rng(0).integers(40, size=(40, 8, 8), dtype=np.uint8)
    images[:, :4] += 200
    np.savez(tmp_path / "public", images=images)
    flags = [f"--set=stylegan2.{each}" for each in ("steps=150", "width=8", "latent=8", "rate=0.02")]
    assert command("prior", tmp_path / "public.npz", "--out", tmp_path / "prior", *flags).code == 0
    samples = np.asarray(Image.open(tmp_path / "prior.png").convert("L")).reshape(8, 8, -1)
    assert samples[:, :4].mean() > 170 and samples[:, 4:].mean() < 70


def test_prior_leaves_other_files_alone(command, digits, tmp_path):
    (tmp_path / "notes").write_text("mine")
    done = command("prior", digits.few_public, "--out", tmp_path / "notes", *TINY)
    assert done.code == 2 and (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize(("arch", "attack"), [("stylegan2", "ifgmi"), ("stylegan2", "brep"), ("dcgan", "gmi")])
def test_an_audit_searches_the_given_prior(command, tiny_audit, digits, tmp_path, cache_folder, arch, attack):
    flags = TINY if arch == "stylegan2" else ["--set=dcgan.steps=2", "--set=dcgan.width=2"]
    flags = [*flags, "--overwrite"]
    pictures, settings = set(), {f"{attack}.steps": 2} | ({} if attack == "gmi" else {f"{attack}.pool": 20})
    for seed in (0, 1):
        assert (
            command("prior", digits.few_public, "--arch", arch, "--seed", seed, "--out", tmp_path / "p", *flags).code
            == 0
        )
        folder = tiny_audit(attack=attack, prior=tmp_path / "p", settings=settings).folder
        pictures.add((folder / f"reconstructions/{attack}/0/0.png").read_bytes())
    assert len(pictures) == 2 and not list(cache_folder.glob("*.pt"))


def test_a_prior_that_no_attack_searches_is_an_error(tiny_audit):
    with pytest.raises(InputError, match=re.escape("linear cannot search")):
        tiny_audit(attack="linear", prior=FIXTURES / "prior-format-1.safetensors")


def test_an_audits_own_prior_is_trained_once_for_all_models(tiny_audit, network, tmp_path, monkeypatch):
    settings = {"ppa.steps": 2, "ppa.pool": 20, "ppa.stylegan2.steps": 2, "ppa.stylegan2.width": 2}
    tiny_audit(attack="ppa", settings=settings)
    monkeypatch.setattr(stylegan2._Game, "step", lambda *_: pytest.fail("it trained again"))
    network[0].weight.data *= 1.05
    result = tiny_audit(network, mean=0.5, std=0.5, attack="ppa", settings=settings, out=tmp_path / "other")
    assert result.results["attacks"]["ppa"]["images"] == 25
