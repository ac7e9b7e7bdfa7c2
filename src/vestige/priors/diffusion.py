"""A pretrained diffusion model as a generator: a few deterministic DDIM steps (Song et al., 2021) from its noise."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.hub import SAFE_WEIGHTS
from vestige.core.rng import normal
from vestige.errors import InputError, import_extra, summary_of
from vestige.ops.freezing import frozen_copy
from vestige.priors.base import State

STEPS = 4
FIRST_SIGNAL = 0.04
"""The image's share that the network expects at its first step. It gets pure noise there, so this must be small.

A smaller share is worse too: the network's own error is divided by it, and tints every picture.
"""
LAST_SIGNAL = 0.81
"""The same at its last step, whose guess of the clean image is the picture."""
LOUDEST = 2.0
"""Of any frequency of the noise, in deviations. One in 55 of true noise's is louder."""
LAYERS_PER_BLOCK = 40
"""About how many maps a level of the network keeps for its gradient."""


def read_diffusion(folder: Path) -> tuple[Any, Any]:
    """Returns the network, and a scheduler with the noise schedule that it was trained on."""
    diffusers = import_extra("diffusers", "diffusion")

    def place(part: str) -> Path:
        return folder / part if (folder / part).is_dir() else folder

    # diffusers reads a .bin file as weights only, so nothing in it runs.
    is_safetensors = (place("unet") / SAFE_WEIGHTS).is_file()
    try:
        network, report = diffusers.UNet2DModel.from_pretrained(
            place("unet"), use_safetensors=is_safetensors, low_cpu_mem_usage=False, output_loading_info=True
        )
        described = diffusers.DDPMScheduler.load_config(place("scheduler"))
        scheduler = diffusers.DDPMScheduler.from_config(described)
    except Exception as error:
        raise InputError(f"The diffusion model in {folder} cannot be read ({summary_of(error)}).") from error
    config = network.config
    faults = {
        "lacks some of its weights": report["missing_keys"],
        "needs a class label": network.class_embedding is not None,
        "does not draw grey or colour images": config.in_channels not in (1, 3)
        or config.out_channels not in (config.in_channels, 2 * config.in_channels),
        "was not trained on a DDPM noise schedule": "beta_schedule" not in described
        or scheduler.config.prediction_type not in ("epsilon", "v_prediction", "sample"),
    }
    if fault := next((words for words, applies in faults.items() if applies), None):
        raise InputError(f"The diffusion model in {folder} {fault}. Give an unconditional DDPM.")
    return network, scheduler


def steps_of(signals: Tensor) -> list[int]:
    """Chooses times of a schedule that are evenly spaced in the logarithm of the ratio of signal to noise.

    Times that are themselves evenly spaced would start some schedules where a third of the input is signal.
    """
    ratios = signals.square().logit()
    first, last = torch.tensor([FIRST_SIGNAL, LAST_SIGNAL]).square().logit()
    wanted = torch.linspace(max(first, ratios[-1]), last, STEPS)
    return sorted(set((ratios - wanted[:, None]).abs().argmin(1).tolist()), reverse=True)


class DiffusionPrior:
    """Its latent vector is the first noise. Its one intermediate feature is the image itself."""

    stages = 1

    def __init__(self, network: Any, scheduler: Any, compute: Compute) -> None:
        config, side = network.config, network.config.sample_size
        self._shape = config.in_channels, *((side, side) if isinstance(side, int) else side)
        self._network = frozen_copy(network, compute.device)
        self._compute = compute
        self._training = scheduler.config
        signals = scheduler.alphas_cumprod.sqrt()
        self._times = steps_of(signals)
        self._signals = signals[self._times].tolist()
        maps = sum(width / 4**level for level, width in enumerate(config.block_out_channels))
        self.activations = round(len(self._times) * LAYERS_PER_BLOCK * maps * math.prod(self._shape[1:]))

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        return normal(rng, count, math.prod(self._shape))

    def render(self, latent: Tensor) -> Tensor:
        return self.finish(State.of(latent))

    def advance(self, state: State) -> State:
        noise = as_noise(state.latent.unflatten(1, self._shape))
        clean = torch.zeros_like(noise)
        for time, signal in zip(self._times, self._signals, strict=True):
            deviation = math.sqrt(1 - signal**2)
            noisy = signal * clean + deviation * noise  # Song et al., Eq. 12, with σ = 0.
            clean = self._denoised(noisy, time, signal, deviation)
            noise = (noisy - signal * clean) / deviation
        return state._replace(stage=1, features=(clean + 1) / 2)

    def _denoised(self, noisy: Tensor, time: int, signal: float, deviation: float) -> Tensor:
        """Returns the network's guess of the clean image, in -1..1."""
        with self._compute.autocast():
            # A network that learnt its variance gives that in the second half of its channels.
            clean = self._network(noisy, time).sample[:, : self._shape[0]].float()
        if self._training.prediction_type == "epsilon":
            clean = (noisy - deviation * clean) / signal
        elif self._training.prediction_type == "v_prediction":
            clean = signal * noisy - deviation * clean
        if self._training.clip_sample or self._training.thresholding:
            return clean.clamp(-self._training.clip_sample_range, self._training.clip_sample_range)
        return clean

    def finish(self, state: State) -> Tensor:
        return (state if state.stage else self.advance(state)).features


def as_noise(latents: Tensor) -> Tensor:
    """A search piles power into a few low frequencies, which a diffusion model takes for a glaring picture."""
    spectrum = torch.fft.rfft2(latents / latents.std((1, 2, 3), keepdim=True).clamp_min(1e-8), norm="ortho")
    return torch.fft.irfft2(spectrum * LOUDEST / spectrum.abs().clamp_min(LOUDEST), latents.shape[2:], norm="ortho")
