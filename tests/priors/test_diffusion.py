"""`--prior hf:` on a small diffusion model with random weights."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from vestige import InputError
from vestige.core.compute import Compute
from vestige.core.hub import diffusion_files
from vestige.core.rng import Seed
from vestige.priors.base import State
from vestige.priors.diffusion import DiffusionPrior, as_noise, read_diffusion, steps_of
from vestige.priors.files import load_prior

diffusers = pytest.importorskip("diffusers")


def save(folder, prediction="epsilon", schedule="linear", safe=True, **changes):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    with Seed(0).as_global():
        network = diffusers.UNet2DModel(8, **blocks | {"layers_per_block": 1, "norm_num_groups": 2} | changes)
    scheduler = diffusers.DDPMScheduler(prediction_type=prediction, beta_schedule=schedule, clip_sample=False)
    diffusers.DDPMPipeline(network, scheduler).save_pretrained(folder, safe_serialization=safe)
    return network.eval(), scheduler


@pytest.mark.parametrize(
    "options",
    [{}, {"prediction": "v_prediction"}, {"schedule": "sigmoid"}, {"safe": False}, {"out_channels": 6}],
    ids=["epsilon", "velocity", "sigmoid", "bin", "learned variance"],
)
@torch.no_grad()
def test_it_draws_by_ddim_from_any_stage(tmp_path, options):
    network, scheduler = save(tmp_path, **options)
    assert sum("diffusion_pytorch_model" in file.name for file in diffusion_files(str(tmp_path))[1]) == 1
    prior = load_prior(tmp_path, Compute(torch.device("cpu")))
    z = prior.sample(2, Seed(0).generator())
    times = steps_of(scheduler.alphas_cumprod.sqrt())
    clean, noise = 0, as_noise(z.view(2, 3, 8, 8))
    for time in times:
        now = scheduler.alphas_cumprod[time]
        x = now.sqrt() * clean + (1 - now).sqrt() * noise
        said = network(x, time).sample[:, :3]
        noise = now.sqrt() * said + (1 - now).sqrt() * x if "prediction" in options else said
        clean = (x - (1 - now).sqrt() * noise) / now.sqrt()
    assert len(times) == 4
    for image in (prior.render(z), prior.render(z / 2), prior.finish(prior.advance(State.of(z)))):
        torch.testing.assert_close(image, (clean + 1) / 2, rtol=1e-3, atol=1e-2)


class ExactDenoiser(torch.nn.Module):
    """Knows that each image is one shade of grey, of about 0.2."""

    config = SimpleNamespace(sample_size=8, in_channels=1, block_out_channels=[1])

    def __init__(self, alphas):
        super().__init__()
        self.alphas = alphas

    def forward(self, noisy, time):
        alpha, mean, variance = self.alphas[time], -0.6, 0.2**2
        seen = noisy.mean((1, 2, 3), keepdim=True) - alpha.sqrt() * mean
        clean = mean + seen * alpha.sqrt() * variance / (alpha * variance + (1 - alpha) / 64)
        return SimpleNamespace(sample=(noisy - alpha.sqrt() * clean) / (1 - alpha).sqrt())


@pytest.mark.parametrize("schedule", ["linear", "scaled_linear", "squaredcos_cap_v2"])
def test_it_draws_the_shade_that_the_network_knows(tmp_path, schedule):
    save(tmp_path, schedule=schedule)
    _, scheduler = read_diffusion(tmp_path)
    prior = DiffusionPrior(ExactDenoiser(scheduler.alphas_cumprod), scheduler, Compute(torch.device("cpu")))
    z = prior.sample(500, Seed(0).generator())
    assert prior.render(torch.cat([z, -z])).mean() == pytest.approx(0.2, abs=0.02)


def test_a_searched_latent_stays_noise():
    noise = torch.randn(8, 3, 32, 32, generator=Seed(0).generator())
    assert (as_noise(noise) - noise).std() < 0.06 and as_noise(noise + 1).mean() < 0.07


def test_an_audit_and_a_recipe_search_it(patterns, command):
    save("ddpm")
    settings = {"ifgmi.steps": 4, "ifgmi.pool": 4, "ifgmi.images": 1}
    first = patterns.audit(attack=["linear", "ifgmi"], prior="hf:ddpm", settings=settings)
    assert first.results["attacks"]["ifgmi"]["settings"]["prior_file"]["path"] == "ddpm"
    with Path("recipe.toml").open("a") as recipe:
        recipe.write(
            'priors.ddpm.file = "hf:ddpm"\ntables.more = { data = "patterns", prior = "ddpm", attack = "ppa" }'
        )
    assert command(f"{patterns.bench} --out bench --dry-run").code == 0


def test_what_is_no_unconditional_ddpm_is_refused(patterns):
    save("labelled", num_class_embeds=3)
    save("latent")
    index = json.loads(Path("latent/model_index.json").read_text()) | {"vqvae": ["diffusers", "VQModel"]}
    Path("latent/model_index.json").write_text(json.dumps(index))
    save("cut")
    Path("cut/unet/diffusion_pytorch_model.safetensors").write_bytes(b"12")
    for name, words in {
        "labelled": "class label",
        "latent": "of pixels",
        "cut": "cannot be read",
        ".": "pipeline",
    }.items():
        with pytest.raises(InputError, match=words):
            patterns.audit(prior=f"hf:{name}")
