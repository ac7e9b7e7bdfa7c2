"""The one step of DP-SGD that `train`, `harden` and `defend` all take. It checks the network that it trains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vestige.core.progress import console
from vestige.core.rng import Seed
from vestige.defences.base import Learner
from vestige.defences.per_image import Gradients, Weights, failure_of, single_gradient, vectorised_gradients
from vestige.defences.secret_randomness import SecretNoise, secret_seed, secret_uniform
from vestige.errors import InputError, some_of, summary_of
from vestige.nets.alterations import NORMS
from vestige.training.snapshot import Snapshot

IMAGES_AT_ONCE = 32
MOST_GRADIENT_VALUES = 2**29
"""Each image of those has a gradient of its own, as large as all the weights that learn."""
MOST_WEIGHTS_VECTORISED_ON_CPU = 2**19
"""With more, the gradients of several images overflow the cache, and a loop is quicker."""


@dataclass(frozen=True)
class PrivateData:
    """The images that ε protects, each once."""

    count: int
    read: Callable[[np.ndarray, Seed], tuple[Tensor, Tensor]]
    """Gives the network's inputs and the labels at some positions, on its device."""


@contextmanager
def recording_nothing(network: nn.Module) -> Iterator[Snapshot]:
    """Leaves a network as it was before it saw private images, and refuses one that records them.

    A plain attribute that `forward` assigns, such as its last activations, is put back. A weight, buffer or array that
    changes is put back too, but the network would then not work as it is meant to, so this raises `InputError`.
    """
    snapshot = Snapshot(network)
    try:
        yield snapshot
    finally:
        changed = snapshot.restore()
    if changed:
        raise InputError(
            f"The network changes {some_of(changed, 3)} when it runs. That would record the images without noise, so "
            "dp-sgd has no epsilon for it. Remove that layer, or keep it from updating."
        )


class PrivateStepper:
    """Takes steps of DP-SGD (Abadi et al., 2016, Algorithm 1), in which only the noised update changes the network.

    The gradients of single images never become attributes of the network, so it may be saved at any time.
    """

    def __init__(
        self,
        learner: Learner,
        optimiser: torch.optim.Optimizer,
        data: PrivateData,
        *,
        sample_rate: float,
        clip: float,
        noise_multiplier: float,
        in_training_mode: bool,
    ) -> None:
        self._network = learner.network
        self._reader = learner.reader
        self._compute = learner.compute
        self._optimiser = optimiser
        self._data = data
        self._sample_rate = sample_rate
        self._clip = clip
        self._deviation = noise_multiplier * clip
        self._in_training_mode = in_training_mode

        # How the network is run is settled on made-up images, so that it depends on no private one.
        inputs, labels = data.read(np.zeros(2, int), Seed(0))
        with Seed(0).as_global(self._compute.device):
            inputs = torch.randn_like(inputs)
            self._weights = self._learning_weights(inputs[:1])
            self._gradients, self._images_at_once = self._quickest_method(inputs, torch.zeros_like(labels))
        self._sizes = [weight.numel() for weight in self._weights.values()]
        self._noise = SecretNoise(sum(self._sizes), self._compute.device)

    def step(self) -> None:
        """Draws a batch, and updates the weights by its clipped and noised gradient. An empty batch steps too."""
        self._set_modes()
        positions = np.flatnonzero(secret_uniform(self._data.count).numpy() < self._sample_rate)
        total = torch.zeros(sum(self._sizes), device=self._compute.device)
        with recording_nothing(self._network) as snapshot:
            for start in range(0, len(positions), IMAGES_AT_ONCE):
                self._add_clipped_gradients(total, positions[start : start + IMAGES_AT_ONCE], snapshot)
        total.add_(self._noise.draw().to(total.device), alpha=self._deviation)
        # The true size of the batch is private, so the mean is taken over the expected size.
        total /= self._sample_rate * self._data.count
        self._optimiser.zero_grad()
        for weight, gradient in zip(self._weights.values(), total.split(self._sizes), strict=True):
            weight.grad = torch.empty_like(weight).copy_(gradient.view(weight.shape))
        self._optimiser.step()

    def _add_clipped_gradients(self, total: Tensor, positions: np.ndarray, snapshot: Snapshot) -> None:
        # Under a known seed, one more image would shift the dropout and augmentation of all that follow it.
        seed = secret_seed()
        with seed.as_global(self._compute.device):
            inputs, labels = self._data.read(positions, seed)
            for part in zip(inputs.split(self._images_at_once), labels.split(self._images_at_once), strict=True):
                gradients = self._gradients(self._network, self._reader, self._weights, *part)
                snapshot.restore_attributes()  # What one image leaves behind must not reach the next.
                rows = [each.reshape(len(each), -1).float() for each in gradients]
                norms = torch.stack([each.norm(dim=1) for each in rows]).norm(dim=0)
                if not norms.isfinite().all():  # No clipping bounds such an image, so it counts for nothing.
                    rows = [each[norms.isfinite()] for each in rows]
                    norms = norms[norms.isfinite()]
                factors = (self._clip / (norms + 1e-6)).clamp(max=1)
                for weight_total, each in zip(total.split(self._sizes), rows, strict=True):
                    weight_total.addmv_(each.T, factors)

    def _set_modes(self) -> None:
        """Keeps a frozen norm in evaluation mode, where it uses its statistics and records none."""
        self._network.train(self._in_training_mode)
        for part in self._network.modules():
            if isinstance(part, NORMS) and part.running_mean is not None:
                part.eval()

    def _learning_weights(self, image: Tensor) -> Weights:
        """Leaves out the weights that no output depends on, which would get nothing but noise."""
        held = {weight for group in self._optimiser.param_groups for weight in group["params"]}
        weights = {name: each for name, each in self._network.named_parameters() if each.requires_grad and each in held}
        if not weights:
            raise InputError("The optimiser has no weight of the network that may learn. Give it module.parameters().")
        used: set[str] = set()

        @torch.enable_grad()
        def note_used() -> None:
            logits = self._reader.logits(self._network, image.clone())
            if logits.requires_grad:
                gradients = torch.autograd.grad(logits.sum(), list(weights.values()), allow_unused=True)
                used.update(name for name, each in zip(weights, gradients, strict=True) if each is not None)

        # Training skips some layers by chance, so both modes are tried.
        for set_modes in (self._network.eval, self._set_modes):
            set_modes()
            with recording_nothing(self._network):
                error = failure_of(note_used)
            if error is not None:
                raise InputError(f"dp-sgd needs the gradient of one image at a time, and gets {summary_of(error)}")
        if not used:
            raise InputError(f"The network's output does not depend on the weights that learn: {some_of([*weights])}.")
        if unused := [name for name in weights if name not in used]:
            console.print(f"The network's output does not depend on {some_of(unused)}, so dp-sgd leaves those alone.")
        return {name: weight for name, weight in weights.items() if name in used}

    def _quickest_method(self, inputs: Tensor, labels: Tensor) -> tuple[Gradients, int]:
        """Gives a way to compute gradients, and the images that it takes at once."""
        count = sum(weight.numel() for weight in self._weights.values())
        images = min(IMAGES_AT_ONCE, MOST_GRADIENT_VALUES // count) >> self._compute.halvings
        if images < 2 or (self._compute.device.type == "cpu" and count > MOST_WEIGHTS_VECTORISED_ON_CPU):
            return single_gradient, 1
        snapshot = Snapshot(self._network)
        try:
            error = failure_of(lambda: vectorised_gradients(self._network, self._reader, self._weights, inputs, labels))
        finally:
            changed = snapshot.restore()  # functional_call fails to put back the weights of a layer with two names.
        return (vectorised_gradients, images) if error is None and not changed else (single_gradient, 1)
