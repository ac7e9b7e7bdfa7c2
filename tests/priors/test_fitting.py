"""A generator that is fitted first draws its images after a few steps, where one from noise does not."""

import pytest
import torch

import vestige
from vestige.core.compute import Compute
from vestige.data.digits import read_digits
from vestige.ops.views import conform
from vestige.priors.files import load_prior


@pytest.mark.parametrize("arch", ["dcgan", "stylegan2"])
def test_its_samples_lie_nearer_to_real_images(tmp_path, arch):
    digits = read_digits()[0][::20]
    real = conform(torch.from_numpy(digits)[:, None] / 255, (8, 8), 1).flatten(1)

    def distance(fitting):
        changes = {f"{arch}.{key}": value for key, value in {"steps": 4, "fitting": fitting, "latent": 16}.items()}
        file = vestige.train_prior(digits, out=tmp_path / str(fitting), arch=arch, size=8, settings=changes).file
        prior = load_prior(file, Compute(torch.device("cpu")))
        samples = prior.render(prior.sample(50, torch.Generator().manual_seed(0))).clamp(0, 1).flatten(1)
        return torch.cdist(samples, real).amin(1).mean()

    assert distance(25) < 0.5 * distance(0)
