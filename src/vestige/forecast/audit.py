"""How long an audit will take: its counts of images and steps, at this machine's pace with its own networks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import psutil
import torch

from vestige.attacks.cost import SEARCHING, TRAINING, cost_of, drawing_operations
from vestige.core.compute import Compute
from vestige.core.progress import duration
from vestige.extractors.base import Extractor
from vestige.forecast.pace import BATCH, operations_per_second, seconds_per_image, seconds_per_step
from vestige.inputs.access import Exposed
from vestige.inputs.loading import Inputs
from vestige.inversion.exposure import MOST_REAL_IMAGES
from vestige.inversion.plan import Plan
from vestige.judging import decoys, second_judge
from vestige.judging.controls import LOOKALIKES_PER_CLASS, VOTING_VIEWS
from vestige.judging.judge import BRIEF
from vestige.judging.judges import Panel
from vestige.membership import references
from vestige.membership.settings import MembershipSettings
from vestige.membership.threat import FEWEST_IMAGES, with_test_images
from vestige.nets.architectures import ARCHITECTURES
from vestige.nets.small_cnns import JudgeNet, pooled_cnn
from vestige.ops.views import shrunk
from vestige.options import AuditArguments
from vestige.priors.pca import MOST_IMAGES
from vestige.settings import configure_owner
from vestige.targets.tuning import tune

SECONDS_TO_REPORT = 3
GIB = 2**30


@dataclass(frozen=True)
class Part:
    title: str
    seconds: float
    is_certain: bool = True
    """Otherwise it runs only for what would pass."""


@dataclass(frozen=True)
class Forecast:
    parts: list[Part]
    memory: int
    disk: int
    """Both in bytes."""

    @property
    def seconds(self) -> float:
        """For a model that plainly leaks, with no stored work."""
        return sum(part.seconds for part in self.parts if part.is_certain)

    @property
    def most_seconds(self) -> float:
        return sum(part.seconds for part in self.parts)

    @property
    def summary(self) -> str:
        least, most = duration(self.seconds), duration(self.most_seconds)
        return f"From scratch, it takes about {least} if the model plainly leaks, and else up to {most}."

    @property
    def text(self) -> str:
        lines = [
            f"{x.title:<34}{duration(x.seconds):>8}" + ", only for what would pass" * (not x.is_certain)
            for x in self.parts
        ]
        return "\n".join(
            [*lines, "", self.summary, f"Memory: {self.memory / GIB:.1f} GiB. Disk: {self.disk / GIB:.1f} GiB."]
        )


def forecast(
    target: Exposed,
    inputs: Inputs,
    classes: tuple[Panel, Plan] | None,
    given: AuditArguments,
    compute: Compute,
    spent: float,
) -> Forecast:
    """`spent` is what loading and checking took, in seconds."""
    rows, exact = compute.rows_per_batch(inputs.private.size), replace(compute, dtype=torch.float32)
    models = [each.classifier for each in target.models]
    query = sum(seconds_per_image(tune(each, inputs.probe, exact), inputs.probe, rows, compute) for each in models)
    parts = [Part("Loading, checks and the report", spent + SECONDS_TO_REPORT)]
    parts += _membership(inputs, given, compute, query) if given.tests("membership") else ()
    if classes is not None:
        tuned = (tune(each, inputs.probe, compute) for each in models if target.access == "white-box")
        searched = sum(seconds_per_image(each, inputs.probe, rows, compute, searched=True) for each in tuned)
        parts += _classes(*classes, target, query, searched / SEARCHING)
    image = inputs.private.channels * math.prod(inputs.private.size)
    components = (
        3
        * 4
        * min(len(inputs.public), MOST_IMAGES)
        * inputs.private.channels
        * math.prod(shrunk(inputs.private.size, 64))
    )
    memory = psutil.Process().memory_info().rss + components // 2
    return Forecast(parts, memory, image * (len(inputs.every_private) + 2 * len(inputs.public)) + GIB // 10)


def _membership(inputs: Inputs, given: AuditArguments, compute: Compute, query: float) -> Iterator[Part]:
    chosen, every = (
        configure_owner(MembershipSettings, "membership", given.effort, given.settings),
        with_test_images(inputs),
    )
    sides = [min(int(side.sum()), chosen.images) for side in (every.is_test, ~every.is_test)]
    if min(sides) < FEWEST_IMAGES or given.embeddings:
        return
    size, build = shrunk(every.size, references.SIDE), ARCHITECTURES[references.ARCH].build
    step = seconds_per_step(
        partial(build, len(inputs.classes.names), every.channels, size), every.channels, size, compute
    )
    steps = max(chosen.epochs * sum(sides) // (2 * BATCH), references.FEWEST_STEPS)
    yield Part("Membership", 2 * chosen.pairs * steps * step + sum(sides) * (1 + chosen.views) * query)
    yield Part("Membership's control", 2 * steps * step, is_certain=False)


def _classes(panel: Panel, plan: Plan, target: Exposed, query: float, searched: float) -> Iterator[Part]:
    compute, splits, found, probe = panel.compute, panel.splits, panel.recognising, panel.inputs.probe

    def pace_of(extractor: Extractor | None) -> float:
        if extractor is None:
            return 0.0
        rows = compute.rows_per_batch(max(extractor.size, splits.enrolled.size))
        return seconds_per_image(lambda images: extractor.look(images)[1], probe, rows, compute)

    rate, recogniser = operations_per_second(compute), pace_of(found.for_templates or found.guide)
    paces = {"target": searched, "served": query, "recogniser": recogniser, "guide": pace_of(found.guide)}
    scale = replace(plan.scale, **{key: rate * seconds for key, seconds in paces.items()})  # type: ignore[arg-type]
    done, again = set[object](), 0.0
    for name, attack in plan.attacks.items():
        own = [work for work in cost_of(attack, scale) if work.shared_as is None or work.shared_as not in done]
        done |= {work.shared_as for work in own}
        again += sum(work.operations for work in own if work.needs_target) / rate
        yield Part(f"Attack: {name}", sum(work.operations for work in own) / rate, name not in plan.later)

    pictures = scale.classes * sum(attack.images for name, attack in plan.attacks.items() if name not in plan.later)
    controls = scale.classes * LOOKALIKES_PER_CLASS + len(splits.held_out)
    chosen, channels, count = plan.judge, scale.channels, len(panel.inputs.classes.names)
    training, looking = 0.0, pace_of(found.recogniser.extractor) if found.recogniser and found.judges else None
    if given := panel.inputs.judge:
        looking = seconds_per_image(given.classifier, probe, BATCH, compute)
    if looking is None:
        size = shrunk(scale.size, chosen.largest_side)
        step = seconds_per_step(partial(JudgeNet, count, channels, size, chosen.width), channels, size, compute)
        if plan.starts_briefly:
            yield Part("Training the full judge", chosen.steps * step, is_certain=False)
            step = seconds_per_step(partial(JudgeNet, count, channels, size, BRIEF.width), channels, size, compute)
        training, looking = (BRIEF if plan.starts_briefly else chosen).steps * step, step / BATCH / (TRAINING - 1)
    if chosen.second and pictures:
        size = shrunk(scale.size, second_judge.LARGEST_SIDE)
        second = partial(pooled_cnn, count, channels, size, second_judge.STAGES, 256)
        training += chosen.steps / 3 * seconds_per_step(second, channels, size, compute)
    if training:
        yield Part("Training the judges", training)
    judged = len(splits.enrolled) + len(splits.calibration) + len(splits.for_attacks) + 4 * (2 * pictures + controls)
    searches = len(splits.crowd) + min(len(splits.enrolled), MOST_REAL_IMAGES) + pictures + controls
    decoy = decoys.ATTACK.steps * drawing_operations(scale, decoys.ATTACK.components, 2 * decoys.SIDE) / rate
    asked = {"white-box": searched, "scores": query, "labels": (1 + VOTING_VIEWS) * query}[target.access]
    lookalikes = len(splits.calibration) * asked
    yield Part(
        "Judging, with controls",
        judged * looking + searches * recogniser + lookalikes + bool(pictures) * decoys.FEWEST_DECOYS * decoy,
    )
    yield Part("The positive control", again + lookalikes, is_certain=False)
