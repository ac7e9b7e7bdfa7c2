"""About how long a bench takes: its arithmetic, over the rate that this machine reaches on a small network."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from vestige.attacks.transfer import OnShadows
from vestige.attacks.yang import Yang
from vestige.bench.grid import attacks_of
from vestige.bench.selection import Selection
from vestige.bench.units import Cell, Network, PriorTraining, Training, Unit
from vestige.compute import Compute
from vestige.defences.base import BATCH
from vestige.judging.judge import JudgeSettings
from vestige.nets.architectures import ARCHITECTURES
from vestige.nets.conditional_gan import ConditionalGenerator
from vestige.nets.dcgan import LATENT, Generator
from vestige.nets.small_cnns import JudgeNet
from vestige.nets.stylegan2 import Shape, StyleGan2
from vestige.ops.views import covering_side, shrunk
from vestige.prior import prior_settings
from vestige.priors.files import read_generator
from vestige.runs.planning import MOST_PUBLIC_IMAGES
from vestige.settings import configure_owner
from vestige.train import TrainOptions
from vestige.training.conditional_gan import ConditionalGanSettings
from vestige.training.stylegan2 import StyleGanSettings

# What a step costs, in forward passes. A GAN's are the generator's, and its discriminator is about as large.
SEARCHING, TRAINING, GAN_TRAINING = 2, 3, 12
LEAST_OPERATIONS = 1e7
"""An image's handling costs about this much, however small the network."""
SECONDS_PER_AUDIT = 15
UNKNOWN_MODEL = "resnet18"

Size = tuple[int, int]
Piece = tuple[object, float]
"""What a piece of work depends on, so that it counts once, and its operations."""


def seconds_for(units: Sequence[Unit], compute: Compute) -> float:
    pieces = dict(piece for unit in units for piece in _pieces(unit))
    return sum(pieces.values()) / _rate(compute) + SECONDS_PER_AUDIT * sum(isinstance(unit, Cell) for unit in units)


def _rate(compute: Compute) -> float:
    with torch.random.fork_rng([]):
        network = ARCHITECTURES["resnet-small"].build(10, 3, (32, 32)).to(compute.device, memory_format=compute.layout)  # type: ignore[call-overload]
    images, times = torch.zeros(compute.rows_per_batch((64, 64)), 3, 32, 32, device=compute.device), []
    for _ in range(5):
        start = time.perf_counter()
        with compute.autocast():
            network(images.contiguous(memory_format=compute.layout)).sum().backward()
        float(next(network.parameters()).grad.sum())
        times.append(time.perf_counter() - start)
    return TRAINING * len(images) * _classifier("resnet-small", 3, (32, 32)) / min(times)


def _operations(build: Callable[[], nn.Module], *shape: int, labelled: bool = False) -> float:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build().eval()(torch.zeros(1, *shape), *[torch.zeros(1, dtype=torch.long)] * labelled)
    return counter.get_total_flops() + LEAST_OPERATIONS


@cache
def _classifier(arch: str, channels: int, size: Size) -> float:
    return _operations(lambda: ARCHITECTURES[arch].build(10, channels, size), channels, *size)


@cache
def _generator(gan: Any, data: Selection, size: Size) -> float:
    side = covering_side(size, gan.largest_side)
    if isinstance(gan, StyleGanSettings):
        return _operations(lambda: StyleGan2(gan.shape_for(replace(data, size=size))), gan.latent)  # type: ignore[arg-type]
    if isinstance(gan, ConditionalGanSettings):
        return _operations(lambda: ConditionalGenerator(side, data.channels, gan.width, 2), 128, labelled=True)
    return _operations(lambda: Generator(side, data.channels, gan.width, getattr(gan, "kernel", 4)), LATENT)


def _size(network: Network, data: Selection) -> Size:
    return (
        network.source.options.get("size") if isinstance(network.source, Training) else network.given.size
    ) or data.size


def _forward(network: Network, data: Selection) -> float:
    source = network.source
    arch = source.options["arch"] if isinstance(source, Training) else source.partition(":")[2]
    return _classifier(arch if arch in ARCHITECTURES else UNKNOWN_MODEL, data.channels, _size(network, data))


