"""The judges of an audit. They depend on its data and not on its target, so they serve any number of trials."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import torch

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.inputs.loading import Inputs
from vestige.judging.extra_figures import FaceModel, attribute_recovery
from vestige.judging.judge import BRIEF, Judge, JudgeSettings, recognising_judge, supplied_judge, train_judge
from vestige.judging.recogniser import Recogniser
from vestige.judging.recogniser_choice import Recognising
from vestige.judging.scoring import Scorer
from vestige.judging.second_judge import Opinion, train_second_judge
from vestige.judging.splits import Splits
from vestige.targets.tuning import tune


@dataclass(frozen=True)
class Panel:
    """Each judge is trained when it is first needed."""

    inputs: Inputs
    splits: Splits
    recognising: Recognising
    chosen: JudgeSettings
    store: Store
    seed: Seed
    compute: Compute
    is_brief: bool = False
    """With the judge of `quick` effort, in place of the `chosen` one."""

    @property
    def trains_its_judge(self) -> bool:
        return self.inputs.judge is None and not self.recognising.judges

    @property
    def recogniser(self) -> Recogniser | None:
        return self.recognising.recogniser

    @cached_property
    def scorer(self) -> Scorer:
        inputs, enrolled, extras, judge = self.inputs, self.splits.enrolled, [], self._judge()
        face = FaceModel(inputs.face, enrolled, self.store, self.compute) if inputs.face else None
        if inputs.attributes is not None:
            steps, seed = inputs.metrics.attribute_steps, self.seed.child("attributes")
            extras.append(attribute_recovery(inputs.attributes, enrolled, steps, self.store, seed, self.compute))
        return Scorer(judge, enrolled, self.splits.calibration, inputs.for_fid, extras, self.store, self.compute, face)

    @cached_property
    def second_opinion(self) -> Opinion | None:
        if not self.chosen.second:
            return None
        steps, seed = -(-self.chosen.steps // 3), self.seed.child("second")
        return cache(train_second_judge(steps, self.splits.enrolled, self.store, seed, self.compute))

    def _judge(self) -> Judge:
        if (given := self.inputs.judge) is not None:
            exact = replace(self.compute, dtype=torch.float32)
            return supplied_judge(tune(given.classifier, self.inputs.probe, exact), given.outputs)
        if self.recogniser is not None and self.recognising.judges:
            return recognising_judge(self.recogniser.extractor, self.splits.enrolled, self.store, self.compute)
        images = self.splits.enrolled, self.splits.none_of_these
        judge = train_judge(
            BRIEF if self.is_brief else self.chosen, *images, self.store, self.seed.child("judge"), self.compute
        )
        return replace(judge, facts=replace(judge.facts, is_brief=self.is_brief))
