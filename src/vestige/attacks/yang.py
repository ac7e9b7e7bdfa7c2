"""Yang et al., "Neural Network Inversion in Adversarial Setting", CCS 2019."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from vestige.attacks.base import Adversary
from vestige.attacks.budget import Budget
from vestige.attacks.cost import (
    TRAINING,
    Scale,
    Work,
)
from vestige.attacks.distilling import questions
from vestige.core.rng import Seed
from vestige.core.store import Artefact
from vestige.data.images import ImageSet
from vestige.nets.decoder import decoder
from vestige.nets.operations import operations_of
from vestige.ops import paired
from vestige.ops.views import conform, covering_side
from vestige.settings import Access, Presets, settings
from vestige.targets.target import standardising_gain
from vestige.training.classifier import fit_by
from vestige.training.loop import minimise

BATCH = 64
PAPER_DECODER = {"steps": 50_000, "width": 128, "rate": 1e-3, "largest_side": 64}

RECONSTRUCTION_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": paired.mse,
    # Scaled to about the gradient of MSE, so that one semantic weight suits all three.
    "psnr": lambda images, originals: -0.01 * paired.psnr(images, originals),
    "ssim": lambda images, originals: 0.1 * (1 - paired.ssim(images, originals)),
}


def encode(answers: Tensor, floor: float, top: int | None) -> Tensor:
    """Log-probabilities above `-floor`, scaled to 0-1. All but the `top` largest become 0."""
    codes = 1 + answers.clamp_min(-floor) / floor
    if top is None or top >= answers.shape[1]:
        return codes
    kept = answers.topk(top).indices
    return torch.zeros_like(codes).scatter(1, kept, codes.gather(1, kept))


def turn_of(step: int, sizes: Sequence[int]) -> int:
    """Which of one or two sources a step draws from. Two of one size alternate, and the first begins."""
    others, whole = sum(sizes[1:]), sum(sizes)
    return (step + 1) * others // whole - step * others // whole


@dataclass(frozen=True)
class Examples:
    """Images, and the target's log-probabilities for them."""

    images: ImageSet
    answers: Tensor


@dataclass(frozen=True)
class Decoder:
    network: nn.Module
    code: Callable[[Tensor], Tensor]
    facts: Mapping[str, Any] = field(default_factory=dict)

    @torch.no_grad()
    def __call__(self, answers: Tensor) -> Tensor:
        return self.network(self.code(answers)[..., None, None])


@settings
class Yang:
    """A network that learns to turn scores back into public images (Yang et al., 2019)."""

    access: ClassVar[Access] = "scores"
    presets: ClassVar[Presets] = {"quick": {"steps": 500}, "paper": PAPER_DECODER}

    images: PositiveInt = 20
    """The most private inputs of a class whose scores are intercepted."""
    public_images: PositiveInt | None = None
    queries: PositiveInt | None = None
    """Fills those up with blends of them, so that a baseline may ask as much as the attack that it is set against."""
    steps: PositiveInt = 1000
    rate: PositiveFloat = 0.01
    width: PositiveInt = 16
    largest_side: Literal[8, 16, 32, 64, 128, 256] = 32
    loss: Literal["mse", "psnr", "ssim"] = "mse"
    top: PositiveInt | None = None
    """Keeps only so many of the largest scores."""
    floor: Annotated[float, Field(ge=1)] = 50.0
    standardise: bool = False
    """Makes the attack indifferent to the scale of the logits."""

    def cost(self, scale: Scale) -> Iterator[Work]:
        side = covering_side(scale.size, self.largest_side)
        each = operations_of(lambda: decoder(scale.outputs, scale.channels, side, self.width), scale.outputs, 1, 1)
        yield Work(self.steps * BATCH * TRAINING * each)

    def within(self, budget: Budget) -> Self:
        queries = self.queries and min(self.queries, budget.queries)
        return replace(self, public_images=budget.labelled(self.public_images), queries=queries)

    def prepare(self, adversary: Adversary) -> Decoder:
        artefact = adversary.store.artefact("decoder", replace(self, images=1))
        return self.train_decoder(adversary, [self.public_examples(adversary)], artefact)

    def public_examples(self, adversary: Adversary) -> Examples:
        adversary.target.require("scores")
        images = adversary.public_sample(self.public_images)
        if self.queries is not None and self.queries > len(images):
            filled = questions(replace(adversary, public=images), self.queries)
            images = ImageSet.write(adversary.store.pixels("examples"), filled)
        return Examples(images, adversary.ask(images))

    def calibration(self, public: Examples) -> Callable[[Tensor], Tensor]:
        gain = standardising_gain(public.answers) if self.standardise else 1.0
        return lambda answers: (gain * answers).log_softmax(1)

    def train_decoder(
        self,
        adversary: Adversary,
        sources: Sequence[Examples],
        artefact: Artefact,
        penalty: Callable[[Tensor, Tensor, Tensor, Seed], Tensor] | None = None,
    ) -> Decoder:
        """A batch is of one source. They take turns, each as often as its share of the examples.

        `penalty` takes images, originals, answers and a seed.
        """
        compute, seed, channels = adversary.compute, adversary.seed.child("decoder"), adversary.public.channels
        side, calibrate = covering_side(adversary.public.size, self.largest_side), self.calibration(sources[0])
        code = partial(encode, floor=self.floor, top=self.top)
        with seed.child("weights").as_global():
            network = decoder(adversary.target.outputs, channels, side, self.width)

        def step(optimiser: torch.optim.Optimizer, index: int, seed: Seed) -> None:
            source = sources[turn_of(index, [len(each.images) for each in sources])]
            rows = seed.numpy().integers(len(source.images), size=BATCH)
            originals = source.images.read(rows, compute.device)
            answers = calibrate(source.answers[rows].to(compute.device))
            with compute.autocast():
                images = network(code(answers)[..., None, None].contiguous(memory_format=compute.layout)).float()
            error = RECONSTRUCTION_LOSSES[self.loss](images, conform(originals, (side, side), channels)).mean()
            minimise(error if penalty is None else error + penalty(images, originals, answers, seed), optimiser)

        title = "Training the decoder"
        fit_by(title, network, lambda each: partial(step, each), self.steps, self.rate, artefact, seed, compute)
        return Decoder(network, lambda answers: code(calibrate(answers)))
