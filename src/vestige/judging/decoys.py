"""Decoys: what inversion makes of a random network, which knows no private class.

The verifier's threshold holds for photos. Decoys show how far optimised images get by chance.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from vestige.attacks.base import Adversary
from vestige.attacks.linear import Linear
from vestige.core.ledger import Ledger
from vestige.core.progress import progress
from vestige.data.images import ImageSet, to_pixels
from vestige.ops.search import Search
from vestige.ops.views import conform, shrunk
from vestige.targets.target import Target

DECOYS = 300
SIDE = 16
WIDTH = 32
ATTACK = Linear(images=1, steps=30, rate=0.2)


def make_decoys(adversary: Adversary) -> ImageSet:
    """Makes the decoys. They cost no query, since the target takes no part."""
    public = adversary.public
    device = adversary.compute.device
    seed = adversary.seed.child("decoys")

    def invert() -> Tensor:
        with seed.as_global():
            network = nn.Sequential(
                *(nn.Conv2d(public.channels, WIDTH, 4, 2, 1), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 4, 2, 1), nn.ReLU()),
                *(nn.Flatten(), nn.Linear(WIDTH * (SIDE // 4) ** 2, DECOYS)),
            )
        network.to(device).requires_grad_(False)
        target = Target([lambda x: network(2 * conform(x, (SIDE, SIDE), public.channels) - 1)], Ledger(), DECOYS)
        prepared = ATTACK.prepare(replace(adversary, target=target))
        rows = adversary.compute.rows_per_batch(prepared.prior.mean.shape[1:])  # type: ignore[arg-type]
        with progress("Making decoys", DECOYS * ATTACK.steps) as advance:
            search = Search(torch.arange(DECOYS, device=device), seed.generator(device), rows, advance)
            # The network sees so few pixels that only the result needs drawing in full.
            coarse = replace(prepared, prior=prepared.prior.resized(shrunk(public.size, SIDE)))
            return to_pixels(search.evaluate(prepared.prior.render, ATTACK.coefficients(coarse, search)))

    small = adversary.of_public("decoys", DECOYS).get(invert)
    enlarged = (to_pixels(conform(part / 255, public.size, public.channels)) for part in small.split(8))
    batches = ((part, torch.zeros(len(part), dtype=torch.long)) for part in enlarged)
    return ImageSet.write(adversary.store.pixels("decoys"), batches)
