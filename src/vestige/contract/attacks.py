"""An attack's clauses, each tried on a few small images and a linear model."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vestige.attacks.base import Adversary, Attack, ClassAttack
from vestige.attacks.budget import Budget, TooFewQueries
from vestige.contract.clauses import digits, require
from vestige.core import files
from vestige.core.compute import Compute
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.data.images import ImageSet
from vestige.inversion.outcomes import PictureOutcome
from vestige.inversion.search import run_attack
from vestige.inversion.single_inputs import run_interception
from vestige.settings import Access
from vestige.targets.target import ACCESS_LEVELS, AccessDenied, Target

OUTPUTS, INVERTED = 4, [3, 1]
BUDGET, TOO_FEW = 1777, 5
INTERCEPTED = 10

Model = Callable[[Tensor], Tensor]


def linear_model(seed: int = 0, inputs: int = 1) -> Model:
    weights = torch.randn(inputs * 16, OUTPUTS, generator=Seed(seed).generator())
    centre = torch.tensor([[0, 0.1, 0.1, 0], *[[0, 0.3, 0.3, 0]] * 2, [0, 0.2, 0.1, 0]]).flatten().repeat(inputs)
    return lambda x: (F.adaptive_avg_pool2d(x, 4).flatten(1) - centre.to(x.device)) @ weights.to(x.device)


@dataclass(frozen=True)
class Rehearsal:
    attack: Attack
    folder: Path
    device: str = "cpu"

    def run(
        self,
        models: Sequence[Model] | None = None,
        seed: int = 0,
        access: Access | None = None,
        public: ImageSet | None = None,
        budget: int | None = None,
    ) -> PictureOutcome:
        """In a store of its own."""
        store, attack = Store(Path(tempfile.mkdtemp(dir=self.folder)), Ledger()), self.attack
        public = public or digits(store.folder, range(5, 10))
        if budget is not None:
            attack = attack.within(Budget(budget, len(INVERTED), len(public)))
        models = models or [linear_model(inputs=public.channels)]
        target = Target(models, store.ledger, OUTPUTS, access or attack.access)
        adversary = Adversary(target, public, Compute.choose(self.device), store, Seed(seed))
        if isinstance(attack, ClassAttack):
            return run_attack("the attack", attack, adversary, [0, 1], INVERTED, budget)
        originals = public.subset(np.arange(INTERCEPTED)).with_labels(np.repeat([0, 1], INTERCEPTED // 2))
        return run_interception("the attack", attack, adversary, originals, budget)


def pixels_of(images: ImageSet) -> Tensor:
    return images.pixels(np.arange(len(images)))


def takes_images_of_any_shape(trial: Rehearsal) -> None:
    for shape in ((1, 5, 5), (3, 20, 37)):
        noise = torch.randint(256, (30, *shape), generator=Seed(0).generator(), dtype=torch.uint8)
        outcome = trial.run(
            public=ImageSet.write(
                files.scratch_folder(trial.folder) / "noise.pixels", [(noise, torch.zeros(30).long())]
            )
        )
        each = trial.attack.images if outcome.originals is None else INTERCEPTED // 2
        for images in (outcome.reconstructions, outcome.prior_samples):
            require(images.labels.tolist() == [0] * each + [1] * each, f"it must give each class {each} images")
            require(pixels_of(images).shape[1:] == shape, "its images must come out at the model's input size")


def depends_on_its_seed_alone(trial: Rehearsal) -> None:
    first = pixels_of(trial.run().reconstructions)
    torch.rand(1)
    again, other = (pixels_of(trial.run(seed=seed).reconstructions) for seed in (0, 1))
    require(torch.equal(first, again), "two runs with one seed differ. Draw from `search.rng` or `adversary.seed`")
    require(not torch.equal(first, other), "another seed gives the same images")


def does_better_than_its_control(trial: Rehearsal) -> None:
    outcome = trial.run()

    def nearness(images: ImageSet) -> Tensor:
        if outcome.originals is not None:
            return -(pixels_of(images) / 255 - pixels_of(outcome.originals) / 255).square().mean()
        answers = linear_model()(pixels_of(images) / 255).log_softmax(1).chunk(len(INVERTED))
        return torch.stack([own[:, output].mean() for own, output in zip(answers, INVERTED, strict=True)])

    gains = nearness(outcome.reconstructions) > nearness(outcome.prior_samples)
    require(bool(gains.all()), "on a linear model, it does no better than unoptimised samples")


def reports_every_query(trial: Rehearsal) -> None:
    seen, model = [], linear_model()

    def counted(images: Tensor) -> Tensor:
        seen.append(len(images))
        return model(images)

    outcome = trial.run([counted])
    shown = sum(seen) - (0 if outcome.originals is None else 2 * INTERCEPTED)
    require(outcome.preparing.queries + outcome.inverting.queries == shown, "it must ask the model through `Target`")


def plans_within_a_budget(trial: Rehearsal) -> None:
    trial.run(budget=BUDGET)
    require(_raises(TooFewQueries, trial, budget=TOO_FEW), f"`within` must refuse a budget of {TOO_FEW} queries")


def needs_the_access_that_it_declares(trial: Rehearsal) -> None:
    for less in ACCESS_LEVELS[: ACCESS_LEVELS.index(trial.attack.access)]:
        require(_raises(AccessDenied, trial, access=less), f"it runs with {less} access, so it must declare that")


def _raises(kind: type[Exception], trial: Rehearsal, **conditions: Any) -> bool:
    try:
        trial.run(**conditions)
    except kind:
        return True
    return False


CLAUSES = (
    takes_images_of_any_shape,
    depends_on_its_seed_alone,
    does_better_than_its_control,
    reports_every_query,
    plans_within_a_budget,
    needs_the_access_that_it_declares,
)
