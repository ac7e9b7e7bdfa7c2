"""Runs an attack that recovers classes, as units of work: one preparation, then a shard of classes at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vestige.attacks.base import Adversary, ClassAttack, Prepared
from vestige.attacks.template import Template
from vestige.cluster.engine import HERE, LOCAL, Engine
from vestige.core.ledger import Cost
from vestige.core.progress import Advance, progress
from vestige.data.images import ImageSet
from vestige.errors import InputError
from vestige.inversion.outcomes import PictureOutcome, TemplateOutcome, delivered
from vestige.ops.search import Search
from vestige.targets.target import OverBudget


def run_attack(
    name: str,
    attack: ClassAttack,
    adversary: Adversary,
    classes: Sequence[int],
    outputs: Sequence[int],
    max_queries: int | None = None,
    engine: Engine = HERE,
) -> PictureOutcome:
    """Makes pictures of `classes`, for which the target has the given `outputs`."""
    adversary = replace(adversary, target=adversary.target.limited_to(max_queries))
    ledger = adversary.store.ledger
    compute = adversary.compute
    per_shard = max(1, replace(compute, halvings=0).rows_per_batch(adversary.public.size) // attack.rows_per_class)
    shards = np.array_split(np.arange(len(classes)), -(-len(classes) // per_shard))
    units = [tuple(outputs[i] for i in shard) for shard in shards]
    key = name, attack, adversary.recogniser and adversary.recogniser.key
    found = {unit: adversary.store.artefact("shard", *key, unit) for unit in units}
    makers = {unit: adversary.store.artefact("worker", *key, unit) for unit in units}

    def labels_of(shard: np.ndarray) -> Tensor:
        return torch.tensor([classes[i] for i in shard]).repeat_interleave(attack.images)

    @torch.no_grad()
    def prior_samples() -> Iterator[tuple[Tensor, Tensor]]:
        rng = adversary.seed.child("prior only").generator(compute.device)
        for labels in labels_of(np.arange(len(classes))).split(adversary.rows_per_batch(prepared.prior)):
            yield (
                delivered(name, prepared.prior.render(prepared.prior.sample(len(labels), rng)), adversary.public),
                labels,
            )

    start = ledger.now()
    with adversary.seed.child("prepare").as_global(compute.device):
        prepared = attack.prepare(adversary)
    preparing = ledger.since(start)

    work_per_class = attack.rows_per_class * attack.steps
    left = [unit for unit in units if not found[unit].is_whole]
    done = len(classes) - sum(map(len, left))
    with progress(f"Inverting with {name}", len(classes) * work_per_class, done * work_per_class) as advance:
        invert = partial(_invert, name, attack, prepared, adversary, advance if engine is HERE else lambda _: None)
        for unit, (pixels, cost), worker in engine.map(invert, left, compute.device.type == "cuda"):
            makers[unit].get(lambda worker=worker: worker)  # type: ignore[misc]
            found[unit].put(pixels, cost)
            advance(0 if engine is HERE else len(unit) * work_per_class)

    start = ledger.now()
    batches = ((found[unit].load(), labels_of(shard)) for unit, shard in zip(units, shards, strict=True))
    images = ImageSet.write(adversary.store.pixels(name), batches)
    inverting = ledger.since(start)
    if max_queries is not None and preparing.queries + inverting.queries > max_queries:
        raise OverBudget(f"{name} made more queries than it planned, and passed --max-queries.")
    unoptimised = ImageSet.write(adversary.store.pixels(f"{name}-prior"), prior_samples())
    workers = [makers[unit].get(lambda: LOCAL) for unit in units]
    return PictureOutcome(
        attack=attack,
        reconstructions=images,
        prior_samples=unoptimised,
        preparing=preparing,
        inverting=inverting,
        workers=workers,
    )


def fit_templates(attack: Template, adversary: Adversary, max_queries: int | None) -> TemplateOutcome:
    ledger = adversary.store.ledger
    start = ledger.now()
    templates = attack.prepare(replace(adversary, target=adversary.target.limited_to(max_queries)))
    return TemplateOutcome(
        attack=attack, templates=templates, preparing=ledger.since(start), inverting=Cost(0, 0), workers=()
    )


def _invert(
    name: str, attack: ClassAttack, prepared: Prepared, adversary: Adversary, advance: Advance, outputs: tuple[int, ...]
) -> tuple[Tensor, Cost]:
    """Searches one shard. Its cost is taken off the ledger, to be counted wherever the images are loaded."""
    device = adversary.compute.device
    seed = adversary.seed.child("search", *outputs)
    rows = adversary.rows_per_batch(prepared.prior)
    ledger = adversary.store.ledger
    start = ledger.now()
    with seed.child("model").as_global(device):
        images = attack.invert(
            prepared, Search(torch.tensor(outputs, device=device), seed.generator(device), rows, advance)
        )
    wanted = len(outputs) * attack.images
    if not isinstance(images, Tensor) or images.ndim != 4 or len(images) != wanted:
        raise InputError(f"{name} must give {wanted} images for {len(outputs)} classes, as one NCHW tensor.")
    pixels = delivered(name, images, adversary.public)
    cost = ledger.since(start)
    ledger.replay(Cost(-cost.queries, -cost.seconds))
    return pixels, cost
