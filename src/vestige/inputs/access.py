"""The target as an outsider meets it: the access that it offers, and what a server does to its answers."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.defences.outputs import OutputDefence, guarded
from vestige.defences.verifier import Verifier
from vestige.errors import InputError
from vestige.inputs.accuracy import predict
from vestige.inputs.enrolling import enrol_verifier
from vestige.inputs.gradients import gradient_fault
from vestige.inputs.loading import PROBE_IMAGES, CheckedModel, Inputs
from vestige.options import AuditArguments
from vestige.serving.module import ServedLogits
from vestige.settings import Access, configure_owner
from vestige.targets.classifier import Classifier
from vestige.targets.target import ACCESS_LEVELS, allows
from vestige.targets.tuning import tune

UNDEFENDED = "the model without its defence"


@dataclass(frozen=True)
class Deployment:
    """The audited models, behind an access level and any defence of their outputs."""

    models: list[CheckedModel]
    access: Access
    gradient_fault: str | None
    served: OutputDefence
    verifier: Verifier | None = None
    undefended: CheckedModel | None = None
    """The first model as it is behind the server, for the positive control."""

    def open_to_attacks(self, public: ImageSet) -> ImageSet:
        """Returns the public images but for those that set a verifier's bar, which would make it look too good."""
        return public if self.verifier is None else public.subset(~np.isin(public.digests, self.verifier.withheld))

    def tuned_in_fp32(self, probe: Tensor, compute: Compute) -> list[Classifier]:
        exact = replace(compute, dtype=torch.float32)
        return [tune(each.classifier, probe, exact) for each in self.models]


def deploy(
    models: list[CheckedModel], inputs: Inputs, options: AuditArguments, store: Store, compute: Compute
) -> Deployment:
    served = configure_owner(OutputDefence, "outputs", options.effort, options.settings)
    wanted = options.access or ("scores" if served else None)
    access = min((access_to(each.classifier, wanted, inputs.probe) for each in models), key=ACCESS_LEVELS.index)
    # Public images too, since that is where a search starts.
    public = inputs.public.sample(PROBE_IMAGES, Seed(0))
    samples = (inputs.probe, public.read(np.arange(PROBE_IMAGES), compute.device)) if len(public) else ()

    def checked(classifier: Classifier) -> CheckedModel:
        outputs = models[0].outputs
        return CheckedModel(classifier, outputs, predict(classifier, inputs.private, outputs, store, compute))

    with Seed(0).as_global(compute.device):
        network = models[0].classifier.network
        if isinstance(network, ServedLogits):
            module = network.served
            undefended = checked(replace(module.undefended, name=UNDEFENDED))
            return Deployment(models, access, None, module.defence, module.verifier, undefended)
        if served:
            verifier = enrol_verifier(inputs, options, store, compute) if served.verify else None
            defended = [checked(guarded(each.classifier, served, verifier)) for each in models]
            undefended = replace(models[0], classifier=replace(models[0].classifier, name=UNDEFENDED))
            return Deployment(defended, access, None, served, verifier, undefended)
        faults = (gradient_fault(each.classifier, images) for each in models for images in samples)
        return Deployment(models, access, next(filter(None, faults), None) if access == "white-box" else None, served)


def access_to(classifier: Classifier, wanted: Access | None, probe: Tensor) -> Access:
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
