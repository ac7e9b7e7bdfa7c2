"""Tries a plug-in against the contract."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from vestige.attacks.suites import ATTACKS
from vestige.commands.train import train_model
from vestige.contract.attacks import CLAUSES, Rehearsal
from vestige.contract.clauses import Breach, few_digits, require
from vestige.core.rng import Seed
from vestige.errors import InputError, summary_of
from vestige.extensions import Added, plugged_in
from vestige.keywords import Plugins
from vestige.membership.catalogue import MEMBERSHIP_ATTACKS
from vestige.membership.settings import MembershipSettings
from vestige.membership.signals import Answers, Signals
from vestige.metrics.catalogue import METRICS, Sample
from vestige.options import TrainOptions
from vestige.settings import Changes, changes_for, configure_owner, require_owners
from vestige.targets.model_folder import WEIGHTS

EPOCHS = 10


def check(files: Plugins = None, settings: Mapping[str, Any] | None = None) -> list[str]:
    """Tries every plug-in that is installed or in `files`, and gives the clauses that were kept.

    Attacks run at `quick` effort, changed by `settings`. Raises `InputError` with every breach.
    """
    kept, broken = [], []
    with plugged_in(files) as added, tempfile.TemporaryDirectory() as folder:
        require_owners(settings or {}, added["attack"] + added["defence"], "this check")
        for title, clause in _clauses(added, settings or {}, Path(folder)):
            try:
                clause()
                kept.append(title)
            except Exception as error:
                broken.append(f"{title}: no, {error if isinstance(error, Breach) else summary_of(error)}.")
    if broken or not kept:
        raise InputError(*broken or ["There is no plug-in to check. Name its file, or install its package."])
    return kept


def _clauses(added: Added, changes: Changes, folder: Path) -> Iterator[tuple[str, Callable[[], None]]]:
    for name in added["attack"]:
        trial = Rehearsal(configure_owner(ATTACKS[name], name, "quick", changes), folder)
        for clause in CLAUSES:
            yield f"{name} {clause.__name__.replace('_', ' ')}", partial(clause, trial)
    for name in added["defence"]:
        own = {f"{name}.{key}": value for key, value in changes_for(name, changes).items()}
        yield f"{name} changes a model and lets it learn", partial(_check_defence, name, own, folder)
    for name in added["membership attack"]:
        yield f"{name} gives each image a score", partial(_check_membership_attack, name)
    for name in added["metric"]:
        yield f"{name} is a finite function of its images", partial(_check_metric, name)


def _check_defence(name: str, changes: Changes, folder: Path) -> None:
    train_model(few_digits(), folder / "plain", TrainOptions(arch="cnn3", epochs=EPOCHS))
    saved = train_model(
        few_digits(),
        folder / "defended",
        TrainOptions(arch="cnn3", epochs=EPOCHS, defence=name, settings=dict(changes)),
    )
    plain, defended = (load_file(folder / model / WEIGHTS) for model in ("plain", "defended"))
    is_same = plain.keys() == defended.keys() and all(torch.equal(plain[key], defended[key]) for key in plain)
    require(not is_same, "the weights are those of a model with no defence")
    require(saved.train_accuracy > 0.2, f"the model gets {saved.train_accuracy:.0%} of its ten digits right")


def _check_membership_attack(name: str) -> None:
    odds = torch.randn(6, 20, generator=Seed(0).generator())
    is_right = (odds[0] > 0).float()
    trained_on = torch.arange(4)[:, None] % 2 == torch.arange(20) % 2
    signals = Signals(Answers(odds[0], odds[1], is_right, is_right), odds[2:], trained_on, MembershipSettings())
    MEMBERSHIP_ATTACKS[name].scores_of(signals, name)


def _check_metric(name: str) -> None:
    def measure(made: int, real: int, shape: tuple[int, ...]) -> float:
        rng = Seed(0).generator()
        samples = (Sample(torch.rand(n, *shape, generator=rng), torch.randn(n, 8, generator=rng)) for n in (made, real))
        return float(METRICS[name](*samples))

    for case in ((5, 20, (3, 20, 37)), (1, 1, (1, 5, 5))):
        value = measure(*case)
        require(math.isfinite(value), f"it is {value} for {case[0]} made and {case[1]} real images")
        require(value == measure(*case), "the same images give two values")
