"""Estimates the time of the class threat, for one audit and for each audit of a bench."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vestige.attacks.cost import SEARCHING, TRAINING, Scale, cost_of, drawing_operations
from vestige.extractors.base import Extractor
from vestige.forecast.estimate import Part
from vestige.forecast.pace import BATCH, Pace
from vestige.inputs.access import Deployment
from vestige.inversion.plan import Plan
from vestige.judging import decoys
from vestige.judging.controls import LOOKALIKES_PER_CLASS, VOTING_VIEWS
from vestige.judging.crowd import PHOTOS_IN_ALL
from vestige.judging.judges import Judges
from vestige.nets.small_cnns import JudgeNet
from vestige.ops.views import shrunk
from vestige.settings import Access
from vestige.targets.tuning import tune


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What an estimate must know beside the plan."""

    scale: Scale
    access: Access
    private_images: int
    calibration_images: int
    strangers: int
    given_judge: float | None
    """The operations for one image of a judge that needs no training."""


def measure_workload(plan: Plan, judges: Judges, target: Deployment, pace: Pace) -> Workload:
    """Times the audit's own networks. Each time is stated as the operations that would take as long."""
    compute = pace.compute
    probe = judges.inputs.probe
    rate = pace.operations_per_second

    def operations_of(extractor: Extractor | None) -> float:
        if extractor is None:
            return 0.0
        rows = compute.rows_per_batch(max(extractor.size, plan.scale.size))
        return rate * pace.answer(lambda images: extractor.look(images)[1], probe, rows)

    rows = compute.rows_per_batch(plan.scale.size)
    searched = [tune(each.classifier, probe, compute) for each in target.models if target.access == "white-box"]
    recognisers = judges.recognisers
    scale = replace(
        plan.scale,
        target=rate * sum(pace.search_step(model, probe, rows) for model in searched) / SEARCHING,
        served=rate * sum(pace.answer(model, probe, rows) for model in target.tuned_in_fp32(probe, compute)),
        recogniser=operations_of(recognisers.for_templates or recognisers.guide),
        guide=operations_of(recognisers.guide),
    )
    given_judge = None
    if judges.inputs.judge is not None:
        given_judge = rate * pace.answer(judges.inputs.judge.classifier, probe, BATCH)
    elif recognisers.recogniser is not None and recognisers.is_judge:
        given_judge = operations_of(recognisers.recogniser.extractor)
    return Workload(
        scale=scale,
        access=target.access,
        private_images=len(judges.inputs.private),
        calibration_images=len(judges.splits.calibration),
        strangers=len(judges.splits.crowd),
        given_judge=given_judge,
    )


def estimate(plan: Plan, workload: Workload, pace: Pace) -> Iterator[Part]:
    scale = workload.scale
    rate = pace.operations_per_second
    first = plan.stages[0]
    counted = set[object]()
    on_target = 0.0
    for name, attack in plan.attacks.items():
        for work in cost_of(attack, scale):
            if work.shared_as is not None and work.shared_as in counted:
                continue
            counted.add(work.shared_as)
            seconds = work.operations / rate
            on_target += seconds if work.needs_target else 0
            yield Part(f"Attack: {name}", seconds, name in first.attacks, work.shared_as, work.needs_target)

    judging = (workload.given_judge or 0) / rate
    if workload.given_judge is None:
        for judge in dict.fromkeys(stage.judge for stage in plan.stages):
            size = shrunk(scale.size, judge.largest_side)
            step = pace.training_step(JudgeNet, scale.outputs, scale.channels, size, judge.width)
            judging = judging or step / BATCH / (TRAINING - 1)
            yield Part("Training the judge", judge.steps * step, judge == first.judge, judge, needs_target=False)

    pictures = scale.classes * sum(attack.images for attack in first.attacks.values())
    lookalikes = scale.classes * LOOKALIKES_PER_CLASS
    real = workload.private_images + workload.calibration_images + scale.public_images
    crowd = workload.strangers + min(workload.private_images, PHOTOS_IN_ALL)
    embedding = scale.recogniser / rate
    decoy = decoys.ATTACK.steps * drawing_operations(scale, decoys.ATTACK.components, 2 * decoys.SIDE) / rate
    of_data = real * judging + crowd * embedding + (decoys.DECOYS * decoy if pictures else 0)
    title = "Judging, with controls"
    yield Part(title, of_data, shared_as="judging", needs_target=False)
    # The judge sees each picture under four views, and as many unoptimised samples.
    yield Part(title, 4 * (2 * pictures + lookalikes) * judging + (pictures + lookalikes) * embedding)

    answer = scale.served or scale.target
    rating = {"white-box": scale.target, "scores": answer, "labels": (1 + VOTING_VIEWS) * answer}[workload.access]
    finding_lookalikes = workload.calibration_images * rating / rate
    yield Part(title, finding_lookalikes, shared_as="look-alikes")
    yield Part("The positive control", on_target + finding_lookalikes, is_certain=False)
