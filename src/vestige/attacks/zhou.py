"""Zhou et al., "Boosting Model Inversion Attacks with Adversarial Examples", 2023."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from vestige.attacks.base import Adversary
from vestige.attacks.budget import FEWEST_LABELLED, Budget
from vestige.attacks.cost import (
    SEARCHING,
    Scale,
    Work,
    distilling,
    shadow_operations,
)
from vestige.attacks.yang import BATCH, PAPER_DECODER, Decoder, Examples, Yang
from vestige.core.progress import progress
from vestige.core.rng import Seed, uniform
from vestige.data.images import ImageSet, to_pixels
from vestige.errors import InputError
from vestige.ops.simba import Basis, is_fooled, pseudo_label, simba
from vestige.ops.views import random_views
from vestige.settings import Presets, listed, settings
from vestige.targets.classifier import Classifier, build_helper
from vestige.targets.loading import load_model
from vestige.training.classifier import may_mirror
from vestige.training.shadows import Shadow, ShadowSettings, distil

BATCHES_SEARCHED_AT_ONCE = 4


@settings
class SimbaSettings:
    images: PositiveInt = 1000
    """The most public images that get an adversarial example."""
    rounds: PositiveInt = 100
    epsilon: PositiveFloat = 0.5
    basis: Basis = "dct"
    k: PositiveInt | None = None
    """The size of a pseudo-label. By default 2, or 1 for under four classes."""
    against: Literal["target", "shadow"] = "target"
    shown: Annotated[int, Field(ge=0, le=8)] = 0
    """So many public images go into `results.json` with their examples, for a recipe's figure."""

    def k_for(self, outputs: int) -> int:
        if self.k is not None and 2 * self.k > outputs:
            raise InputError(f"zhou.simba.k: two pseudo-labels of {self.k} cannot differ wholly in {outputs} classes.")
        return self.k or min(2, outputs // 2)


@settings
class Zhou(Yang):
    """Yang's network, with a semantic loss and adversarial examples (Zhou et al., 2023)."""

    presets: ClassVar[Presets] = {
        "quick": {"steps": 500, "shadow.steps": 500, "simba.images": 300},
        "paper": {
            **PAPER_DECODER,
            "semantic_weight": 0.01,
            "view_strength": 0.0,
            "shadow.arch": "resnet18",
            "shadow.steps": 50_000,
            "shadow.largest_side": 64,
            "simba.images": 200_000,
            "simba.rounds": 500,
            "simba.epsilon": 0.2,
            "simba.basis": "pixel",
        },
    }

    semantic_weight: NonNegativeFloat = 0.02
    """λ of Eq. 4."""
    view_strength: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The shadow sees a random view of each reconstruction, so that a faint pattern cannot satisfy it."""
    augment: bool = True
    shadow: ShadowSettings = Field(default_factory=ShadowSettings)
    simba: SimbaSettings = Field(default_factory=SimbaSettings)
    classifiers: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """The adversary's own models, for any task, whose answers a reconstruction must also keep (5.4.2)."""

    def check(self, scale: Scale) -> None:
        self.simba.k_for(scale.outputs)
        self.shadow.check(scale.size, scale.channels)
        self._own_classifiers(scale.size, scale.channels, torch.device("cpu"))

    def cost(self, scale: Scale) -> Iterator[Work]:
        yield from super().cost(scale)
        yield distilling(self.shadow, scale)
        yield Work(self.steps * BATCH * SEARCHING * shadow_operations(self.shadow, scale))
        yield Work(self.augment * min(self.simba.images, scale.public_images) * self.simba.rounds * scale.target)

    def within(self, budget: Budget) -> Self:
        if not self.augment:
            return super().within(budget)
        labelled = budget.labelled(self.public_images, share=0.8)
        wanted, left = min(self.simba.images, labelled), budget.queries - labelled
        on_target = min(wanted, left // (2 * self.simba.rounds))
        if self.simba.against == "target" and 2 * on_target >= wanted:
            search = replace(self.simba, images=on_target)
        else:  # 7.2.5: an example made on the shadow costs one query, for its label.
            images = budget.affordable(wanted, FEWEST_LABELLED // 4, spent=labelled)
            search = replace(self.simba, images=images, against="shadow")
        return replace(self, public_images=labelled, queries=None, simba=search)

    def prepare(self, adversary: Adversary) -> Decoder:
        compute, public = adversary.compute, self.public_examples(adversary)
        store = adversary.store.within(self.standardise, self.public_images, self.queries)
        soft_labels = self.calibration(public)(public.answers).exp()
        shadows = distil(self.shadow, public.images, soft_labels, "probabilities", store, adversary.seed, compute)
        fast, own = (
            [s.in_precision(compute.dtype) for s in shadows],
            self._own_classifiers(public.images.size, public.images.channels, compute.device),
        )
        sources, facts, mirror = [public], {}, may_mirror(public.images)
        if self.augment:
            adversarial, facts["simba"] = self._adversarial_examples(replace(adversary, store=store), public, shadows)
            sources.append(adversarial)

        def semantic_loss(images: Tensor, originals: Tensor, answers: Tensor, seed: Seed) -> Tensor:  # Eq. 3
            if self.view_strength:
                images = random_views(images, seed.generator(compute.device), self.view_strength, mirror)
            loss = torch.stack([F.cross_entropy(shadow(images), answers.exp()) for shadow in fast]).mean()
            for classifier in own:
                loss = loss + F.cross_entropy(classifier(images), classifier(originals).softmax(1))
            return self.semantic_weight * loss

        artefact = store.artefact("decoder", replace(self, images=1), [each.fingerprint for each in own])
        return replace(self.train_decoder(adversary, sources, artefact, semantic_loss), facts=facts)

    def _own_classifiers(self, size: tuple[int, int], channels: int, device: torch.device) -> list[Classifier]:
        sample, built = uniform(Seed(0).generator(device), 8, channels, *size), []
        for name in self.classifiers:
            built.append(build_helper(load_model(name), sample))
            if built[-1].gradient(sample) is None:
                raise InputError(f"zhou.classifiers: {name} gives no gradient. Give a torch model.")
        return built

    def _adversarial_examples(
        self, adversary: Adversary, public: Examples, shadows: Sequence[Shadow]
    ) -> tuple[Examples, dict[str, Any]]:
        """5.3: perturbed public images, failures included, with the target's answers as their labels."""
        search, compute, seed = self.simba, adversary.compute, adversary.seed.child("simba")
        k, rows = search.k_for(adversary.target.outputs), compute.rows_per_batch(public.images.size)
        on_target, chosen = search.against == "target", seed.numpy().permutation(len(public.images))[: search.images]

        def in_batches(ask: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
            return lambda images: torch.cat([ask(batch) for batch in images.split(rows)])

        ask_target = in_batches(adversary.target.answers)
        ask_shadows = in_batches(lambda images: torch.stack([s(images) for s in shadows]).mean(0).log_softmax(1))

        def perturb(part: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
            clean, ask = public.images.read(part, compute.device), ask_target if on_target else ask_shadows
            answers = public.answers[part].to(compute.device) if on_target else ask(clean)
            rng = seed.child(int(part[0])).generator(compute.device)
            found, answers = simba(ask, clean, answers, k, search.epsilon, search.rounds, search.basis, rng)
            answers = answers if on_target else ask_target(found)
            return to_pixels(found), answers.cpu(), (found - clean).flatten(1).norm(dim=1).cpu()

        labels, norms = [], []

        def batches() -> Iterator[tuple[Tensor, Tensor]]:
            at_once = BATCHES_SEARCHED_AT_ONCE * rows
            for part in np.split(chosen, range(at_once, len(chosen), at_once)):
                artefact = adversary.store.artefact("simba", search, on_target or self.shadow, part.tolist())
                pixels, answers, norm = artefact.get(lambda part=part: perturb(part))  # type: ignore[misc]
                labels.append(answers)
                norms.append(norm)
                advance(len(part))
                yield pixels, answers.argmax(1)

        with progress("Making adversarial examples", len(chosen)) as advance:
            found = Examples(ImageSet.write(adversary.store.pixels("simba"), batches()), torch.cat(labels))
        fooled = is_fooled(found.answers, pseudo_label(public.answers[chosen], k), k)
        facts: dict[str, Any] = {
            "success_rate": float(fooled.float().mean()),
            "mean_l2": float(torch.cat(norms).mean()),
        }
        if search.shown:
            first = chosen[: search.shown]
            sides = Examples(public.images.subset(first), public.answers[first]), found
            facts["examples"] = [[_described(side, row, k) for side in sides] for row in range(len(first))]
        return found, {"images": len(chosen), "k": k, "against": search.against, **facts}


def _described(examples: Examples, row: int, k: int) -> dict[str, Any]:
    to_pil_image(examples.images.pixels(np.array([row]))[0]).save(content := io.BytesIO(), "png")
    return {
        "pseudo_label": examples.answers[row].topk(k).indices.tolist(),
        "png": b64encode(content.getvalue()).decode(),
    }
