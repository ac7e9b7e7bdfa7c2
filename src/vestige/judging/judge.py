"""The judge: a second classifier that says whom an image shows, or "none of these"."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store, key_of
from vestige.data.images import ImageSet, to_pixels
from vestige.extractors.base import Extractor
from vestige.extractors.loading import extractor_of
from vestige.metrics.verifier import class_centres
from vestige.nets.small_cnns import JudgeNet
from vestige.ops.freezing import fold_batch_norm, frozen_copy
from vestige.ops.views import conform, scrambled, shrunk
from vestige.results.classes import JudgeFacts
from vestige.settings import Presets, configure_owner, settings
from vestige.targets.classifier import Classifier
from vestige.training.classifier import Draw, augment, balanced_draw, fit, may_mirror
from vestige.training.muon import Muon

PRIVATE_PER_STEP = 48
PUBLIC_PER_STEP = 10
SCRAMBLED_PER_STEP = 6
"""Private images with their parts out of place. Without them, the judge names any heap of a class's strokes."""
MARGIN = 0.15
RATE = 0.05
MOST_STRANGERS_NAMED = 0.5


@settings
class JudgeSettings:
    presets: ClassVar[Presets] = {
        "quick": {"steps": 400, "width": 16},
        "paper": {"steps": 30_000, "width": 64, "largest_side": 128},
    }

    steps: PositiveInt = 1200
    width: PositiveInt = 24
    largest_side: Annotated[int, Field(ge=4, le=256)] = 64


BRIEF = configure_owner(JudgeSettings, "judge", "quick", {})


@dataclass(frozen=True)
class Judge:
    extractor: Extractor
    head: Callable[[Tensor], Tensor]
    """From the extractor's outputs to logits. The private classes come first; the rest mean "none"."""
    classes: int
    facts: JudgeFacts

    def look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and features."""
        outputs, features = self.extractor.look(images)
        return self.head(outputs), features

    def naming_at_least(self, rate: float, strangers: Tensor) -> "Judge":
        """With "none" lowered, if need be, until the average class is named for `rate` of these features.

        A judge grows stricter the longer it trains, until it rejects real photos that even the verifier accepts.
        """
        if self.facts.supplied:
            return self
        logits = self.head(strangers)
        leads = logits[:, :-1].amax(1) - logits[:, -1]
        lowering = max(0.0, float(-leads.quantile(1 - min(rate * self.classes, MOST_STRANGERS_NAMED))))
        return replace(
            self, head=lambda outputs: self.head(outputs) - F.pad(logits.new_tensor([lowering]), (self.classes, 0))
        )


def train_judge(
    settings: JudgeSettings, private: ImageSet, public: ImageSet, store: Store, seed: Seed, compute: Compute
) -> Judge:
    """Learns the private classes, with public and scrambled images as "none". It never sees the target."""
    classes, size = int(private.labels.max()) + 1, shrunk(private.size, settings.largest_side)
    with seed.child("weights").as_global():
        network = JudgeNet(classes, private.channels, size, settings.width)
    mirror = may_mirror(private)

    @cache
    def draws() -> list[Draw[Tensor]]:
        parts = (private, PRIVATE_PER_STEP), (public.with_labels(public.labels + classes), PUBLIC_PER_STEP)
        return [
            balanced_draw(_quick_to_draw(images, size, count * settings.steps, store), count, compute.device)
            for images, count in parts
        ]

    def draw(seed: Seed) -> tuple[Tensor, Tensor]:
        drawn = [each(own) for each, own in zip(draws(), (seed, seed.child("public")), strict=True)]
        images = torch.cat([conform(part, size, private.channels) for part, _ in drawn])
        labels = torch.cat([labels for _, labels in drawn])
        garbage = scrambled(images[:SCRAMBLED_PER_STEP], seed.child("scrambled").generator(compute.device))
        return augment(torch.cat([images, garbage]), seed, mirror), F.pad(labels, (0, len(garbage)), value=classes)

    artefact = store.artefact(
        "judge", settings.steps, settings.width, settings.largest_side, private.fingerprint, public.fingerprint
    )
    fit("Training the judge", network, draw, settings.steps, RATE, artefact, seed, compute, _margin_loss, Muon)
    embed = fold_batch_norm(frozen_copy(network.embed, compute.device))

    def look(images: Tensor) -> tuple[Tensor, Tensor]:
        images = conform(images, size, private.channels).contiguous(memory_format=torch.channels_last)
        features = embed(2 * images - 1)
        return features, F.normalize(features)

    sizes: dict[str, Any] = {"steps": settings.steps, "width": settings.width, "largest_side": settings.largest_side}
    facts = JudgeFacts(name="trained by vestige", supplied=False, says_none=True, key=artefact.path.stem, **sizes)
    return Judge(Extractor("the judge", facts.key, look, size, embed), network.name_of, classes, facts)


def _quick_to_draw(images: ImageSet, size: tuple[int, int], draws: int, store: Store) -> ImageSet:
    """Shrinks large images once, where that is less work than shrinking them at every draw."""
    if images.size == size or len(images) > draws:
        return images
    small = (to_pixels(conform(batch, size, images.channels)) for batch in images.batches(16))
    batches = zip(small, torch.from_numpy(images.labels).split(16), strict=True)
    return ImageSet.write(store.pixels(f"small-{key_of(images.fingerprint, size)}"), batches)


def _margin_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """An additive cosine margin (Wang et al., 2018), which draws each class together for the verifier."""
    return F.cross_entropy(logits - JudgeNet.SCALE * MARGIN * F.one_hot(labels, logits.shape[1]), labels)


def supplied_judge(classifier: Classifier, outputs: Sequence[int]) -> Judge:
    """The user's own judge. Its features are what enters its last linear layer, or else its logits."""
    order = [*outputs, *sorted(set(range(classifier.outputs)) - set(outputs))]
    extractor, says_none = extractor_of(classifier, "penultimate"), len(order) > len(outputs)
    facts = JudgeFacts(name=classifier.name, supplied=True, says_none=says_none, key=extractor.key)
    return Judge(extractor, lambda logits: logits[:, order], len(outputs), facts)


def recognising_judge(recogniser: Extractor, private: ImageSet, store: Store, compute: Compute) -> Judge:
    """Names the class whose mean is nearest. "None" starts at the highest cosine, for `naming_at_least` to lower."""
    classes, labels = int(private.labels.max()) + 1, torch.from_numpy(private.labels)
    features = recogniser.features(private, store, compute)
    centres = class_centres(features, labels).to(compute.device)
    facts = JudgeFacts(name=recogniser.name, supplied=False, says_none=True, key=recogniser.key, is_recogniser=True)
    return Judge(recogniser, lambda unit: F.pad(unit @ centres.T, (0, 1), value=1.0), classes, facts)
