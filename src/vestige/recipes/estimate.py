"""About how long a bench takes: its arithmetic, over the rate that this machine reaches on a small network."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from vestige.attacks.cost import GAN_TRAINING, TRAINING, Scale
from vestige.commands.prior import prior_settings
from vestige.commands.train import steps_for
from vestige.core.compute import Compute
from vestige.defences.base import BATCH
from vestige.forecast.pace import operations_per_second
from vestige.inversion.plan import plan
from vestige.judging.splits import MOST_PUBLIC_IMAGES
from vestige.nets.architectures import ARCHITECTURES
from vestige.nets.operations import classifier_operations, operations_of
from vestige.nets.small_cnns import JudgeNet
from vestige.ops.views import shrunk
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
"""What a piece of work depends on, so that it counts once, and its operations."""


def seconds_for(units: Sequence[Unit], compute: Compute) -> float:
    pieces = dict(piece for unit in units for piece in _pieces(unit))
    return sum(pieces.values()) / operations_per_second(compute) + SECONDS_PER_AUDIT * sum(
        isinstance(unit, Cell) for unit in units
    )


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


@cache
def _judge_operations(channels: int, size: tuple[int, int], width: int) -> float:
    return operations_of(lambda: JudgeNet(10, channels, size, width), channels, *size)


def _pieces(unit: Unit) -> Iterator[Piece]:
    if isinstance(unit, Training):
        forward = classifier_operations(unit.options.arch, unit.data.channels, unit.options.size or unit.data.size)
        yield unit.path, steps_for(unit.options.epochs, len(unit.data), BATCH) * BATCH * TRAINING * forward
    elif isinstance(unit, PriorTraining):
        gan = prior_settings(unit.options)
        yield unit.path, gan.steps * gan.batch * GAN_TRAINING * _drawing(unit)
    else:
        yield from _audit(unit)


def _audit(cell: Cell) -> Iterator[Piece]:
    data, options, size, prior = cell.private, cell.options, _size(cell.targets[0], cell.private), None
    if isinstance(cell.prior, PriorTraining):
        prior = _drawing(cell.prior)
    elif cell.prior is not None:
        prior = _given_prior(cell.prior)
    scale = Scale(
        size=size,
        channels=data.channels,
        outputs=len(data.class_names),
        classes=len(options.classes or data.class_names),
        public_images=min(len(cell.public), MOST_PUBLIC_IMAGES[options.effort]),
        target=sum(_forward(network, data) for network in cell.targets),
        given_prior=prior,
    )
    planned, targets = plan(options, scale, likely_access(options), len(cell.targets)), [x.key for x in cell.targets]
    chosen, scope, images = planned.judge, (cell.public.key, options.seed), len(data) + 1.5 * scale.public_images
    if cell.judge is None:
        small = shrunk(size, chosen.largest_side)
        judge = _judge_operations(data.channels, small, chosen.width)
        yield (scope, data.key, chosen), chosen.steps * BATCH * TRAINING * judge
    else:
        judge = _forward(cell.judge, data)
    second = classifier_operations("cnn3", data.channels, shrunk(size, 32))
    yield (scope, data.key, "second judge"), chosen.second * chosen.steps * BATCH * second
    yield (scope, data.key, cell.judge and cell.judge.key), images * judge
    yield (scope, data.key, *targets), images * scale.target
    for number, work in enumerate(planned.cost()):
        yield (scope, work.shared_as or (cell.path, number), *targets * work.needs_target), work.operations
