"""A defence in the user's own training loop."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.defences.base import Defence, Learner
from vestige.defences.dp_sgd import DpSgd
from vestige.defences.labels import read_labels, require_outputs_for
from vestige.defences.own_dataset import OwnDataset
from vestige.defences.per_image import failure_of
from vestige.defences.private_step import PrivateData, PrivateStepper
from vestige.errors import InputError, some_of, summary_of
from vestige.nets.alterations import frozen_norms
from vestige.settings import listed
from vestige.targets.outputs import OutputReader
from vestige.targets.task import MultiLabel, OneClass
from vestige.training.snapshot import Snapshot, left_unchanged
from vestige.training.start_probe import knows_the_labels, probe_positions

PIXEL_SLACK = 0.01
PROBE_BATCH = 16


class Defended:
    """A defence that acts on a module in your own training loop. `vestige.defend` makes it.

    Use `loss` in place of your cross-entropy, or loop over `private_steps` for dp-sgd. Then call `finish`.

    A label is the index of a class, of any numeric type and also in a column, or a row with 0 or 1 for each class.
    Rows are taken as multi-label, with a sigmoid for each output, once one of them flags several classes or none.

    Attributes:
        measured: What `private_steps` claims: `epsilon_spent`, `noise_multiplier`, `sample_rate`, and
            `assumes_public_start`, since ε holds only if the module's first weights never saw the dataset.

    Example:
        >>> import torch, vestige
        >>> network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3))
        >>> dataset = torch.utils.data.TensorDataset(torch.rand(60, 1, 8, 8), torch.arange(60) % 3)
        >>> defence = vestige.defend(network, "dp-sgd", epsilon=2)
        >>> optimiser = torch.optim.SGD(network.parameters(), lr=0.5)
        >>> for step in defence.private_steps(dataset, optimiser, steps=5):
        ...     pass
        >>> defence.finish()
        >>> round(defence.measured["epsilon_spent"], 1)
        2.0
    """

    def __init__(
        self,
        module: nn.Module,
        name: str,
        defence: Defence,
        mean: float | Sequence[float],
        std: float | Sequence[float],
    ) -> None:
        if not isinstance(module, nn.Module) or next(module.parameters(), None) is None:
            raise InputError(f"{name} acts in training, so module must be a torch module that has weights.")
        self.measured: dict[str, float] = {}
        self._module = module
        self._name = name
        self._defence = defence
        self._mean = _numbers("mean", mean)
        self._std = _numbers("std", std)
        if min(self._std) <= 0:
            raise InputError(f"std must be above 0, not {std!r}.")
        self._is_multi_label = False
        self._losses = 0

        device = self._device
        old_layers = dict(module.named_modules())
        old_weights = set(module.parameters())
        defence.build_into(module)
        module.to(device)
        self._learner = self._learner_with(OutputReader())
        defence.prepare(self._learner)
        layers = dict(module.named_modules())
        self._replaced = {path: old for path, old in old_layers.items() if layers.get(path, old) is not old}
        self._added = [key for key, each in module.named_parameters() if each.requires_grad and each not in old_weights]
        self._first_weights: dict[str, Tensor] = {}

    def loss(self, inputs: Tensor, labels: Tensor, progress: float) -> Tensor:
        """Computes the defence's loss for a batch.

        Args:
            inputs: The batch, as the module takes it.
            labels: A label for each input.
            progress: The share of the training that is done, from 0 to 1.

        Returns:
            A scalar to call `backward` on.

        Raises:
            InputError: The labels, `mean` or `std` do not fit, the optimiser lacks layers that the defence added, or
                the defence is dp-sgd.
        """
        if isinstance(self._defence, DpSgd):
            raise InputError("dp-sgd must draw the batches itself. Loop over private_steps(dataset, optimiser, steps).")
        labels = read_labels(labels, len(inputs), self._is_multi_label).to(inputs.device)
        self._read_outputs(inputs, labels)
        self._watch_added_layers()
        for keyword, values in (("mean", self._mean), ("std", self._std)):
            if len(values) > 1 and inputs.shape[1:2] != (len(values),):
                raise InputError(f"{keyword} has {len(values)} values, and the inputs have {inputs.shape[1]} channels.")
        mean, std = (each.to(inputs) for each in self._learner.normalisation)
        images = inputs * std + mean
        if getattr(self._defence, "epsilon", 0) and (images - 0.5).abs().max() > 0.5 + PIXEL_SLACK:
            raise InputError("epsilon is on the 0-1 scale. Give defend() the mean and std that normalise the inputs.")
        self._losses += 1
        return self._defence.loss(self._learner, images, labels, progress)

    def private_steps(self, dataset: Any, optimiser: torch.optim.Optimizer, steps: int) -> Iterator[int]:
        """Trains the module by dp-sgd, which draws its own batches. It may be saved between any two steps.

        Args:
            dataset: A torch dataset of (input, label). Copies of an input count once.
            optimiser: It gets the clipped and noised gradient, averaged over the expected size of a batch.
            steps: All the steps that ε is spread over.

        Returns:
            An iterator that takes a step each time, and gives its number from 0.

        Raises:
            InputError: The module already knows the dataset, or records images without noise. The dataset or the
                optimiser does not fit it. The defence is not dp-sgd, or has spent its ε.
        """
        defence = self._defence
        if not isinstance(defence, DpSgd):
            raise InputError("private_steps is for dp-sgd. Use loss(inputs, labels, progress).")
        if self.measured:
            raise InputError("private_steps has spent its epsilon already. Ask for all the steps at once.")
        if not hasattr(steps, "__index__") or operator.index(steps) < 1:
            raise InputError(f"steps must be a whole number of 1 or more, not {steps!r}.")
        self._put_back_frozen_norms()
        held = {weight for group in optimiser.param_groups for weight in group["params"]}
        if any(each.requires_grad and each not in held for each in self._added_weights().values()):
            raise self._early_optimiser()
        own = OwnDataset(dataset)
        device = self._device

        def read(positions: np.ndarray, _: Seed) -> tuple[Tensor, Tensor]:
            return own.inputs(positions).to(device), own.labels[positions].to(device)

        # Made-up inputs build any lazy layers, and show how to read the outputs.
        example = own.inputs(np.zeros(4, int))
        made_up = torch.randn(example.shape, generator=Seed(0).generator()).to(device, example.dtype)
        self._read_outputs(made_up, own.labels)
        defence.require_public_start(self._knows(own))
        stepper = defence.private_stepper(self._learner, optimiser, PrivateData(len(own), read), steps)
        self.measured = defence.claim(len(own), steps, is_pretrained=True)
        return self._stepping(stepper, steps)

    def finish(self) -> None:
        """Ends the training. Call it after the last step, and before you save the weights.

        Raises:
            InputError: The layers that the defence added never learnt.
        """
        if self._losses > 1 and self._added and not self._changed_weights() & {*self._added}:
            raise self._early_optimiser()
        self._defence.finish(self._learner)

    @property
    def _device(self) -> torch.device:
        return next(self._module.parameters()).device

    def _learner_with(self, reader: OutputReader) -> Learner:
        compute = Compute(self._device, plain=True)
        return Learner(
            network=self._module, compute=compute, mean=self._mean, std=self._std, reader=reader, is_pretrained=True
        )

    @torch.no_grad()
    def _read_outputs(self, inputs: Tensor, labels: Tensor) -> None:
        """Finds the logits in what the module returns, once for each kind of label, and checks that the labels fit."""
        is_multi_label = labels.dtype == torch.bool
        if is_multi_label and not self._defence.takes_multi_label:
            raise InputError(f"{self._name} needs one class for each image, and these labels give an image several.")
        if not self._learner.reader.width or is_multi_label != self._is_multi_label:
            # One image is too few to tell probabilities from logits, so it is also turned about.
            views = torch.cat([inputs[:4].flip(axes) for axes in ((), (-1,), (-2,), (-1, -2))])
            with _in_evaluation_mode(self._module):
                if error := failure_of(lambda: self._module(views)):
                    raise InputError(f"module fails on inputs of shape {(*inputs.shape[1:],)}: {summary_of(error)}")
                task = MultiLabel() if is_multi_label else OneClass()
                self._learner = self._learner_with(OutputReader.probe(self._module, views, 2, "module", task))
            self._is_multi_label = is_multi_label
        require_outputs_for(labels, self._learner.reader.width)

    @torch.no_grad()
    def _knows(self, dataset: OwnDataset) -> bool:
        """Probes the module as it is, and as it came, since a new norm can hide what the weights have learnt."""
        labels = dataset.labels.argmax(1) if dataset.labels.is_floating_point() else dataset.labels
        positions = probe_positions(labels.numpy())
        batches = np.array_split(positions, -(-len(positions) // PROBE_BATCH))
        for layers in [{}, self._replaced] if self._replaced else [{}]:
            with left_unchanged(self._module), Seed(0).as_global(self._device):
                self._put_back(layers)
                self._module.eval()
                inputs = (dataset.inputs(batch).to(self._device) for batch in batches)
                logits = torch.cat([self._learner.reader.logits(self._module, each).cpu() for each in inputs])
            if knows_the_labels(logits.numpy(), labels.numpy()[positions]):
                return True
        return False

    def _put_back(self, layers: dict[str, nn.Module]) -> None:
        device = self._device
        for path, layer in layers.items():
            self._module.set_submodule(path, layer.to(device))

    def _put_back_frozen_norms(self) -> None:
        """Keeps the statistics of a backbone that was frozen after `defend` had replaced its norms."""
        with left_unchanged(self._module):
            self._put_back(self._replaced)
            frozen = frozen_norms(self._module)
        self._put_back({path: layer for path, layer in self._replaced.items() if path in frozen})

    def _stepping(self, stepper: PrivateStepper, steps: int) -> Iterator[int]:
        for index in range(steps):
            stepper.step()
            buffers = Snapshot(dict(self._module.named_buffers()))
            yield index
            if changed := buffers.restore():
                raise InputError(
                    f"Your loop changed {some_of(changed, 3)} between two steps, which epsilon does not cover. "
                    "That is undone. Call module.eval() before you run it on any image."
                )

    def _added_weights(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self._module.named_parameters() if name in self._added}

    def _watch_added_layers(self) -> None:
        """Notices an optimiser that was made too early: the other weights move, and the added ones do not."""
        if self._added and not self._first_weights:
            learning = {name: each for name, each in self._module.named_parameters() if each.requires_grad}
            self._first_weights = {name: each.detach().clone() for name, each in learning.items()}
        elif self._added and (changed := self._changed_weights()):
            if not changed & {*self._added}:
                raise self._early_optimiser()
            self._added = []
            self._first_weights = {}

    def _changed_weights(self) -> set[str]:
        weights = dict(self._module.named_parameters())
        return {name for name, first in self._first_weights.items() if not torch.equal(weights[name], first)}

    def _early_optimiser(self) -> InputError:
        return InputError(
            f"The optimiser does not train {some_of(self._added, 3)}, which {self._name} added to the module. "
            "Make the optimiser after you call defend()."
        )


def _numbers(keyword: str, values: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(float(each) for each in listed(values))
    except (TypeError, ValueError):
        numbers = ()
    if not numbers:
        raise InputError(f"{keyword} must be a number, or one for each channel, not {values!r}.")
    return numbers


@contextmanager
def _in_evaluation_mode(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode
