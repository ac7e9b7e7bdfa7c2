"""The module that `harden` delivers, and the way in which an audit reads it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from vestige.defences.outputs import OutputDefence, guarded
from vestige.defences.verifier import Verifier
from vestige.targets.classifier import Classifier
from vestige.targets.model import Metadata, Model
from vestige.targets.task import MultiLabel


class Served(nn.Module):
    """Takes 0-1 NCHW images, and gives only what an outsider is meant to get.

    That is a row of probabilities for each image, or else its label, which is -1 for "unknown". The labels of a
    multi-label model are a row of booleans. It runs on the device that it was loaded on.
    """

    def __init__(
        self, classifier: Classifier, defence: OutputDefence, gives_labels: bool, verifier: Verifier | None = None
    ) -> None:
        super().__init__()
        self.undefended = classifier
        self.defence = defence
        self.gives_labels = gives_labels
        self.verifier = verifier
        self._guarded = guarded(classifier, defence, verifier)
        self.eval()

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The class of each output, where that is known."""
        return self.undefended.metadata.labels

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(f"Give NCHW floats from 0 to 1, not {images.dtype} of shape {tuple(images.shape)}.")
        task = self.undefended.task
        logits = self._guarded(images.to(self.undefended.mean.device, torch.float32)).to(images.device)
        log_probabilities = task.log_probabilities(logits)
        if not self.gives_labels:
            return log_probabilities.exp()
        return task.named(log_probabilities) if task == MultiLabel() else task.best(log_probabilities)


@dataclass(frozen=True, eq=False)
class ServedLogits:
    """Turns a served module's answers into logits, so that an audit learns all that they hold and nothing else."""

    served: Served

    def __call__(self, images: Tensor) -> Tensor:
        model = self.served.undefended
        answers = self.served(images)
        if answers.ndim == 1:
            answers = answers[:, None] == torch.arange(model.outputs, device=answers.device)
        return model.task.logits(answers.float())


def as_black_box(served: Served) -> Model:
    """Returns the model that an audit attacks if the weights stay private."""
    model = served.undefended
    metadata = Metadata(
        size=model.geometry.size,
        channels=model.geometry.channels,
        mean=(0.0,),
        std=(1.0,),
        framing=model.geometry.framing,
        labels=served.labels,
        accuracy=model.metadata.accuracy,
        defence=model.metadata.defence,
        split=model.metadata.split,
        # Two defences may give a few images the same answers, and must not share an audit's stored work.
        file_hash=model.fingerprint,
    )
    return Model(model.name, ServedLogits(served), metadata)


def as_white_box(served: Served) -> Model:
    """Returns the model that an audit attacks if the weights are released."""
    model = served.undefended
    return Model(model.name, model.network, replace(model.metadata, framing=model.geometry.framing, resize=None))
