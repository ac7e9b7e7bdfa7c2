"""The repeatable step of an audit: attack and judge this target, with these attacks, on these classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from vestige.attacks.base import Adversary, Attack, ClassAttack
from vestige.cluster.engine import Engine
from vestige.core.ledger import Ledger
from vestige.core.progress import console
from vestige.core.user_code import source_hash
from vestige.inputs.access import Exposed
from vestige.inversion.catalogue import THREATS
from vestige.inversion.outcomes import Case, Findings, Outcome
from vestige.judging.judges import Panel
from vestige.options import Options
from vestige.settings import Access
from vestige.targets.classifier import Classifier
from vestige.targets.target import Target
from vestige.targets.tuning import tune


@dataclass(frozen=True)
class Trial:
    target: Exposed
    panel: Panel
    options: Options
    engine: Engine
    _tuned: dict[Access, list[Classifier]] = field(default_factory=dict)

    def run(
        self, attacks: Mapping[str, Attack], classes: Sequence[int], later: Sequence[str] = (), briefly: bool = False
    ) -> Findings:
        """The attacks in `later` wait for the others, and get only the classes that those leave undecided.

        With `briefly`, the panel's own judge waits too, for a class that a brief one leaves undecided.
        Each bar is set for all the attacks and both judges, whether or not they run, so no look adds a false alarm.
        """
        waiting = {name: attacks[name] for name in later}
        case = Case(self.target, classes, self._adversary(self.target.access), self.panel, self.options, self.engine)
        self._check_workers(case.strongest, attacks)
        outcomes = {name: self._attack(name, attacks[name], case) for name in attacks if name not in waiting}
        judged_twice = sum(isinstance(attacks[name], ClassAttack) for name in outcomes) if briefly else 0

        def weigh(panel: Panel) -> Findings:
            findings = self._weigh(outcomes, replace(case, panel=panel, waiting=len(waiting) + judged_twice))
            findings.skipped = list(waiting)
            return findings

        if briefly and not undecided(classes, first := weigh(replace(self.panel, is_brief=True))):
            return first
        findings = weigh(self.panel)
        while waiting and (left := undecided(classes, findings)):
            name = next(iter(waiting))
            outcomes[name] = self._attack(name, waiting.pop(name), replace(case, classes=left))
            findings = weigh(self.panel)
        return findings

    def _attack(self, name: str, attack: Attack, case: Case) -> Outcome:
        adversary = self._adversary(attack.access)
        if code := source_hash(getattr(attack, "attack", attack)):
            adversary = replace(adversary, store=adversary.store.within(code))
        return next(each for each in THREATS.values() if each.takes(attack)).run(name, attack, adversary, case)

    def _weigh(self, outcomes: dict[str, Outcome], case: Case) -> Findings:
        findings = Findings(left := dict(outcomes), case.panel)
        with self.panel.seed.child("judging").as_global(self.panel.compute.device):
            for threat in THREATS.values():
                threat.weigh(
                    own := {name: each for name, each in left.items() if threat.takes(each.attack)}, case, findings
                )
                left = {name: each for name, each in left.items() if name not in own}
        return findings

    def models_at(self, access: Access) -> list[Classifier]:
        """As an attack with this access runs them. A black box gives the answers that it would serve."""
        if access not in self._tuned:
            models, compute = [checked.classifier for checked in self.target.models], self.panel.compute
            if access != "white-box":
                models = [replace(each, reader=each.reader.as_served()) for each in models]
                compute = replace(compute, dtype=torch.float32)
            with self.panel.seed.child("model").as_global(compute.device):
                # The target does the counting from here on.
                self._tuned[access] = [
                    replace(tune(each, self.panel.inputs.probe, compute), ledger=Ledger()) for each in models
                ]
        return self._tuned[access]

    def _adversary(self, access: Access) -> Adversary:
        models, panel, public = self.models_at(access), self.panel, self.panel.splits.for_attacks
        target = Target(models, panel.store.ledger, models[0].outputs, access, models[0].task)
        store = panel.store.within([each.fingerprint for each in models], access, public.fingerprint)
        return Adversary(target, public, panel.compute, store, panel.seed.child("attack"))

    def _check_workers(self, adversary: Adversary, attacks: Mapping[str, Attack]) -> None:
        target, device = adversary.target, adversary.compute.device
        shape = 2, adversary.public.channels, *adversary.public.size
        if self.engine.gpus and device.type == "cpu":
            console.print(
                "The search runs on CPUs, as this process does. To use the cluster's GPUs, start on one of them."
            )
        self.engine.check(
            "The model", lambda: (attacks, target.labels(torch.zeros(shape, device=device))), device.type == "cuda"
        )


def undecided(classes: Sequence[int], findings: Findings) -> list[int]:
    """Where the model leaks as a whole, a class that shows signs can no longer pass, and so is decided too."""
    settled = ("data", "signs") if findings.pooled and findings.pooled.leaks else ("data",)
    described = zip(classes, findings.classes, strict=True)
    return [label for label, each in described if each.verdict != "leaks" and each.cause not in settled]
