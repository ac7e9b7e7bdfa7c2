"""Makes a candidate, saves it and loads it again. Only what was loaded is ever measured or audited."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vestige.commands.served import SERVED
from vestige.defences.outputs import OutputDefence
from vestige.hardening.candidates import Candidate
from vestige.hardening.original import Original
from vestige.hardening.training import retrain
from vestige.serving.folder import read_served, save_served
from vestige.serving.module import Served
from vestige.settings import configure
from vestige.targets.classifier import Classifier

UNCONFIRMED = ".candidate"
"""It lies beside the served folder, so that the paths in it hold for both."""


@dataclass(frozen=True)
class Delivery:
    """The files of one `harden` folder that hold models."""

    original: Original
    out: Path
    _trained: dict[str, tuple[Classifier, Any]] = field(default_factory=dict)
    """Each model that was trained, since DP-SGD would give other weights a second time."""

    def model_folder(self, candidate: Candidate) -> Path:
        return self.out / "models" / candidate.name

    def save_and_load(self, candidate: Candidate) -> Served:
        """Saves a candidate in place of the last one. Weights that were trained already are not trained again."""
        original = self.original
        options = original.options
        classifier = original.classifier
        model = options.model[0]
        weights = next(iter(options.weights), None)
        if candidate.training is not None:
            if candidate.name not in self._trained:
                self._trained[candidate.name] = retrain(original, candidate.training, self.model_folder(candidate))
            classifier, model = self._trained[candidate.name]
            weights = None
        defence = configure(OutputDefence, candidate.outputs, "outputs.")
        gives_labels = candidate.access == "labels" or classifier.reader.kind == "labels"
        verifier = original.verifier_for(classifier) if defence.verify else None
        self.discard()
        save_served(self.out / UNCONFIRMED, Served(classifier, defence, gives_labels, verifier), model, weights)
        return read_served(self.out / UNCONFIRMED, original.compute.device)

    def discard(self) -> None:
        _remove(self.out / UNCONFIRMED)

    def finish(self, keeps_last: bool) -> None:
        """Replaces an earlier result by the candidate that was saved last, or by nothing."""
        _remove(self.out / SERVED)
        if keeps_last:
            (self.out / UNCONFIRMED).rename(self.out / SERVED)


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
