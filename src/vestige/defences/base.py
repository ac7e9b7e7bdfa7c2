"""What a defence is given, and training with none."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.defences.labels import classification_loss
from vestige.nets.alterations import ALTERATIONS, last_linear
from vestige.settings import Changes, settings
from vestige.targets.outputs import OutputReader
from vestige.targets.penultimate import with_features
from vestige.training.classifier import Draw, augment, balanced_draw, may_mirror
from vestige.training.loop import Step, minimise

BATCH = 64
MOST_IMAGES_MEASURED = 10_000
ACTIVATIONS = nn.ReLU, nn.PReLU, nn.SiLU, nn.GELU, nn.Hardswish, nn.ReLU6


@dataclass(frozen=True, eq=False, kw_only=True)
class Learner:
    """A classifier in training, as a function of 0-1 images."""

    network: nn.Module
    compute: Compute
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    is_bgr: bool = False
    reader: OutputReader = OutputReader()
    is_pretrained: bool = False
    """Whether it may start from other weights than random ones."""
    knows_the_classes: bool = False
    """Whether a probe found that those have learnt the private classes."""

    @cached_property
    def normalisation(self) -> tuple[Tensor, Tensor]:
        """The mean and the deviation are copied to the device once."""
        mean, std = (torch.tensor(each, device=self.compute.device).view(-1, 1, 1) for each in (self.mean, self.std))
        return mean, std

    def inputs_for(self, images: Tensor) -> Tensor:
        mean, std = (each.to(images) for each in self.normalisation)
        images = images.flip(1) if self.is_bgr else images
        # The copy settles the strides of one-channel images, which would otherwise pass for either layout.
        return ((images - mean) / std).clone(memory_format=self.compute.layout)

    def logits(self, images: Tensor) -> Tensor:
        with self.compute.autocast() if self.compute.dtype != torch.float32 else nullcontext():
            return self.reader.logits(self.network, self.inputs_for(images))

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and what enters the last linear layer."""
        return with_features(self.logits, images)

    def with_hidden(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and the last activation at each resolution, which is where the blocks of a CNN end."""
        parts, by_size = list(self.network.modules()), dict[torch.Size, Tensor]()
        layers = [part for part in parts if isinstance(part, ACTIVATIONS)]

        def keep(part: nn.Module, inputs: object, output: Tensor) -> None:
            by_size[output.shape[2:]] = output

        with ExitStack() as hooks:
            # A network that calls its activations as functions offers its layers' outputs instead.
            for part in layers or [part for part in parts if isinstance(part, nn.Conv2d | nn.Linear)][:-1]:
                hooks.enter_context(part.register_forward_hook(keep))
            return self.logits(images), list(by_size.values())


@dataclass(frozen=True, eq=False, kw_only=True)
class Job(Learner):
    """With what it is to learn."""

    training: ImageSet
    test: ImageSet
    steps: int
    augments: bool
    people: np.ndarray
    """A number for each training image, which the images of one person share, as copies do."""
    seed: Seed
    store: Store
    """It keeps whatever else a defence must train, so that the command can resume."""
    batch: int = BATCH

    @cached_property
    def _draw_clean(self) -> Draw[Tensor]:
        return balanced_draw(self.training, self.batch, self.compute.device)

    @cached_property
    def _mirrors(self) -> bool:
        return may_mirror(self.training)

    def draw(self, seed: Seed) -> tuple[Tensor, Tensor]:
        images, labels = self._draw_clean(seed)
        return self.augmented(images, seed), labels

    def augmented(self, images: Tensor, seed: Seed) -> Tensor:
        return augment(images, seed, self._mirrors) if self.augments else images

    def accuracy(self, images: ImageSet, change: Callable[[Tensor, Tensor], Tensor] | None = None) -> float | None:
        """In fp32. `change` takes a batch and its labels, and gives the images to show instead."""
        if not len(images):
            return None
        images, right = images.sample(MOST_IMAGES_MEASURED, Seed(0)), 0
        labels = torch.from_numpy(images.labels).to(self.compute.device).split(self.compute.rows_per_batch(images.size))
        with Seed(0).as_global(self.compute.device):
            for batch, wanted in zip(self.compute.batches(images), labels, strict=True):
                inputs = self.inputs_for(batch if change is None else change(batch, wanted))
                with torch.no_grad():
                    right += int((self.reader.logits(self.network, inputs).argmax(1) == wanted).sum())
        return right / len(images)


@settings
class Defence:
    """Cross-entropy alone. A defence replaces the parts that it changes."""

    strengths: ClassVar[Sequence[Changes]] = ({},)
    """The settings that `harden` tries, the likeliest first."""
    starts_afresh: ClassVar[bool] = False
    """Whether it is of no use to weights that have learnt the private data."""
    bounds_each_image: ClassVar[bool] = False
    """If so, whether an image is trained on must depend on no other image, and its copies count once."""
    suits_own_loop: ClassVar[bool] = True
    """Whether `vestige.defend` can add it to a training loop that is not vestige's."""
    takes_multi_label: ClassVar[bool] = False
    """Whether its loss also takes rows of booleans, for images that have several classes."""

    @property
    def alteration(self) -> str | None:
        """Of vestige's own, by which a model folder rebuilds the network."""
        return None

    def alter(self, network: nn.Module) -> None:
        """Adds or replaces layers, in place, before training and whenever the model is loaded."""
        if self.alteration is not None:
            ALTERATIONS[self.alteration](network)

    def prepare(self, job: Learner) -> None:
        """Checks the job, and freezes what must not learn."""

    def loss(self, job: Learner, images: Tensor, labels: Tensor, progress: float) -> Tensor:
        """`progress` rises from 0 to 1."""
        return classification_loss(job.logits(images), labels)

    def finish(self, job: Learner) -> None:
        """After the last step."""

    def outputs(self, logits: Tensor) -> Tensor:
        """What the last linear layer gives out, in evaluation mode."""
        return logits

    def build_into(self, network: nn.Module) -> None:
        self.alter(network)
        if type(self).outputs is not Defence.outputs:
            last_linear(network)[1].register_forward_hook(
                lambda layer, _, logits: None if layer.training else self.outputs(logits)
            )

    @classmethod
    def has_own_layers(cls) -> bool:
        return cls.alter is not Defence.alter or cls.outputs is not Defence.outputs

    def stepper(self, job: Job, optimiser: torch.optim.Optimizer) -> Step:
        return lambda index, seed: minimise(self.loss(job, *job.draw(seed), index / job.steps), optimiser)

    def facts(self, job: Job) -> dict[str, Any]:
        """Of the trained model, for its folder."""
        return {}
