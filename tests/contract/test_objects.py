"""Plug-ins that are Python objects, as a notebook defines them."""

from pathlib import Path
from types import ModuleType

import pytest
import torch
import torch.nn.functional as F

import vestige
from vestige.defences.catalogue import DEFENCES
from vestige.plugin import Defence, Kedmi, MembershipAttack, settings


@settings
class SmoothLabels(Defence):
    alpha: float = 0.1

    def loss(self, job, images, labels, progress):
        return F.cross_entropy(job.logits(images), labels, label_smoothing=self.alpha)


def test_a_metric_may_be_a_function_or_in_a_module(patterns):
    def brightness(made, private):
        return made.images.mean()

    module = ModuleType("mine")
    module.METRICS = {"one": lambda made, private: 1.0}
    metrics = patterns.audit(plugins=[brightness, module]).results["attacks"]["linear"]["metrics"]
    assert metrics["one"] == 1 and 0 < metrics["brightness"] < 1


def test_a_defence_may_be_an_instance(patterns):
    vestige.train("private.npz", arch="resnet-small", epochs=1, defence=SmoothLabels(alpha=0.3), out="model")
    assert '"alpha": 0.3' in Path("model/model.json").read_text()
    images = torch.rand(3, 1, 8, 8)
    loss = vestige.defend(patterns.network, SmoothLabels(alpha=0.3)).loss(images, torch.arange(3), 0)
    assert loss == F.cross_entropy(patterns.network(images), torch.arange(3), label_smoothing=0.3)
    assert "smooth_labels" not in DEFENCES


def test_a_membership_attack_joins_the_others_and_cannot_fail_silently(patterns, monkeypatch):
    monkeypatch.setattr("vestige.membership.references.FEWEST_STEPS", 2)
    images = torch.randint(256, (200, 8, 8), generator=torch.Generator().manual_seed(0)).byte().numpy()
    private = {"images": images, "labels": torch.arange(200).numpy() % 3, "split": torch.arange(200).numpy() >= 100}

    def audit(score):
        options = {"threat": "membership", "skip_accuracy_check": True, "plugins": MembershipAttack(score)}
        changes = {"membership.pairs": 1, "membership.epochs": 1}
        return vestige.audit(patterns.network, private=private, settings=changes, **options).results["membership"]

    def upside_down(signals):
        return -signals.answers.log_odds

    def broken(signals):
        return torch.nan * signals.answers.log_odds

    attacks = audit(upside_down)["attacks"]
    assert attacks["upside_down"]["auc"] == pytest.approx(1 - attacks["loss"]["auc"])
    assert vestige.plugin.check(MembershipAttack(upside_down)) == ["upside_down gives each image a score"]
    with pytest.raises(vestige.InputError, match="a number for each image"):
        audit(broken)


def test_settings_that_would_be_ignored_are_refused(patterns):
    class Longer(Kedmi):
        steps = 3

    with pytest.raises(vestige.InputError, match="under @settings"):
        patterns.audit(attack=Longer)
