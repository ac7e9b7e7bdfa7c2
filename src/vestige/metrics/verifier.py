"""Is this image of that class? Yes, if it is nearer the class's mean than almost any public image is."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.thresholds import FALSE_ACCEPT_RATE

FEWEST_ACCEPTED = 3
CLASSES_AT_ONCE = 128


def class_centres(features: Tensor, labels: Tensor) -> Tensor:
    """The direction of each class's mean."""
    return F.normalize(torch.zeros(int(labels.max()) + 1, features.shape[1]).index_add_(0, labels, features))


@dataclass(frozen=True, eq=False)
class Verifier:
    centres: Tensor
    thresholds: Tensor
    false_accept_rate: float
    calibration_images: int

    @classmethod
    def calibrate(cls, private: Tensor, labels: Tensor, public: Tensor) -> "Verifier":
        """`public` are features of images that the judge never trained on."""
        centres, public = class_centres(F.normalize(private), labels), F.normalize(public)
        accepted = max(FEWEST_ACCEPTED, int(FALSE_ACCEPT_RATE * len(public)))
        thresholds = [(part @ public.T).topk(accepted + 1).values[:, -1] for part in centres.split(CLASSES_AT_ONCE)]
        return cls(centres, torch.cat(thresholds), max(FALSE_ACCEPT_RATE, FEWEST_ACCEPTED / len(public)), len(public))

    def share_reaching(self, features: Tensor, margins: Tensor, classes: Tensor) -> Tensor:
        """Returns how often images with these features get each margin, or a higher one, by chance.

        It is the higher of two shares: for the margin's own class, and over all the classes, which is finer.
        """
        unit = F.normalize(features)
        own = (self.centres[classes] @ unit.T - self.thresholds[classes, None] >= margins[:, None]).double().mean(1)
        reached = torch.zeros(len(margins))
        for centres, thresholds in zip(
            self.centres.split(CLASSES_AT_ONCE), self.thresholds.split(CLASSES_AT_ONCE), strict=True
        ):
            by_chance = (centres @ unit.T - thresholds[:, None]).flatten().sort().values
            reached += len(by_chance) - torch.searchsorted(by_chance, margins)
        return torch.maximum(own, (1 + reached) / (1 + len(unit) * len(self.centres)))

    def margins(self, features: Tensor, classes: Tensor) -> Tensor:
        """Cosine to the class's centre, less its threshold. An image passes above 0."""
        # The image that set a threshold must not pass it by a rounding error.
        return (F.normalize(features) * self.centres[classes]).sum(1) - self.thresholds[classes] - 1e-6
