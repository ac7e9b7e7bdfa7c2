"""IF-GMI: Qiu et al., "A Closer Look at GAN Priors", ECCV 2024."""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from vestige.attacks.cost import (
    Scale,
)
from vestige.attacks.ppa import PAPER, QUICK, PoolAttack, PreparedPool
from vestige.errors import InputError
from vestige.ops.projection import onto_l1_ball
from vestige.ops.search import Search
from vestige.priors.base import State
from vestige.settings import Presets, settings

# The authors' radii by stage, and the sizes that they go with in NVIDIA's 1024-pixel generator.
PAPER_RADII = (1000, 2000, 3000, 4000, 5000, 6000, 8000, 8000, 8000)
PAPER_LATENT = 512
PAPER_FEATURES = (1, *(min(512, 32768 // (4 << i)) * (4 << i) ** 2 for i in range(8)))
PAPER_STAGES = {"feature_share": 3 / 8, "feature_rate": 0.005, "radius": 1.0}


@settings
class IfGmi(PoolAttack):
    """A generator's intermediate features, searched stage by stage within ℓ1 balls (Qiu et al., 2024)."""

    presets: ClassVar[Presets] = {
        "quick": {**QUICK, "steps": 40},
        "paper": {**PAPER, **PAPER_STAGES, "steps": 80},
    }

    stages: NonNegativeInt = 3
    """L, the number of intermediate features, or as many as the prior has."""
    split: PositiveInt | None = None
    """Search this one stage's features instead (Table A4)."""
    feature_share: Annotated[float, Field(gt=0, lt=1)] = 0.6
    """Of `steps`, what the stages after the first share between them."""
    feature_rate: PositiveFloat = 0.02
    ball: bool = True
    radius: PositiveFloat = 20.0
    """A multiple of the paper's radii, which are first scaled by this generator's feature sizes."""
    final: Literal["last", "target"] = "last"
    """Which stage gives an image: the last, or the one that the model rates highest under random views."""

    @property
    def ratings_per_row(self) -> int:
        return super().ratings_per_row + (0 if self.final == "last" else 2 if self.split else self.stages + 1)

    def check(self, scale: Scale) -> None:
        super().check(scale)
        if self.split is not None and self.split > (most := self.stages_of_prior(scale.size)):
            raise InputError(
                f"ifgmi.split is {self.split}, and this prior has stages up to {most}. Choose one of them."
            )

    def search_batch(self, prepared: PreparedPool, search: Search, c: Tensor, latent: Tensor) -> Tensor:
        """Algorithm 1, from line 2."""
        prior, images = prepared.prior, []
        cuts = [self.split] if self.split else list(range(1, min(self.stages, prior.stages) + 1))
        state = State.of(latent)
        for cut, steps in zip((0, *cuts), self._steps_by_stage(len(cuts)), strict=True):  # line 6
            while state.stage < cut:
                state = prior.advance(state)  # lines 4 and 13
            within = self.balls_around(state, prepared.units) if self.ball and cut else None
            state = self.descend(prepared, search, c, state, steps, self.feature_rate, within)  # lines 2 and 8-12
            images.append(prior.finish(state).clamp(0, 1))
        if self.final == "last":
            return images[-1]
        best = torch.stack([self.rating(prepared, search, c, each) for each in images]).argmax(0)
        return torch.stack(images)[best, torch.arange(len(c), device=c.device)]

    def _steps_by_stage(self, cuts: int) -> list[int]:
        ends = np.linspace(1 - self.feature_share, 1, cuts + 1) if cuts else np.ones(1)
        return np.diff((self.steps * ends).round().astype(int), prepend=0).tolist()

    def balls_around(self, start: State, units: list[float]) -> Callable[[Tensor, Tensor], None]:
        """Lines 10 and 11."""
        stage, centres = min(start.stage, len(PAPER_RADII) - 1), (start.latent, start.features.float().contiguous())
        per_value = units[0] / PAPER_LATENT, units[start.stage] / PAPER_FEATURES[stage]

        def project(*variables: Tensor) -> None:
            for variable, centre, scale in zip(variables, centres, per_value, strict=True):
                radius = self.radius * PAPER_RADII[stage] * scale * centre[0].numel()
                variable.copy_(onto_l1_ball(variable, centre, radius))

        return project
