"""Which images serve what."""

from dataclasses import dataclass, replace

import numpy as np

from vestige.core.rng import Seed
from vestige.data.images import ImageSet
from vestige.data.splits import hold_out
from vestige.settings import Effort
from vestige.thresholds import FEWEST_CALIBRATION_IMAGES

MOST_PUBLIC_IMAGES: dict[Effort, int] = {"quick": 10_000, "standard": 40_000, "paper": 200_000}
"""What the adversary is given. Half as many calibrate the verifier."""
MOST_STRANGERS: dict[Effort, int] = {"quick": 1000, "standard": 2000, "paper": 10_000}
HELD_OUT_SHARE = 0.1
FEWEST_HELD_OUT = 4


@dataclass(frozen=True, kw_only=True)
class Splits:
    enrolled: ImageSet
    """The private images that the judge learns from."""
    held_out: ImageSet
    """The others, which test it."""
    for_attacks: ImageSet
    """Public, like the rest."""
    none_of_these: ImageSet
    """What the judge learns to reject."""
    calibration: ImageSet
    """Unseen by the judge. They set the verifier's bar, and the look-alikes are among them."""
    crowd: ImageSet
    """Some of those, which no attack sees either: the strangers of a search."""

    @classmethod
    def of(cls, private: ImageSet, public: ImageSet, effort: Effort, seed: Seed) -> "Splits":
        enrolled, held_out = hold_out(private, HELD_OUT_SHARE, FEWEST_HELD_OUT, seed.child("private"))
        distinct = public.subset(np.sort(np.unique(public.digests, return_index=True)[1]))
        if public.is_test.sum() < FEWEST_CALIBRATION_IMAGES:
            distinct = replace(distinct, is_test=np.zeros_like(distinct.is_test))
        none_of_these, calibration = hold_out(distinct, 0.5, 0, seed.child("public"))
        calibration = calibration.sample(MOST_PUBLIC_IMAGES[effort] // 2, seed.child("calibration"))
        crowd = calibration.sample(min(MOST_STRANGERS[effort], max(len(distinct) // 5, 2)), seed.child("crowd"))
        seen = public.subset(~np.isin(public.digests, crowd.digests))
        return cls(
            enrolled=enrolled,
            held_out=held_out,
            for_attacks=seen.sample(MOST_PUBLIC_IMAGES[effort], seed.child("adversary")),
            none_of_these=none_of_these,
            calibration=calibration,
            crowd=crowd,
        )
