"""Mends a membership leak by training again from the public start, at a strength that is found by trial."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from vestige.hardening.candidates import EARLY_STOPPING, Candidate, Training
from vestige.hardening.original import Original
from vestige.hardening.search import Attempt, Search
from vestige.hardening.training import has_pretrained_start
from vestige.options import GateSettings

MOST_TRIALS = 4
"""Of each remedy."""
HEAD_EPOCHS = 40
HEAD_RATE = 0.01

Remedy = Callable[[Search, float], tuple[float, Training]]
"""Gives the setting that it tunes, and the training, at a strength. That is 0 at first, and higher for less leakage."""


def _early_stopping(search: Search, strength: float) -> tuple[float, Training]:
    options = search.original.options
    epochs = _rounded(options.epochs * 0.6**strength)
    return epochs, Training(defence=None, epochs=epochs, rate=options.rate, starts_afresh=True)


def _cross_distillation(search: Search, strength: float) -> tuple[float, Training]:
    options = search.original.options
    # It trains five networks, and one that is pretrained needs far fewer epochs.
    share = 0.7 if has_pretrained_start(search.original) else 1.5
    epochs = _rounded(share * options.epochs * 0.6**strength)
    return epochs, Training(defence="cross-distillation", epochs=epochs, rate=options.rate, starts_afresh=True)


def _regularise(search: Search, strength: float) -> tuple[float, Training]:
    options = search.original.options
    epochs = _rounded(1.5 * options.epochs * 0.6**strength)
    return epochs, Training(defence="regularise", epochs=epochs, rate=options.rate, starts_afresh=True)


def _relax_loss(search: Search, strength: float) -> tuple[float, Training]:
    options = search.original.options
    # This is the loss of a model that gives each image its accuracy as the probability, and all other classes the same.
    right = min(max(search.accuracy, 0.02), 0.98)
    others = search.original.classifier.outputs - 1
    flat_loss = -right * math.log(right) - (1 - right) * math.log((1 - right) / others)
    alpha = _rounded(flat_loss * 0.85 ** (1 - strength))
    training = Training(
        defence="relaxloss", settings={"alpha": alpha}, epochs=2 * options.epochs, rate=options.rate, starts_afresh=True
    )
    return alpha, training


def _private_head(search: Search, strength: float) -> tuple[float, Training]:
    epsilon = _rounded(8 * 0.5**strength)
    settings = {"epsilon": epsilon, "head_only": True}
    return epsilon, Training(
        defence="dp-sgd", settings=settings, epochs=HEAD_EPOCHS, rate=HEAD_RATE, starts_afresh=True
    )


REMEDIES: dict[str, Remedy] = {
    "cross-distillation": _cross_distillation,
    "regularise": _regularise,
    EARLY_STOPPING: _early_stopping,
    "relaxloss": _relax_loss,
    "dp-sgd": _private_head,
}
"""The likeliest to pass comes first."""


def default_remedies(original: Original) -> list[str]:
    has_private_head = original.why_untrainable("dp-sgd") is None and has_pretrained_start(original)
    return [name for name in REMEDIES if name != "dp-sgd" or has_private_head]


def try_retraining(search: Search, served_as: Candidate, names: Sequence[str]) -> None:
    """Tunes each remedy in turn, until membership no longer fails the gate."""
    if any(_tune(search, served_as, name) for name in names):
        return
    # The least leaky of those that were not worth an audit may still be better than the original.
    unaudited = [each for each in search.attempts.values() if each.quick is None and not each.is_too_costly]
    if unaudited and not any(each.helps and each.candidate.training for each in search.attempts.values()):
        search.attempt(min(unaudited, key=lambda each: each.loss_auc or 1).candidate)


def _tune(search: Search, served_as: Candidate, name: str) -> bool:
    """Steps towards the strength between too leaky and too costly. Returns whether one mended the leak."""
    too_weak = None
    too_strong = None
    strength = 0.0
    for _ in range(MOST_TRIALS):
        setting, training = REMEDIES[name](search, strength)
        attempt = search.attempt(replace(served_as, name=f"{name}-{setting:g}", training=training), True)
        is_leaky = _is_leaky(attempt, search.original)
        if attempt.is_too_costly == is_leaky:
            # Either it is mended, or the accuracy has run out while it still leaks.
            return not is_leaky
        if is_leaky:
            too_weak = strength
        else:
            too_strong = strength
        if too_weak is not None and too_strong is not None:
            strength = (too_weak + too_strong) / 2
        else:
            strength += 1 if is_leaky else -1
    return False


def _is_leaky(attempt: Attempt, original: Original) -> bool:
    """An audit that fails far below the limits lacks data or power, which no stronger remedy would give it."""
    audit = attempt.deciding_audit
    if audit is None:
        return attempt.loss_auc is not None
    found = audit.record.membership
    if found is None or not original.fails_on("membership", audit.record):
        return False
    limits = original.options.gate or GateSettings()
    is_near_auc = found.auc > (0.5 + limits.membership_auc) / 2
    return found.verdict == "leaks" or is_near_auc or (found.tpr_at_1_percent_fpr or 0) > limits.membership_tpr / 2


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
