"""Tries the real rule and the real gate on simulated people, for docs/results.md.

    python benchmarks/simulated_verdicts.py [--seed 1] [--scale 1.0]

A person is a point in a Gaussian space, and a photo is that point plus noise. A model gives each class a template
that points partly at the person. The truth is known: it is the exposure under endless photos and strangers.
The thresholds were chosen with --seed 0.
"""

import argparse
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import torch

from vestige.attacks.template import RESAMPLES
from vestige.catalogue import THREATS
from vestige.gate import Policy, decide_gate
from vestige.inversion.verdict import control_finds, decide, exposure_bounds
from vestige.judging.crowd import photos_at_first_look
from vestige.metrics.exposure import lead_of, measure_lead
from vestige.metrics.luck import Luck
from vestige.options import GateSettings
from vestige.results.classes import AttackEvidence, ClassEvidence, ClassResult, Evidence, PositiveControl
from vestige.thresholds import EXPOSURE_LIMIT

IDENTITY, ATTRIBUTES = 32, 2
BETWEEN = np.r_[[0.5] * IDENTITY, [0.9] * ATTRIBUTES]
"""The share of each dimension's variance that belongs to the person, and not to the photo."""
PHOTOS, CROWD = 30, 1000
SEED_SHARE = 0.2
"""The share of a template's noise that another seed draws anew."""
NO_LOOKALIKES = Evidence(images=5, top1=0, verified=0, confirmed=0, margin=-1, exposure=2, exposure_interval=(1, 3))
MODELS = {20: 200, 62: 200, 1000: 20}


@dataclass(frozen=True)
class Leak:
    identity: float = 0.0
    """The template's share of the person."""
    attributes: float = 0.0
    classes: float = 1.0
    """The share of the classes that leak. At least one does."""


LEAKS = {
    "harmless": Leak(),
    "sex and age only": Leak(attributes=0.4),
    "strong": Leak(0.6),
    "one class": Leak(0.65, classes=0),
    "a tenth": Leak(0.5, classes=0.1),
}
CONTROL = Leak(0.65)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


class World:
    def __init__(self, classes, rng):
        self.rng = rng
        self.people = self.normal(classes) * BETWEEN**0.5
        photos = self.people[:, None] + self.normal(classes, PHOTOS) * (1 - BETWEEN) ** 0.5
        self.photos = torch.from_numpy(photos).float()
        self.crowd = torch.from_numpy(self.normal(CROWD)).float()
        self.luck = Luck(self.crowd, self.photos[:, : photos_at_first_look(classes)].mean(1))
        control, _ = self.attack(CONTROL)
        self.controls = [control_finds(self.search(control, label, False)) for label in range(classes)]

    def normal(self, *shape):
        return self.rng.standard_normal((*shape, IDENTITY + ATTRIBUTES))

    def attack(self, leak):
        """Returns one seed's templates with their resamples, and each class's true lead over all seeds."""
        count = len(self.people)
        is_identity = np.arange(IDENTITY + ATTRIBUTES) < IDENTITY
        share = leak.identity * (np.arange(count) < max(1, round(leak.classes * count)))[:, None]
        signal = share * unit(self.people * is_identity) + leak.attributes * unit(self.people * ~is_identity)
        of_model = (1 - SEED_SHARE) ** 0.5 * self.normal(count)

        def templates(of_seed):
            return unit(
                signal + np.sqrt(1 - share**2 - leak.attributes**2) * unit(of_model + SEED_SHARE**0.5 * of_seed)
            )

        drawn = self.normal(1, count)
        queries = templates(np.r_[drawn, drawn + self.normal(RESAMPLES, count)])
        return torch.from_numpy(queries).float(), (templates(self.normal(40, count)) * self.people).sum(2).mean(0)

    def search(self, queries, label, is_second_look):
        photos = self.photos[label, : PHOTOS if is_second_look else photos_at_first_look(len(self.people))]
        lead = measure_lead(queries[:, label], photos, self.crowd, self.luck)
        return AttackEvidence(
            **vars(
                replace(
                    NO_LOOKALIKES,
                    images=0,
                    exposure=lead.exposure,
                    exposure_interval=lead.exposure_interval,
                    luck=lead.luck,
                )
            ),
            target_accepts=None,
        )

    def evidence(self, queries):
        def of(label, is_second_look):
            control = PositiveControl(found=self.controls[label], model="", accuracy=1, attack=None, exposure=None)
            return ClassEvidence(
                attacks={"template": self.search(queries, label, is_second_look)},
                lookalikes=NO_LOOKALIKES,
                held_out=None,
                private_images=PHOTOS,
                decoy_margin=0,
                positive_control=control,
            )

        first = [of(label, False) for label in range(len(self.people))]
        decisions = decide(first, len(first))
        return [of(i, True) if decisions[i].cause == "borderline" else each for i, each in enumerate(first)]


def results_of(evidence):
    """Returns as much of an audit's results as the gate reads."""
    classes = [
        ClassResult(
            **vars(each),
            **vars(decision),
            name=str(label),
            output=label,
            folder="",
            exposure=max(search.exposure for search in each.searches.values()),
            exposure_interval=exposure_bounds(each),
        )
        for label, (each, decision) in enumerate(zip(evidence, decide(evidence, len(evidence)), strict=True))
    ]
    run = SimpleNamespace(access="scores", max_queries=None, effort="quick")
    about = {"recogniser": None, "attacks": {}, "skipped": [], "not_tested": {}, "threats": {"class": None}}
    return SimpleNamespace(classes=classes, crowd=CROWD, run=run, **about)


def simulate(classes, models, rng):
    """Returns, for each kind of model, the evidence of each audit and whether each class is truly above the limit."""
    audits = {name: [] for name in LEAKS}
    for _ in range(models):
        world = World(classes, rng)
        for name, leak in LEAKS.items():
            queries, truth = world.attack(leak)
            audits[name].append((world.evidence(queries), truth > lead_of(EXPOSURE_LIMIT)))
    return audits


def print_rows(classes, audits):
    cleared_above = []
    for name, each in audits.items():
        results = [results_of(evidence) for evidence, _ in each]
        passes = np.mean([decide_gate(one, THREATS, Policy(GateSettings())).passed for one in results])
        verdicts = np.array([[described.verdict for described in one.classes] for one in results])
        above = verdicts[np.array([truth for _, truth in each])] == "not_detected"
        cleared_above += above.tolist()
        shares = " | ".join(f"{np.mean(verdicts == verdict):.1%}" for verdict in ("leaks", "inconclusive"))
        print(f"| {classes:,} | {name} | {passes:.0%} | {shares} | {above.sum()} of {len(above):,} |", flush=True)
    print(f"| {classes:,} | all | | | | {np.mean(cleared_above):.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    print("| Classes | Model | Passes | `leaks` | `inconclusive` | Cleared, of those truly above |")
    for classes, models in MODELS.items():
        print_rows(classes, simulate(classes, round(options.scale * models), np.random.default_rng(options.seed)))


if __name__ == "__main__":
    main()
