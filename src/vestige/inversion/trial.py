"""Runs attacks on one target: the audited model, or its positive control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch

from vestige.attacks.base import Adversary, Attack, ClassAttack, InputAttack, need_of
from vestige.attacks.template import Template
from vestige.cluster.engine import Engine
from vestige.core.progress import console
from vestige.data.images import ImageSet
from vestige.inputs.access import Deployment
from vestige.inputs.accuracy import logits_of
from vestige.inversion.outcomes import Outcome
from vestige.inversion.outsider import adversary_of, keyed_by_code, tuned_for
from vestige.inversion.search import fit_templates, run_attack
from vestige.inversion.single_inputs import choose_inputs, run_interception
from vestige.judging.controls import LOOKALIKES_PER_CLASS, VOTING_VIEWS, as_control, find_lookalikes
from vestige.judging.judges import Judges
from vestige.options import Options
from vestige.settings import Access
from vestige.targets.classifier import Classifier


@dataclass(frozen=True)
class Trial:
    """One target, with the data, budget and workers that its attacks have."""

    target: Deployment
    judges: Judges
    options: Options
    engine: Engine
    _tuned: dict[Access, list[Classifier]] = field(default_factory=dict)

    def attack(self, name: str, attack: Attack, classes: Sequence[int]) -> Outcome:
        adversary = self.adversary(attack.access)
        adversary = replace(adversary, recogniser=self.judges.recognisers.meeting(need_of(attack)))
        adversary = keyed_by_code(adversary, attack)
        budget = self.options.max_queries
        if isinstance(attack, Template):
            return fit_templates(attack, adversary, budget)
        if isinstance(attack, ClassAttack):
            return run_attack(name, attack, adversary, classes, self.outputs_of(classes), budget, self.engine)
        originals = choose_inputs(self.judges.inputs.private, self.judges.splits.held_out, classes, attack.images)
        return run_interception(name, cast(InputAttack, attack), adversary, originals, budget)

    def lookalikes(self, classes: Sequence[int]) -> ImageSet:
        """Returns the public images that the target rates highest. All the audited classes cost no more than one."""
        adversary = self.adversary(self.target.access)
        calibration = self._lookalike_pool()
        audited = self.judges.inputs.audited
        outputs = self.outputs_of(audited)
        with self.judges.seed.child("model").as_global(adversary.compute.device):
            artefact = adversary.store.artefact("lookalikes", calibration.fingerprint, outputs)
            positions = artefact.get(lambda: find_lookalikes(adversary, calibration, outputs))
        return as_control(calibration, positions[[audited.index(label) for label in classes]], classes)

    def _lookalike_pool(self) -> ImageSet:
        """Look-alikes can prove a leak as an attack can, so a served model's query budget binds them too."""
        pool = self.target.open_to_attacks(self.judges.splits.calibration)
        if self.options.max_queries is None or self.target.access == "white-box":
            return pool
        queries_each = 1 + VOTING_VIEWS if self.target.access == "labels" else 1
        count = max(self.options.max_queries // queries_each, LOOKALIKES_PER_CLASS)
        return pool.sample(count, self.judges.seed.child("look-alikes"))

    @torch.no_grad()
    def accepts(self, images: ImageSet) -> np.ndarray:
        """Returns whether any of the models, in fp32, gives each image the class that it is labelled with."""
        named = []
        for checked in self.target.models:
            model = checked.classifier
            logits = logits_of(model, images, self.judges.compute)
            named.append(model.task.named(model.task.log_probabilities(logits)))
        wanted = torch.tensor(self.outputs_of(images.labels.tolist()))
        return torch.stack(named).any(0).gather(1, wanted[:, None])[:, 0].numpy()

    def outputs_of(self, classes: Sequence[int]) -> list[int]:
        return [self.target.models[0].outputs[label] for label in classes]

    def models_at(self, access: Access) -> list[Classifier]:
        judges = self.judges
        if access not in self._tuned:
            models = [checked.classifier for checked in self.target.models]
            self._tuned[access] = tuned_for(access, models, judges.inputs.probe, judges.seed, judges.compute)
        return self._tuned[access]

    def adversary(self, access: Access) -> Adversary:
        judges = self.judges
        public = judges.splits.for_attacks
        return adversary_of(self.models_at(access), access, public, judges.store, judges.seed, judges.compute)

    def check_workers(self, attacks: Mapping[str, Attack]) -> None:
        """Raises `InputError` unless every worker can run the model and load the attacks."""
        adversary = self.adversary(self.target.access)
        target = adversary.target
        device = adversary.compute.device
        shape = 2, adversary.public.channels, *adversary.public.size
        if self.engine.gpus and device.type == "cpu":
            console.print("The search runs on CPUs, as this process does. To use the cluster's GPUs, start on one.")
        self.engine.check(
            "The model", lambda: (attacks, target.labels(torch.zeros(shape, device=device))), device.type == "cuda"
        )
