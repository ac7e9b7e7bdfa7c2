"""The model that `harden` was given, with its data, loaded once for all the candidates."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec

import torch
from torch import nn

from vestige.catalogue import THREATS, threats_of
from vestige.core.compute import Compute
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.defences.verifier import Verifier
from vestige.errors import InputError
from vestige.gate import decide_gate, read_policy
from vestige.inputs.checks import run_checks
from vestige.inputs.enrolling import enrol_verifier
from vestige.inputs.loading import Inputs, load_inputs
from vestige.options import HardenArguments
from vestige.results import Results
from vestige.targets.classifier import Classifier
from vestige.targets.task import OneClass

FEWEST_TEST_IMAGES = 30


@dataclass(frozen=True)
class Original:
    options: HardenArguments
    inputs: Inputs
    store: Store
    compute: Compute

    @classmethod
    def load(cls, options: HardenArguments, store: Store, compute: Compute) -> "Original":
        with_public = any(threat.needs_public_images for threat in threats_of(options).values())
        inputs = load_inputs(options, store, compute, with_public)
        run_checks(inputs, options, compute)
        original = cls(options, inputs, store, compute)
        if len(original.test_images) < FEWEST_TEST_IMAGES:
            raise InputError(
                f"Measuring what a defence costs takes {FEWEST_TEST_IMAGES} test images, and the private data has "
                f"{len(original.test_images)}. Add some that the model never trained on, as a test/ folder beside "
                "train/."
            )
        return original

    @property
    def classifier(self) -> Classifier:
        """The model, with the class of each output named where the data names them all."""
        checked = self.inputs.targets[0]
        classifier = checked.classifier
        if not self.has_every_class:
            return classifier
        names = dict(zip(checked.outputs, self.inputs.classes.names, strict=True))
        labels = tuple(names[output] for output in range(classifier.outputs))
        return replace(classifier, metadata=replace(classifier.metadata, labels=labels))

    @property
    def has_every_class(self) -> bool:
        return self.inputs.targets[0].classifier.outputs == len(self.inputs.classes.names)

    @property
    def test_images(self) -> ImageSet:
        images = self.inputs.targets[0].predictions.images
        return images.subset(images.is_test)

    @cached_property
    def verifier(self) -> Verifier:
        return enrol_verifier(self.inputs, self.options, self.store, self.compute)

    def verifier_for(self, classifier: Classifier) -> Verifier:
        """Returns the verifier with its templates in the order of a model's outputs, which training may change."""
        by_class = self.verifier.templates[list(self.inputs.targets[0].outputs)]
        return replace(self.verifier, templates=by_class[self.outputs_in(classifier).argsort()])

    def fails_on(self, threat: str, results: Results) -> bool:
        """Says whether an audit would fail the user's gate for this threat alone."""
        if threat not in results.threats:
            return False
        alone = replace(results, threats={threat: results.threats[threat]}, not_tested={})
        policy = replace(read_policy(self.options, self.inputs), missing_classes=0)
        return not decide_gate(alone, THREATS, policy).passed

    def leaks_classes(self, results: Results) -> bool:
        return self.fails_on("class", results) and results.threats["class"].verdict == "leaks"

    def outputs_in(self, classifier: Classifier) -> torch.Tensor:
        """Returns the output for each private class, in this model or in one that was trained in its place."""
        labels = classifier.metadata.labels
        if labels is None or not self.has_every_class:
            return torch.tensor(self.inputs.targets[0].outputs)
        return torch.tensor([labels.index(name) for name in self.inputs.classes.names])

    def why_untrainable(self, defence: str | None = None) -> str | None:
        """Returns what keeps the model from being trained again, if anything does."""
        classifier = self.classifier
        if self.options.embeddings:
            return "It gives embeddings."
        if classifier.task != OneClass():
            return "It is multi-label."
        if not self.has_every_class:
            return "The private data lacks some of its classes, which it would forget."
        if not isinstance(classifier.network, nn.Module) or classifier.metadata.file_hash:
            return "It is a saved program or a function. Give it as a torch module, such as file.py:factory."
        if type(classifier.network).__module__ == "vestige.targets.adapters":
            return "Its forward wants a label, a cast or hooks."
        if classifier.reader.kind == "labels" or classifier.gradient(self.inputs.probe) is None:
            return "It gives no gradient."
        if defence == "dp-sgd" and find_spec("opacus") is None:
            return "DP-SGD needs vestige's dp extra."
        return None
