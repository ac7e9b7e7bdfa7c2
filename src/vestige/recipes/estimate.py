"""Adds up the estimates of a bench's units. Its models are not loaded, so their operations are counted."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from vestige.attacks.cost import GAN_TRAINING, TRAINING, Scale
from vestige.commands.prior import prior_settings
from vestige.commands.train import steps_for
from vestige.core.compute import Compute
from vestige.defences.base import BATCH
from vestige.forecast.pace import Pace
from vestige.inversion.cost import Workload, estimate
from vestige.inversion.plan import make_plan
from vestige.judging.splits import MOST_PUBLIC_IMAGES, MOST_STRANGERS
from vestige.nets.architectures import ARCHITECTURES
from vestige.nets.operations import classifier_operations, operations_of
from vestige.priors.files import operations_of_prior
from vestige.priors.stylegan2.network import Shape, StyleGan2
from vestige.recipes.grid import likely_access
from vestige.recipes.selection import Selection
from vestige.recipes.units import Cell, Network, PriorTraining, Training, Unit
from vestige.settings import HashedFile

SECONDS_PER_AUDIT = 15
UNKNOWN_MODEL = "resnet18"
FFHQ = Shape(512, 512, 8, (512, 512, 512, 512, 512, 256, 128, 64, 32), 3)
"""Stands in for a prior that is missing."""

Piece = tuple[object, float]
"""What a piece of work depends on, so that it counts once, and its seconds."""


def seconds_for(units: Sequence[Unit], compute: Compute) -> float:
    pace = Pace(compute)
    pieces = dict(piece for unit in units for piece in _pieces(unit, pace))
    return sum(pieces.values())


def _size(network: Network, data: Selection) -> tuple[int, int]:
    return (network.source.options.size if isinstance(network.source, Training) else network.given.size) or data.size


def _forward(network: Network, data: Selection) -> float:
    arch = network.source.options.arch if isinstance(network.source, Training) else network.source.partition(":")[2]
    return classifier_operations(arch if arch in ARCHITECTURES else UNKNOWN_MODEL, data.channels, _size(network, data))


def _drawing(unit: PriorTraining) -> float:
    return prior_settings(unit.options).operations(unit.options.size or unit.data.size, unit.data.channels)


@cache
def _given_prior(file: HashedFile | Path) -> float:
    return (
        operations_of_prior(file)
        if isinstance(file, HashedFile)
        else operations_of(lambda: StyleGan2(FFHQ), FFHQ.w_dim)
    )


def _pieces(unit: Unit, pace: Pace) -> Iterator[Piece]:
    if isinstance(unit, Training):
        forward = classifier_operations(unit.options.arch, unit.data.channels, unit.options.size or unit.data.size)
        steps = steps_for(unit.options.epochs, len(unit.data), BATCH)
        yield unit.path, steps * BATCH * TRAINING * forward / pace.operations_per_second
    elif isinstance(unit, PriorTraining):
        gan = prior_settings(unit.options)
        yield unit.path, gan.steps * gan.batch * GAN_TRAINING * _drawing(unit) / pace.operations_per_second
    else:
        yield unit.path, SECONDS_PER_AUDIT
        yield from _audit(unit, pace)


def _audit(cell: Cell, pace: Pace) -> Iterator[Piece]:
    data = cell.private
    options = cell.options
    prior = None
    if isinstance(cell.prior, PriorTraining):
        prior = _drawing(cell.prior)
    elif cell.prior is not None:
        prior = _given_prior(cell.prior)
    scale = Scale(
        size=_size(cell.targets[0], data),
        channels=data.channels,
        outputs=len(data.class_names),
        classes=len(options.classes or data.class_names),
        public_images=min(len(cell.public), MOST_PUBLIC_IMAGES[options.effort]),
        target=sum(_forward(network, data) for network in cell.targets),
        given_prior=prior,
    )
    workload = Workload(
        scale=scale,
        access=likely_access(options),
        private_images=len(data),
        calibration_images=scale.public_images // 2,
        strangers=min(scale.public_images // 5, MOST_STRANGERS[options.effort]),
        given_judge=None if cell.judge is None else _forward(cell.judge, data),
    )
    plan = make_plan(options, scale, workload.access, len(cell.targets), in_one_stage=True)
    targets = tuple(target.key for target in cell.targets)
    for number, part in enumerate(estimate(plan, workload, pace)):
        if part.is_certain:
            inputs = data.key, cell.public.key, options.seed, targets if part.needs_target else None
            yield (inputs, part.shared_as or (cell.path, number)), part.seconds
