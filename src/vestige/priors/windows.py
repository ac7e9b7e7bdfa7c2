"""Principal components of the whole frame and of overlapping windows, which can draw images that are not aligned."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from vestige.core.rng import normal
from vestige.ops.views import conform, shrunk
from vestige.priors.base import PriorKind, PublicWork, State
from vestige.priors.pca import pca_prior, principal_components
from vestige.settings import settings

MOST_IMAGES, LARGEST_SIDE = 2000, 128
CELLS = 8
"""Along each side. A window covers two by two of them."""
WINDOW_COMPONENTS = 100
FLATTENING = 0.75
"""The power of its deviation that scales a window's component. Below 1, fine detail costs less than it would."""


@dataclass(frozen=True, eq=False)
class WindowsPrior:
    stages: ClassVar[int] = 1

    mean: Tensor
    whole: Tensor
    """An image per component, at a lower resolution."""
    windows: Tensor
    """For each window, a flat patch per component."""

    @property
    def activations(self) -> int:
        return 4 * self.mean.numel()

    @property
    def dimensions(self) -> int:
        return len(self.whole) + self.windows.shape[:2].numel()

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        """The windows add little, since the whole frame already has the images' variance."""
        latent = normal(rng, count, self.dimensions)
        latent[:, len(self.whole) :] *= 0.2
        return latent

    def render(self, latent: Tensor) -> Tensor:
        return self.finish(State.of(latent))

    def advance(self, state: State) -> State:
        (channels, height, width), (broad, local) = self.mean.shape, state.latent.tensor_split([len(self.whole)], 1)
        cell = height // CELLS, width // CELLS
        patches = torch.einsum("nwk,wkd->ndw", local.unflatten(1, self.windows.shape[:2]), self.windows)
        detail = F.fold(patches, (height, width), (2 * cell[0], 2 * cell[1]), stride=cell)
        frame = conform(torch.tensordot(broad, self.whole, 1), (height, width), channels)
        return state._replace(stage=1, features=self.mean + frame + detail)

    def finish(self, state: State) -> Tensor:
        return (state if state.stage else self.advance(state)).features.clamp(0, 1)


@settings
class Windows(PriorKind):
    components: PositiveInt = 300
    """Of the whole frame."""

    def fitted(self, work: PublicWork) -> WindowsPrior:
        public, device, seed = work.public, work.compute.device, work.seed.child("windows")
        height, width = (CELLS * max(side // CELLS, 1) for side in shrunk(public.size, LARGEST_SIDE))

        def fit() -> dict[str, Tensor]:
            batches = public.sample(MOST_IMAGES, seed).batches(50, device)
            images = torch.cat([conform(batch, (height, width), public.channels) for batch in batches])
            with seed.as_global(device):
                return {"mean": images.mean(0), "windows": window_components(images)}

        fields, whole = work.of_public("windows", height, width).get(fit), pca_prior(work, self.components)
        frames = whole.basis.unflatten(1, whole.mean.shape)
        return WindowsPrior(fields["mean"].to(device), frames, fields["windows"].to(device))


def window_components(images: Tensor) -> Tensor:
    """Each window fades to nothing at its edges, so that no seam shows. It draws from the global generator."""
    rows, columns = (side // CELLS for side in images.shape[2:])
    down, across = (torch.signal.windows.cosine(2 * side, device=images.device) for side in (rows, columns))
    bases = []
    for top, left in product(range(CELLS - 1), repeat=2):
        window = images[:, :, top * rows : (top + 2) * rows, left * columns : (left + 2) * columns]
        basis = principal_components(window * torch.outer(down, across), WINDOW_COMPONENTS)["basis"]
        deviations = basis.norm(dim=1, keepdim=True).clamp_min(1e-8)
        bases.append(basis * (deviations / deviations.mean()) ** (FLATTENING - 1))
    return torch.stack(bases)
