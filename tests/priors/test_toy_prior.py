"""A new kind of prior is this one file, and one line in the registry."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from vestige.core.rng import normal
from vestige.priors.base import PriorKind, State
from vestige.priors.catalogue import PRIORS
from vestige.settings import settings


@dataclass
class Stripes:
    height: int
    stages = activations = 1

    def sample(self, count, rng):
        return normal(rng, count, self.height)

    def render(self, latent):
        return self.finish(State.of(latent))

    def advance(self, state):
        return state._replace(stage=1, features=state.latent)

    def finish(self, state):
        return torch.sigmoid(state.features if state.stage else state.latent)[:, None, :, None]


@settings
class StripesKind(PriorKind):
    def fitted(self, work):
        return Stripes(work.public.size[0])


def test_it_is_searched_in_a_whole_audit(patterns, monkeypatch):
    monkeypatch.setitem(PRIORS, "stripes", StripesKind)
    settings = {"ifgmi.prior": "stripes", "ifgmi.steps": 4, "mirror.prior": "stripes", "mirror.steps": 2}
    result = patterns.audit(attack=["linear", "ifgmi", "mirror"], settings=settings)
    for attack in ("ifgmi", "mirror"):
        picture = np.array(Image.open(result.folder / f"reconstructions/{attack}/0/0.png"))
        assert picture.std(1).max() == 0 < picture.std(0).min()
