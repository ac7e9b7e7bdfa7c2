"""`vestige train`: a classifier on the user's data, saved as a model folder."""

import dataclasses
import shutil
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import torch
from torch import nn

from vestige.core.compute import Compute, backing_off, repeatable
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.signatures import takes
from vestige.core.store import Store
from vestige.core.user_code import source_hash
from vestige.data.cache import decode_all
from vestige.data.classes import Classes, classes_of
from vestige.data.geometry import Framing
from vestige.data.images import ImageSet, digest_of
from vestige.data.opening import open_source
from vestige.data.splits import TrainingSplit, withheld_in_training
from vestige.data.survey import Survey, sample_shapes, survey
from vestige.defences.base import BATCH, Defence, Job
from vestige.defences.catalogue import DEFENCES
from vestige.errors import InputError, some_of
from vestige.extensions import plugged_in, with_names
from vestige.keywords import Data, TrainKeywords
from vestige.nets.architectures import ARCHITECTURES
from vestige.ops.freezing import frozen_copy
from vestige.options import TrainArguments, TrainOptions
from vestige.runs.folder import WORK, claim_unfinished, make_ours, require_free
from vestige.runs.receipts import Receipt
from vestige.settings import Changes, configure, configure_owner, require_owners
from vestige.targets.fingerprint import weights_digest
from vestige.targets.loading import load_trained
from vestige.targets.model_folder import (
    DESCRIPTION,
    WEIGHTS,
    Description,
    read_description,
    save_model_folder,
)
from vestige.training.classifier import fit_by
from vestige.training.snapshot import left_unchanged
from vestige.training.start import Start, fitted_to, has_learnt, start_of

DEFAULT_EPOCHS = 30
DEFAULT_STEPS = range(1000, 3001)


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    train_accuracy: float
    test_accuracy: float | None
    measured: dict[str, Any]
    """What its defence recorded, such as the ε that was spent."""
    network: nn.Module = field(repr=False)
    """In evaluation mode. It takes images that are normalised as `model.json` says."""


@takes(TrainArguments)
def train(data: Data, **keywords: Unpack[TrainKeywords]) -> TrainResult:
    """Trains a classifier, and saves it as a model folder that `audit` takes.

    Returns:
        A `TrainResult`, with the folder, the accuracies and the network.

    Raises:
        InputError: For bad input, or if `out` holds a model that was made from something else.

    Example:
        >>> model = vestige.train("private", arch="cnn", out="model")
        >>> print(model.test_accuracy)
    """
    arguments = configure(TrainArguments, with_names({"data": data, **keywords}), "--")
    with plugged_in(arguments.plugins):
        saved = train_model(arguments.data, arguments.out, arguments)
        with Seed(0).as_global():
            network = cast(nn.Module, load_trained(arguments.out, arguments.arch).network).eval()
    measured = (saved.defence or {}).get("measured", {})
    return TrainResult(arguments.out, saved.train_accuracy, saved.test_accuracy, measured, network)


