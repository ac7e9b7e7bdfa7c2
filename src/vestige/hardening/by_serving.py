"""Mends a leak by changing what the served model answers."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace

from vestige.defences.outputs import OutputDefence
from vestige.hardening.candidates import Candidate
from vestige.hardening.screening import accuracy_of, confidences_of
from vestige.hardening.search import Attempt, Search
from vestige.inputs.enrolling import why_no_verifier
from vestige.serving.module import Served
from vestige.settings import configure

USUAL_QUERY_LIMIT = 2000
"""A verifier holds only under some limit on queries. This is the one that is tested if the user gave none."""
RATES = 1e-6, 2e-6, 5e-6, 1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3
"""The rates of false accepts to choose from, strictest first."""


def try_serving(search: Search, unchanged: Candidate) -> Attempt | None:
    """Tries the way of serving that suits the leak. Returns the last attempt, if any could be made."""
    original = search.original
    labels = replace(unchanged, name="labels", access="labels")
    has_scores = original.classifier.reader.kind != "labels"
    if not original.leaks_classes(search.before.record):
        return search.attempt(labels) if has_scores and unchanged.access != "labels" else None
    attempt = None
    if why_no_verifier(original.inputs, original.options) is None:
        attempt = search.attempt(_behind_verifier(search, labels))
        if not attempt.is_too_costly:
            return attempt
    # The model's own confidence seldom gets classes through the gate, but it often lessens their leak.
    return search.attempt(_with_unknown(search, labels)) if has_scores else attempt


def threshold_for(confidences: Sequence[float], test_images: int, loss: float) -> float:
    """Returns the highest threshold for "unknown" that is expected to cost new images no more accuracy than `loss`."""
    refused = min(math.floor(loss * (test_images + 1)) - 1, len(confidences) - 1)
    if refused < 0:
        return 0.0
    return max(math.floor(confidences[refused] * 1e6) - 1, 0) / 1e6


def _behind_verifier(search: Search, labels: Candidate) -> Candidate:
    """Takes the strictest rate that the accuracy allows, since one accepted stranger can expose a class."""
    original = search.original

    def is_affordable(rate: float) -> bool:
        defence = configure(OutputDefence, {**labels.outputs, "verify": rate}, "outputs.")
        served = Served(original.classifier, defence, gives_labels=True, verifier=original.verifier)
        return not search.is_too_costly(accuracy_of(served, original))

    rate = labels.outputs.get("verify") or RATES[bisect.bisect(RATES[:-1], False, key=is_affordable)]
    limit = labels.max_queries or USUAL_QUERY_LIMIT
    return replace(labels, name="verify", outputs={**labels.outputs, "verify": rate}, max_queries=limit)


def _with_unknown(search: Search, labels: Candidate) -> Candidate:
    original = search.original
    give_up = original.options.give_up
    confidences = confidences_of(Served(original.classifier, OutputDefence(), gives_labels=False), original)
    threshold = threshold_for(confidences, len(original.test_images), give_up / 100)
    if not threshold:
        return labels
    return replace(labels, name=f"unknown-{give_up:g}", outputs={**labels.outputs, "unknown": threshold})
