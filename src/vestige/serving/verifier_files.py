"""Saves a verifier in a served folder, and loads it again."""

from pathlib import Path

import pydantic
from torch import Tensor, from_numpy

from vestige.defences.verifier import Recogniser, RecogniserInput, Tail, Verifier
from vestige.extractors.loading import EXTRACTORS, load_extractor
from vestige.ops.views import conform
from vestige.serving.sources import Source, save_source
from vestige.targets.model import Metadata

RECOGNISER = "recogniser"


class SavedVerifier(pydantic.BaseModel, frozen=True):
    source: Source | str
    """A name stands for one of vestige's own recognisers."""
    input: RecogniserInput
    tail: Tail


def save_verifier(folder: Path, verifier: Verifier, sample: Tensor) -> tuple[SavedVerifier, dict[str, Tensor]]:
    """Saves the recogniser. Returns the description and the tensors that the folder must also keep."""
    recogniser = verifier.recogniser
    extractor = recogniser.extractor
    source = recogniser.model
    if not (isinstance(source, str) and source in EXTRACTORS):
        assert extractor.network is not None
        example = conform(sample[:2], extractor.size, sample.shape[1]).contiguous()
        source = save_source(folder / RECOGNISER, recogniser.model, recogniser.weights, extractor.network, example)
    tensors = {
        "centre": verifier.centre,
        "whitening": verifier.whitening,
        "templates": verifier.templates,
        "withheld": from_numpy(verifier.withheld),
    }
    return SavedVerifier(source=source, input=recogniser.input, tail=verifier.tail), tensors


def load_verifier(folder: Path, saved: SavedVerifier, tensors: dict[str, Tensor], sample: Tensor) -> Verifier:
    feeding = saved.input
    flags = Metadata(feeding.size, None, feeding.mean, feeding.std, may_lack_head=True)
    model = saved.source if isinstance(saved.source, str) else saved.source.load(folder / RECOGNISER, flags)
    extractor = feeding.window.applied_to(load_extractor(model, sample, feeding.layer))
    return Verifier(
        recogniser=Recogniser(extractor, model, None, feeding),
        centre=tensors["centre"],
        whitening=tensors["whitening"],
        templates=tensors["templates"],
        tail=saved.tail,
        withheld=tensors["withheld"].numpy(),
    )