def steps_for(epochs: float | None, images: int, batch: int) -> int:
    if epochs is not None:
        return max(1, round(epochs * images / min(batch, max(images, BATCH))))
    return min(max(DEFAULT_EPOCHS * images // BATCH, DEFAULT_STEPS[0]), DEFAULT_STEPS[-1]) * BATCH // batch or 1


def train_model(data: Any, out: Path, options: TrainOptions) -> Description:
    return backing_off(Compute.choose(options.device, options.precision), partial(_train, data, out, options))


def _train(data: Any, out: Path, options: TrainOptions, compute: Compute) -> Description:
    defence, seed = defence_of(options.defence, options.settings), Seed(options.seed).child("train")
    _require_apart(out, options)
    require_free(out, "model")
    with claim_unfinished(out, "model") as work, repeatable(options.threads):
        surveyed = survey(open_source(data, "the data", labelled=True))
        classes, store = classes_of(surveyed), Store(work, Ledger())
        classes.require_one_each(surveyed.source.name, "`vestige train`")
        _require_training_images(classes, surveyed)
        with seed.child("weights").as_global():
            start = start_of(options, classes, cache(lambda: sample_shapes(surveyed)), out)
            images = decode_all(surveyed, start.geometry, store, "Reading the images")
            images = images.with_labels(classes.labels).in_canonical_order()
            start = fitted_to(start, classes, images)
            network = start.network
            defence.build_into(network)
        split, split_seed = _split(images, start, options.seed)
        withheld = withheld_in_training(images, split, split_seed, spare_classes=not defence.bounds_each_image)
        labelled = images.with_labels(np.array(start.order)[images.labels])
        job = _job(start, labelled, withheld, surveyed, defence, options, store, compute)
        if defence.starts_afresh:
            job = dataclasses.replace(job, knows_the_classes=has_learnt(start, classes, images.subset(~withheld)))
        origin = (start.is_own or start.is_pretrained) and (weights_digest(network), repr(network), job.mean, job.std)
        with seed.child("prepare").as_global():
            defence.prepare(job)

        recipe = {"steps": job.steps, "rate": options.rate, "augment": options.augment, "seed": options.seed}
        fed = origin, job.mean, job.std, job.is_bgr, images.fingerprint
        made_from = start.arch, recipe, options.defence, defence, source_hash(defence), fed
        receipt = Receipt(out, (out / DESCRIPTION, out / WEIGHTS), (made_from, classes.names, compute.describe()))
        if receipt.is_made_already(options.overwrite):
            return read_description(out)
        artefact = store.artefact("model", made_from, compute.describe())
        title = f"Training with {options.defence}" if options.defence else "Training the model"
        stepper = partial(defence.stepper, job)
        fit_by(title, network, stepper, job.steps, options.rate, artefact, seed, job.compute)
        defence.finish(job)
        if not all(value.isfinite().all() for value in network.state_dict().values()):
            raise InputError("Training ended in NaN. Lower --rate, or the strength of the defence.")
        counts = {"split": split, "split_seed": split_seed, "images": len(job.training), "test_images": len(job.test)}
        counts["copies"] = int((~withheld).sum()) - len(job.training)
        with left_unchanged(network):  # A layer may also record what it sees in evaluation mode.
            train_accuracy = job.accuracy(job.training) or 0.0
            test_accuracy = job.accuracy(job.test)
        description = Description(
            arch=start.arch,
            alteration=options.defence if defence.has_own_layers() else defence.alteration,
            size=start.geometry.size,
            channels=start.geometry.channels,
            framing=None if start.geometry.framing == Framing() else start.geometry.framing,
            is_bgr=job.is_bgr,
            mean=job.mean,
            std=job.std,
            labels=tuple(classes.names[label] for label in np.argsort(start.order)),
            train_accuracy=train_accuracy,
            test_accuracy=test_accuracy,
            defence=_describe(options.defence, defence, job),
            training={**recipe, "pretrained": options.pretrained, **counts},
        )
        make_ours(out, "model")
        shutil.rmtree(out / WORK, ignore_errors=True)  # Release 0.1.0 left private images there when it failed.
        description = save_model_folder(out, description, network)
        receipt.keep()
    return description


def _require_apart(out: Path, options: TrainOptions) -> None:
    named = [each for each in (options.arch, options.weights) if isinstance(each, str | Path)]
    given = (Path(each).expanduser().resolve() for each in named if each not in ARCHITECTURES)
    if any(path.exists() and path.is_relative_to(out.resolve()) for path in given):
        raise InputError(f"--out {out} holds the model to start from. Choose another folder.")


def _split(images: ImageSet, start: Start, seed: int) -> tuple[TrainingSplit, int]:
    """A model that goes on learning keeps the test images that it had."""
    if images.is_test.any():
        return "given", seed
    earlier = start.metadata.split
    return (earlier.split, earlier.seed) if earlier and earlier.marked_in(images).is_test.any() else ("by-image", seed)


def _job(
    start: Start,
    images: ImageSet,
    withheld: np.ndarray,
    surveyed: Survey,
    defence: Defence,
    options: TrainOptions,
    store: Store,
    compute: Compute,
) -> Job:
    """Sets out the training. With smaller batches, for a GPU that ran out of memory, it takes more steps."""
    training = images.subset(~withheld)
    if defence.bounds_each_image:
        training = training.subset(np.sort(np.unique(training.digests, return_index=True)[1]))
    if not len(training):
        raise InputError("Every image was withheld for testing, by chance. Give more images, or a test/ folder.")
    batch = max(BATCH >> compute.halvings, 2)
    steps = steps_for(options.epochs, len(training), getattr(defence, "batch", BATCH))
    return Job(
        network=start.network,
        compute=compute if _takes_channels_last(start, images) else dataclasses.replace(compute, plain=True),
        mean=start.metadata.mean or (0.0,),
        std=start.metadata.std or (1.0,),
        is_bgr=bool(start.metadata.is_bgr),
        reader=start.reader,
        is_pretrained=start.is_pretrained,
        training=training,
        test=images.subset(withheld & ~np.isin(images.digests, training.digests)),
        steps=steps if hasattr(defence, "batch") else steps * BATCH // batch,
        batch=batch,
        augments=options.augment,
        people=_people(training, surveyed),
        seed=Seed(options.seed).child("defence"),
        store=store,
    )


def _people(images: ImageSet, surveyed: Survey) -> np.ndarray:
    groups = [surveyed.groups[row] for row in images.rows]
    pairs = zip(groups, images.digests, strict=True)
    return np.array([digest_of(ascii(group).encode()) if group else digest for group, digest in pairs])


def _takes_channels_last(start: Start, images: ImageSet) -> bool:
    """A `view` of a feature map does not."""
    if not start.is_own:
        return True
    inputs = images.read(np.arange(2)).clone(memory_format=torch.channels_last).requires_grad_()
    try:
        with Seed(0).as_global():
            network = frozen_copy(start.network, inputs.device).to(memory_format=torch.channels_last)
            start.reader.logits(network, inputs).sum().backward()
    except RuntimeError:
        return False
    return True


def _require_training_images(classes: Classes, surveyed: Survey) -> None:
    trained = set(classes.labels[~surveyed.is_test].tolist())
    if lacking := [name for label, name in enumerate(classes.names) if label not in trained]:
        raise InputError(
            f"{surveyed.source.name} has only test images of the class {some_of(lacking)}. "
            "Add training images of it, or remove it."
        )


def defence_of(name: str | None, changes: Changes) -> Defence:
    kind = Defence if name is None else DEFENCES[name]
    require_owners(changes, [name] if name else [], f"training with {name or 'no --defence'}")
    return configure_owner(kind, name or "", "standard", changes)


def _describe(name: str | None, defence: Defence, job: Job) -> dict[str, Any] | None:
    if name is None:
        return None
    return {"name": name, "settings": dataclasses.asdict(defence), "measured": defence.facts(job)}