def _pieces(unit: Unit) -> Iterator[Piece]:
    if isinstance(unit, Training):
        options, data = TrainOptions(**unit.options), unit.data
        forward = _classifier(options.arch, data.channels, options.size or data.size)
        yield unit.path, options.steps_for(len(data), BATCH) * BATCH * TRAINING * forward
    elif isinstance(unit, PriorTraining):
        gan, forward = _trained_prior(unit)
        yield unit.path, gan.steps * gan.batch * GAN_TRAINING * forward
    else:
        yield from _audit(unit)


def _trained_prior(unit: PriorTraining) -> tuple[Any, float]:
    gan = prior_settings(unit.options["arch"], unit.changes, unit.options["size"])
    return gan, _generator(gan, unit.data, unit.options["size"] or unit.data.size)


def _audit(cell: Cell) -> Iterator[Piece]:
    data, effort, size = cell.private, cell.options["effort"], _size(cell.targets[0], cell.private)
    public, scope = min(len(cell.public), MOST_PUBLIC_IMAGES[effort]), (data.key, cell.public.key, cell.options["seed"])
    target = sum(_forward(network, data) for network in cell.targets)
    chosen = configure_owner(JudgeSettings, "judge", effort, cell.changes)
    if cell.judge is None:
        small = shrunk(size, chosen.largest_side)
        judge = _operations(lambda: JudgeNet(10, data.channels, small, chosen.width), data.channels, *small)
        yield (scope, chosen), chosen.steps * BATCH * TRAINING * judge
    else:
        judge = _forward(cell.judge, data)
    yield (
        (scope, "second judge"),
        chosen.second * chosen.steps * BATCH * _classifier("cnn3", data.channels, shrunk(size, 32)),
    )
    yield (scope, cell.judge and cell.judge.key), (len(data) + 1.5 * public) * judge
    yield (scope, *(each.key for each in cell.targets)), (len(data) + 1.5 * public) * target
    for attack in attacks_of(cell.options, cell.changes, len(cell.targets)).values():
        yield from _attack(attack, cell, size, target)


def _attack(attack: Any, cell: Cell, size: Size, target: float) -> Iterator[Piece]:
    data, public = cell.private, (cell.public.key, cell.options["seed"])
    scope = public, *(each.key for each in cell.targets)
    rows = len(cell.options.get("classes", data.class_names)) * getattr(attack, "rows_per_class", 0)
    shadows, helpers = getattr(attack, "shadow", None) or getattr(attack, "students", None), 0.0
    if shadows and getattr(shadows, "share", 1):
        helpers = sum(_classifier(arch, data.channels, shrunk(size, shadows.largest_side)) for arch in shadows.arch)
        yield (scope, shadows), shadows.steps * BATCH * TRAINING * helpers
    if isinstance(attack, OnShadows):
        attack, target = attack.attack, 0
    if isinstance(attack, Yang):
        simba = getattr(attack, "augment", False) and getattr(attack, "simba", None)
        yield (scope, simba), min(simba.images, len(cell.public)) * simba.rounds * target if simba else 0
        yield (scope, attack), attack.steps * BATCH * (TRAINING * _generator(attack, data, size) + SEARCHING * helpers)
        return
    kind = getattr(attack, "prior", "dcgan")
    gan = getattr(attack, {"dcgan": "gan", "pca": "none"}.get(kind, kind), None)
    prior = 0.0 if gan is None else _generator(gan, data, size)
    if isinstance(cell.prior, PriorTraining):
        prior = _trained_prior(cell.prior)[1]
    elif cell.prior is not None:
        if isinstance(shape := getattr(read_generator(cell.prior), "shape", None), Shape):
            prior = _operations(lambda: StyleGan2(shape), shape.w_dim)
    elif gan is not None:
        asks = isinstance(gan, ConditionalGanSettings)
        is_specific = asks or (getattr(attack, "sd", False) and getattr(attack, "base", "kedmi") == "kedmi")
        each = GAN_TRAINING * prior + asks * SEARCHING * target
        yield (scope if is_specific else public, gan, getattr(attack, "em", None)), gan.steps * gan.batch * each
    passes = SEARCHING if attack.access == "white-box" else getattr(attack, "probes", 1)
    yield (cell.path, type(attack)), rows * attack.steps * passes * (target + helpers + prior)
