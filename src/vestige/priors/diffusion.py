"""A pretrained diffusion model as a generator: a few deterministic DDIM steps (Song et al., 2021) from its noise."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import normal
from vestige.errors import InputError, import_extra, summary_of
from vestige.ops.freezing import frozen_copy
from vestige.priors.base import State

STEPS = 5
"""Of the schedule. Its last, at almost no noise, changes nothing and is left out."""
LOUDEST = 2.0
"""Of any frequency of the noise, in deviations. One in 55 of true noise's is louder."""
LAYERS_PER_BLOCK = 40
"""About how many maps a level of the network keeps for its gradient."""


def read_diffusion(folder: Path) -> tuple[Any, Any]:
    """The network, and a DDIM scheduler with the noise schedule that it was trained on."""
    diffusers = import_extra("diffusers", "diffusion")

    def place(part: str) -> Path:
        return folder / part if (folder / part).is_dir() else folder

    try:
        network, report = diffusers.UNet2DModel.from_pretrained(
            place("unet"), use_safetensors=True, low_cpu_mem_usage=False, output_loading_info=True
        )
        described = diffusers.DDIMScheduler.load_config(place("scheduler"))
        scheduler = diffusers.DDIMScheduler.from_config(described, timestep_spacing="leading")
    except Exception as error:
        raise InputError(f"The diffusion model in {folder} cannot be read ({summary_of(error)}).") from error
    config = network.config
    faults = {
        "lacks some of its weights": report["missing_keys"],
        "needs a class label": network.class_embedding is not None,
        "does not draw grey or colour images": config.in_channels not in (1, 3)
        or config.out_channels != config.in_channels,
        "was not trained on a DDPM noise schedule": "beta_schedule" not in described,
    }
    if fault := next((words for words, applies in faults.items() if applies), None):
        raise InputError(f"The diffusion model in {folder} {fault}. Give an unconditional DDPM.")
    scheduler.set_timesteps(STEPS)
    return network, scheduler


class DiffusionPrior:
    """Its latent vector is the first noise. Its one intermediate feature is the image itself."""

    stages = 1

    def __init__(self, network: Any, scheduler: Any, compute: Compute) -> None:
        config, side = network.config, network.config.sample_size
        self._shape = config.in_channels, *((side, side) if isinstance(side, int) else side)
        self._network, self._scheduler, self._compute = frozen_copy(network, compute.device), scheduler, compute
        self._times = scheduler.timesteps[:-1].tolist()
        maps = sum(width / 4**level for level, width in enumerate(config.block_out_channels))
        self.activations = round(len(self._times) * LAYERS_PER_BLOCK * maps * math.prod(self._shape[1:]))

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        return normal(rng, count, math.prod(self._shape))

    def render(self, latent: Tensor) -> Tensor:
        return self.finish(State.of(latent))

    def advance(self, state: State) -> State:
        noisy = as_noise(state.latent.unflatten(1, self._shape))
        for time in self._times:
            with self._compute.autocast():
                answer = self._network(noisy, time).sample
            noisy = (step := self._scheduler.step(answer.float(), time, noisy)).prev_sample
        return state._replace(stage=1, features=(step.pred_original_sample + 1) / 2)

    def finish(self, state: State) -> Tensor:
        return (state if state.stage else self.advance(state)).features


def as_noise(latents: Tensor) -> Tensor:
    """A search piles power into a few low frequencies, which a diffusion model takes for a glaring picture."""
    spectrum = torch.fft.rfft2(latents / latents.std((1, 2, 3), keepdim=True).clamp_min(1e-8), norm="ortho")
    return torch.fft.irfft2(spectrum * LOUDEST / spectrum.abs().clamp_min(LOUDEST), latents.shape[2:], norm="ortho")
