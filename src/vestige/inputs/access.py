"""The target as an outsider meets it: the access that it offers, and what a server does to its answers."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.defences.outputs import OutputDefence, guarded
from vestige.errors import InputError
from vestige.inputs.accuracy import predict
from vestige.inputs.gradients import gradient_fault
from vestige.inputs.loading import PROBE_IMAGES, CheckedModel, Inputs
from vestige.options import Options
from vestige.serving.module import ServedLogits
from vestige.settings import Access, configure_owner
from vestige.targets.classifier import Classifier
from vestige.targets.target import ACCESS_LEVELS, allows
from vestige.targets.tuning import tune


@dataclass(frozen=True)
class Deployment:
    """The audited models, behind an access level and any defence of their outputs."""

    models: list[CheckedModel]
    access: Access
    gradient_fault: str | None
    served: OutputDefence

    def tuned_in_fp32(self, probe: Tensor, compute: Compute) -> list[Classifier]:
        exact = replace(compute, dtype=torch.float32)
        return [tune(each.classifier, probe, exact) for each in self.models]


def deploy(models: list[CheckedModel], inputs: Inputs, options: Options, store: Store, compute: Compute) -> Deployment:
    served = configure_owner(OutputDefence, "outputs", options.effort, options.settings)
    wanted = options.access or ("scores" if served else None)
    access = min((_access_to(each.classifier, wanted, inputs.probe) for each in models), key=ACCESS_LEVELS.index)
    # Public images too, since that is where a search starts.
    public = inputs.public.sample(PROBE_IMAGES, Seed(0))
    samples = (inputs.probe, public.read(np.arange(PROBE_IMAGES), compute.device)) if len(public) else ()

    network = models[0].classifier.network
    if isinstance(network, ServedLogits):
        return Deployment(models, access, None, network.served.defence)

    def defended(model: CheckedModel) -> CheckedModel:
        own = guarded(model.classifier, served)
        return CheckedModel(own, model.outputs, predict(own, inputs.private, model.outputs, store, compute))

    with Seed(0).as_global(compute.device):
        faults = (gradient_fault(each.classifier, images) for each in models for images in samples)
        fault = next(filter(None, faults), None) if access == "white-box" else None
        return Deployment(list(map(defended, models)) if served else models, access, fault, served)


def _access_to(classifier: Classifier, wanted: Access | None, probe: Tensor) -> Access:
    """What the user asked for, or else the most that the model offers."""
    if classifier.reader.kind == "labels":
        if wanted not in (None, "labels"):
            raise InputError(f"{classifier.name} gives only labels. Use --access labels, or make it return scores.")
        return "labels"
    if wanted is not None and not allows(wanted, "white-box"):
        return wanted
    gradient = classifier.gradient(probe)
    if gradient is None and wanted is not None:
        raise InputError(
            f"{classifier.name} gives no gradient. Use --access scores, or give the torch module itself, "
            "without no_grad, detach or quantisation."
        )
    if gradient is not None and not gradient.isfinite().all():
        raise InputError(f"{classifier.name} has NaN gradients, which would look like a model that leaks nothing.")
    return "scores" if gradient is None else "white-box"
