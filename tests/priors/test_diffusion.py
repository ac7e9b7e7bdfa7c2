"""`--prior hf:` on a small diffusion model with random weights."""

import json
from pathlib import Path

import pytest
import torch

from vestige import InputError
from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.priors.base import State
from vestige.priors.diffusion import STEPS, as_noise
from vestige.priors.files import load_prior

diffusers = pytest.importorskip("diffusers")


def save(folder, prediction="epsilon", **changes):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    with Seed(0).as_global():
        network = diffusers.UNet2DModel(8, **blocks | {"layers_per_block": 1, "norm_num_groups": 2} | changes)
    scheduler = diffusers.DDPMScheduler(prediction_type=prediction, clip_sample=False)
    diffusers.DDPMPipeline(network, scheduler).save_pretrained(folder)
    return network.eval(), scheduler


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
@torch.no_grad()
def test_it_draws_by_ddim_from_any_stage(tmp_path, prediction):
    network, scheduler = save(tmp_path, prediction)
    prior = load_prior(tmp_path, Compute(torch.device("cpu")))
    z = prior.sample(2, Seed(0).generator())
    x, times = as_noise(z.view(2, 3, 8, 8)), range(1000 - 1000 // STEPS, 0, -1000 // STEPS)
    for time in times:
        now, then = (scheduler.alphas_cumprod[each] for each in (time, time - 1000 // STEPS))
        said = network(x, time).sample
        noise = said if prediction == "epsilon" else now.sqrt() * said + (1 - now).sqrt() * x
        clean = (x - (1 - now).sqrt() * noise) / now.sqrt()
        x = then.sqrt() * clean + (1 - then).sqrt() * noise
    for image in (prior.render(z), prior.render(z / 2), prior.finish(prior.advance(State.of(z)))):
        torch.testing.assert_close(image, (clean + 1) / 2, rtol=1e-3, atol=1e-3)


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
