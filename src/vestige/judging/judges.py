"""All that scores an attack. It depends on the data and not on the target, so it serves any number of models."""

from dataclasses import dataclass, field, replace

import torch

from vestige.core.compute import Compute
from vestige.core.rng import Seed
from vestige.core.store import Store
from vestige.inputs.loading import Inputs
from vestige.judging.extra_figures import ExtraInputs, FaceModel, attribute_recovery
from vestige.judging.judge import Judge, JudgeSettings, recognising_judge, supplied_judge, train_judge
from vestige.judging.recogniser_choice import Recognisers
from vestige.judging.scoring import Scorer
from vestige.judging.splits import Splits
from vestige.targets.tuning import tune


@dataclass(frozen=True)
class Judges:
    """The splits of the data, the recognisers, and the judges, each of which is trained when it is first needed."""

    inputs: Inputs
    splits: Splits
    recognisers: Recognisers
    extras: ExtraInputs
    store: Store
    seed: Seed
    compute: Compute
    _scorers: dict[JudgeSettings, Scorer] = field(default_factory=dict)

    @property
    def trains_its_judge(self) -> bool:
        return self.inputs.judge is None and not self.recognisers.is_judge

    def scorer(self, settings: JudgeSettings) -> Scorer:
        if settings not in self._scorers:
            self._scorers[settings] = self._make_scorer(self._make_judge(settings))
        return self._scorers[settings]

    def _make_scorer(self, judge: Judge) -> Scorer:
        extras = self.extras
        enrolled = self.splits.enrolled
        face = FaceModel(extras.face, enrolled, self.store, self.compute) if extras.face else None
        figures = []
        if extras.attributes is not None:
            seed = self.seed.child("attributes")
            figures.append(
                attribute_recovery(extras.attributes, enrolled, extras.attribute_steps, self.store, seed, self.compute)
            )
        return Scorer(judge, enrolled, self.splits.calibration, extras.for_fid, figures, self.store, self.compute, face)

    def _make_judge(self, settings: JudgeSettings) -> Judge:
        supplied = self.inputs.judge
        recogniser = self.recognisers.recogniser
        splits = self.splits
        if supplied is not None:
            exact = replace(self.compute, dtype=torch.float32)
            return supplied_judge(tune(supplied.classifier, self.inputs.probe, exact), supplied.outputs)
        if recogniser is not None and self.recognisers.is_judge:
            return recognising_judge(recogniser.extractor, splits.enrolled, self.store, self.compute)
        seed = self.seed.child("judge")
        return train_judge(settings, splits.enrolled, splits.none_of_these, self.store, seed, self.compute)
