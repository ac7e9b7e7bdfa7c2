"""`vestige prior`: a generator of the user's public images, saved as a file that `--prior` takes."""

import contextlib
import dataclasses
import io
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Unpack

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid

from vestige.core import files
from vestige.core.compute import Compute, backing_off, repeatable
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.signatures import takes
from vestige.core.store import Store
from vestige.data.cache import decode_all
from vestige.data.images import to_pixels
from vestige.data.opening import open_source
from vestige.data.survey import sample_shapes, survey
from vestige.errors import InputError
from vestige.inputs.loading import require_public_images
from vestige.keywords import Data, PriorKeywords
from vestige.ops.views import covering_side, shrunk
from vestige.options import PriorArguments, PriorOptions
from vestige.priors.base import GeneratorKind
from vestige.priors.catalogue import generators
from vestige.priors.files import header_of, load_prior, prior_file_content
from vestige.runs.folder import claim_unfinished, unused_name
from vestige.runs.receipts import Receipt
from vestige.settings import configure, configure_owner, require_owners
from vestige.targets.model import Metadata

STEPS = 10_000
"""Longer than an audit spends on its own prior."""
PREVIEW_SIDE = 8
PREVIEW_TITLE = "Samples of a vestige prior"


@dataclass(frozen=True)
class PriorResult:
    file: Path
    samples: Path
    """A picture of what it draws."""


@takes(PriorArguments)
def train_prior(data: Data, **keywords: Unpack[PriorKeywords]) -> PriorResult:
    """Trains a generator of public images, and saves it as a file that `audit` takes as its `prior`.

    Returns:
        A `PriorResult`, with the file and a picture of its samples.

    Raises:
        InputError: For bad input, or if `out` is a prior that was made from something else.

    Example:
        >>> prior = vestige.train_prior("public", out="faces.prior")
        >>> vestige.audit("model", private="private", public="public", prior=prior.file)
    """
    arguments = configure(PriorArguments, {"data": data, **keywords}, "--")
    return PriorResult(arguments.out, make_prior(arguments.data, arguments.out, arguments))


def prior_settings(options: PriorOptions) -> GeneratorKind:
    kind, longer = generators()[options.arch], {"steps": STEPS}
    require_owners(options.settings, [options.arch], "this prior")
    if options.size is not None:
        if max(options.size) > kind.most_side:
            raise InputError(f"--size: a {options.arch} draws at most {kind.most_side} pixels a side.")
        longer["largest_side"] = covering_side(options.size, kind.most_side)
    return configure_owner(kind, options.arch, "standard", options.settings, longer)


def make_prior(data: Any, out: Path, options: PriorOptions) -> Path:
    """Gives the path of a picture of its samples."""
    return backing_off(Compute.choose(options.device, options.precision), partial(_make, data, out, options))


def _make(data: Any, out: Path, options: PriorOptions, compute: Compute) -> Path:
    gan: Any = prior_settings(options)
    if compute.halvings:  # As many images, in smaller batches.
        batch = max(gan.batch >> compute.halvings, 2)
        gan = dataclasses.replace(gan, batch=batch, steps=gan.steps * gan.batch // batch)
    if out.exists() and header_of(out) is None:
        raise InputError(f"{out} exists, and is not a prior. Choose a new file for --out.")
    seed = Seed(options.seed).child("prior")
    with claim_unfinished(out, "prior") as work, repeatable(options.threads):
        surveyed = require_public_images(survey(open_source(data, "the data", labelled=False)))
        size = options.size or sample_shapes(surveyed).sizes.most_common(1)[0][0]
        # Decoded no larger than the generator draws, since photos may be of any size.
        size = shrunk(size, gan.largest_side)
        geometry = Metadata(size, options.channels).geometry(cache(lambda: sample_shapes(surveyed)))
        store = Store(work, Ledger())
        images = decode_all(surveyed, geometry, store, "Reading the images").in_canonical_order()
        made_from = options.arch, gan, images.fingerprint, options.seed, compute.describe()
        if not (receipt := Receipt(out, (out,), made_from)).is_made_already(options.overwrite):
            network = gan.train(images, store.artefact("prior", made_from), seed, compute)
            recipe = {**dataclasses.asdict(gan), "seed": options.seed, "images": len(images)}
            files.write(out, prior_file_content(options.arch, network, recipe), "shareable")
            receipt.keep()
        preview = unused_name(out.with_name(f"{out.name}.png"), _is_preview)
        _draw_samples(out, preview, compute)
    return preview


def _is_preview(path: Path) -> bool:
    with contextlib.suppress(OSError), Image.open(path) as picture:
        return picture.info.get("Title") == PREVIEW_TITLE
    return False


@torch.no_grad()
def _draw_samples(file: Path, preview: Path, compute: Compute) -> None:
    prior = load_prior(file, compute)
    latents = prior.sample(PREVIEW_SIDE**2, Seed(0).generator(compute.device))
    images = torch.cat([to_pixels(prior.render(row)) for row in latents.split(1)])
    text = PngInfo()
    text.add_text("Title", PREVIEW_TITLE)
    content = io.BytesIO()
    to_pil_image(make_grid(images, PREVIEW_SIDE, padding=0)).save(content, "png", pnginfo=text)
    files.write(preview, content.getvalue(), "shareable")
