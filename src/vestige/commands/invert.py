"""`vestige.invert`: a model in and pictures out, with no private data, judge or report."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Unpack, cast

import numpy as np
import torch

from vestige.attacks.base import Attack, ClassAttack, InputAttack, need_of
from vestige.attacks.cost import Scale
from vestige.attacks.suites import ATTACKS, choose_attacks
from vestige.attacks.transfer import OnShadows
from vestige.core import files
from vestige.core.compute import Compute, backing_off, repeatable
from vestige.core.ledger import Ledger
from vestige.core.progress import console
from vestige.core.rng import Seed
from vestige.core.signatures import takes
from vestige.core.store import Store
from vestige.data.cache import decode_all
from vestige.data.images import ImageSet, as_png, to_pixels
from vestige.data.opening import open_source
from vestige.data.survey import sample_shapes, survey
from vestige.errors import InputError
from vestige.extensions import plugged_in, with_names
from vestige.extractors.loading import load_extractor
from vestige.inputs.access import access_to
from vestige.inputs.loading import PROBE_IMAGES, chosen_classes, paired_with_weights, require_public_images
from vestige.inversion.outsider import adversary_of, keyed_by_code, tuned_for
from vestige.inversion.pictures import Inversion
from vestige.inversion.plan import within_budget
from vestige.inversion.search import run_attack
from vestige.inversion.single_inputs import decode_classes
from vestige.judging.recogniser_choice import DEFAULT
from vestige.judging.splits import MOST_PUBLIC_IMAGES
from vestige.keywords import InvertKeywords, Model
from vestige.options import InvertArguments
from vestige.priors.files import load_prior
from vestige.runs.folder import claim_folder
from vestige.runs.layout import PICTURES
from vestige.runs.publishing import folder_names
from vestige.runs.temporary import TemporaryFolder
from vestige.settings import Access, configure, require_owners
from vestige.targets.classifier import Classifier, build_classifier
from vestige.targets.loading import load_model
from vestige.targets.model import Metadata
from vestige.targets.target import ACCESS_LEVELS

SAMPLES_OF_A_PRIOR = 100


@takes(InvertArguments)
def invert(model: Model, **keywords: Unpack[InvertKeywords]) -> Inversion:
    """Runs one attack on a model, and returns its pictures of the classes.

    Nothing judges the pictures, so they prove neither a leak nor its absence. `audit` does that.

    Returns:
        An `Inversion`, with the `images`, their `labels` and the `queries` that they took.

    Raises:
        InputError: For bad input, before the long work.

    Example:
        >>> found = vestige.invert("model", public="public", attack="kedmi", classes=[0, 1])
        >>> print(found.images.shape, found.queries)
    """
    options = configure(InvertArguments, with_names({"model": model, **keywords}), "--")
    compute = Compute.choose(options.device, options.precision)
    with ExitStack() as stack:
        stack.enter_context(plugged_in(options.plugins))
        if need_of(ATTACKS[options.attack]) == "recogniser":
            raise InputError(f"{options.attack} draws no picture. Choose another --attack, or run `vestige audit`.")
        folder = options.out or stack.enter_context(TemporaryFolder()) / "pictures"
        work = stack.enter_context(claim_folder(folder, "pictures"))
        with repeatable(options.threads), Seed(0).as_global(compute.device):
            found = backing_off(compute, partial(_invert, options, work))
        if options.out is not None:
            _save(found, options.out)
    return found


def _invert(options: InvertArguments, work: Path, compute: Compute) -> Inversion:
    seed = Seed(options.seed)
    store = Store(work, Ledger()).within(options.seed, compute.describe())
    models, public, probe = _load(options, store, compute)
    outputs = range(models[0].outputs)
    names = models[0].metadata.labels or tuple(map(str, outputs))
    classes = chosen_classes(names, outputs, options.classes, models[0].name)
    access = min((access_to(each, options.access, probe) for each in models), key=ACCESS_LEVELS.index)
    attack = _plan(options, access, models, public, classes)

    tuned = tuned_for(attack.access, models, probe, seed, compute)
    adversary = keyed_by_code(adversary_of(tuned, attack.access, public, store, seed, compute), attack)
    if need_of(attack) == "guide":
        adversary = replace(adversary, recogniser=load_extractor(DEFAULT, probe).as_fast_as(compute).cropped(1.0))
    decode = None
    if isinstance(attack, ClassAttack):
        outcome = run_attack(options.attack, attack, adversary, classes, classes, options.max_queries)
        pictures = outcome.reconstructions
    else:
        pictures, decode = decode_classes(
            options.attack, cast(InputAttack, attack), adversary, classes, options.max_queries
        )
    return Inversion(
        attack=options.attack,
        labels=torch.from_numpy(pictures.labels),
        names={output: names[output] for output in classes},
        queries=store.ledger.queries,
        folder=options.out,
        _pixels=pictures.pixels(np.arange(len(pictures))),
        _decode=decode,
    )


def _load(options: InvertArguments, store: Store, compute: Compute) -> tuple[list[Classifier], ImageSet, torch.Tensor]:
    """Returns the models, the public images at their size, and a few of those on the device."""
    flags = Metadata(
        options.size, options.channels, options.mean, options.std, is_bgr=options.bgr or None, resize=options.resize
    )
    pairs = paired_with_weights(options.model, options.weights)
    models = [load_model(model, weights, flags, options.trust) for model, weights in pairs]
    if any(each.metadata.mean is None and each.metadata.std is None for each in models):
        console.print("The model is given images from 0 to 1. If it was trained on others, give its mean and std.")
    source = _samples_of_prior(options, compute) if options.public is None else options.public
    surveyed = require_public_images(survey(open_source(source, "public", labelled=False)))
    shapes = cache(lambda: sample_shapes(surveyed))
    geometries = [each.metadata.geometry(shapes) for each in models]
    largest = max(geometries, key=lambda each: (each.channels, each.size[0] * each.size[1]))
    public = decode_all(surveyed, largest, store, "Reading the public images").in_canonical_order()
    public = public.sample(MOST_PUBLIC_IMAGES[options.effort], Seed(options.seed).child("adversary"))
    probe = public.sample(PROBE_IMAGES, Seed(0)).read(np.arange(PROBE_IMAGES), compute.device)
    built = [build_classifier(model, geometry, probe, 2) for model, geometry in zip(models, geometries, strict=True)]
    if len({each.outputs for each in built}) > 1:
        raise InputError("Models that are attacked together need the same classes, and these differ in their number.")
    return built, public, probe


@torch.no_grad()
def _samples_of_prior(options: InvertArguments, compute: Compute) -> np.ndarray:
    """They stand in for the public images, on which the model is tried."""
    if options.prior is None:
        raise InputError("Give --public, with images that an outsider has, or give a generator as --prior.")
    prior = load_prior(Path(options.prior.path), compute)
    latents = prior.sample(SAMPLES_OF_A_PRIOR, Seed(0).generator(compute.device))
    return torch.cat([to_pixels(prior.render(row)) for row in latents.split(1)]).permute(0, 2, 3, 1).numpy()


def _plan(
    options: InvertArguments, access: Access, models: Sequence[Classifier], public: ImageSet, classes: Sequence[int]
) -> Attack:
    name = options.attack
    attack = choose_attacks([name], access, options.effort, options.settings, False, len(models), options.prior)[name]
    on_shadows = isinstance(attack, OnShadows)
    if on_shadows and options.public is None:
        raise InputError(f"Without gradients, {name} first trains copies of the model. Give --public for that.")
    require_owners(options.settings, [name, "shadow"] if on_shadows else [name], "this attack")
    scale = Scale(
        size=public.size,
        channels=public.channels,
        outputs=models[0].outputs,
        classes=len(classes),
        public_images=len(public),
    )
    attack = within_budget(name, attack, options.max_queries, scale)
    getattr(attack, "check", lambda _: None)(scale)
    return attack


def _save(found: Inversion, out: Path) -> None:
    """Each attack has its own pictures and its own grid, so several may share a folder."""
    pixels = to_pixels(found.images).unflatten(0, (len(found.names), -1))
    for name, own in zip(folder_names(list(found.names.values())), pixels, strict=True):
        folder = out / PICTURES / found.attack / name
        folder.mkdir(parents=True, exist_ok=True)
        # An earlier run's pictures are numbered without a gap. Any other file is the user's.
        surplus = len(own)
        while (folder / f"{surplus}.png").exists():
            (folder / f"{surplus}.png").unlink()
            surplus += 1
        for number, picture in enumerate(own):
            files.write(folder / f"{number}.png", as_png(picture), "shareable")
    files.write(out / f"{found.attack}.png", found._repr_png_(), "shareable")
