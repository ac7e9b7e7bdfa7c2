"""Decides which candidates to try, and in which order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vestige.defences.catalogue import DEFENCES
from vestige.defences.outputs import OutputDefence
from vestige.errors import InputError
from vestige.hardening.candidates import SERVING, Candidate, Training
from vestige.hardening.original import Original
from vestige.hardening.screening import confidences_of
from vestige.hardening.search import Search
from vestige.options import HardenArguments
from vestige.serving.module import Served
from vestige.settings import changes_for, configure_owner


def check_defences(options: HardenArguments) -> None:
    """Raises `InputError` for a `--defence`, or a setting of one, that could not be tried."""
    names = options.defence or ()
    if SERVING in names and options.access == "white-box":
        raise InputError("--defence outputs guards a served model, and not its weights. Leave out --access white-box.")
    for name in names:
        if name != SERVING:
            configure_owner(DEFENCES[name], name, "standard", options.settings)
    for name in DEFENCES:
        if name not in names and changes_for(name, options.settings):
            raise InputError(f"--set {name}.* is for a defence that was not asked for. Add --defence {name}.")


def require_trainable(original: Original) -> None:
    for name in original.options.defence or ():
        reason = None if name == SERVING else original.why_untrainable(name)
        if reason is not None:
            raise InputError(f"--defence {name} trains the model again, which cannot be done. {reason}")


def unchanged(options: HardenArguments) -> Candidate:
    """Returns the original, served as the user's own options say."""
    outputs = changes_for(SERVING, options.settings)
    access = options.access or ("scores" if outputs else None)
    return Candidate(name="original", access=access, max_queries=options.max_queries, outputs=outputs)


def try_remedies(search: Search) -> None:
    """Tries candidates until one is confirmed to pass the gate, or none is left."""
    for candidate in _candidates(search):
        if search.attempt(candidate).passes:
            return


def threshold_for(confidences: Sequence[float], test_images: int, loss: float) -> float:
    """Returns the highest threshold for "unknown" that is expected to cost new images no more accuracy than `loss`."""
    refused = min(math.floor(loss * (test_images + 1)) - 1, len(confidences) - 1)
    if refused < 0:
        return 0.0
    return max(math.floor(confidences[refused] * 1e6) - 1, 0) / 1e6


def _candidates(search: Search) -> Iterator[Candidate]:
    options = search.original.options
    names = options.defence or (() if options.access == "white-box" else (SERVING,))
    for name in names:
        yield from _serving(search) if name == SERVING else _at_each_strength(name, options)


def _serving(search: Search) -> Iterator[Candidate]:
    original = search.original
    if original.classifier.reader.kind == "labels":
        return
    labels = replace(unchanged(original.options), name="labels", access="labels")
    give_up = original.options.give_up
    confidences = confidences_of(Served(original.classifier, OutputDefence(), gives_labels=False), original)
    threshold = threshold_for(confidences, len(original.test_images), give_up / 100)
    if original.options.access != "labels":
        yield labels
    if threshold:
        yield replace(labels, name=f"unknown-{give_up:g}", outputs={**labels.outputs, "unknown": threshold})


def _at_each_strength(name: str, options: HardenArguments) -> Iterator[Candidate]:
    kind = DEFENCES[name]
    own = changes_for(name, options.settings)
    for number, settings in enumerate([own] if own else kind.strengths, 1):
        training = Training(
            defence=name, settings=settings, epochs=options.epochs, rate=options.rate, starts_afresh=kind.starts_afresh
        )
        yield replace(unchanged(options), name=name if number == 1 else f"{name}-{number}", training=training)
