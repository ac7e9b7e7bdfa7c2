"""Decides which candidates to try, and in which order."""

from dataclasses import replace

from vestige.defences.catalogue import DEFENCES
from vestige.errors import InputError
from vestige.hardening.by_retraining import REMEDIES, default_remedies, try_retraining
from vestige.hardening.by_serving import try_serving
from vestige.hardening.candidates import EARLY_STOPPING, SERVING, Candidate, Training
from vestige.hardening.original import Original
from vestige.hardening.search import Search
from vestige.options import HardenArguments
from vestige.settings import changes_for, configure_owner


def check_defences(options: HardenArguments) -> None:
    """Raises `InputError` for a `--defence`, or a setting of one, that could not be tried."""
    names = options.defence or ()
    if SERVING in names and options.access == "white-box":
        raise InputError("--defence outputs guards a served model, and not its weights. Leave out --access white-box.")
    for name in names:
        if name not in (SERVING, EARLY_STOPPING):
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
    options = search.original.options
    if not options.defence:
        _follow_the_leak(search)
    for name in options.defence or ():
        if search.has_passed:
            return
        if name == SERVING:
            try_serving(search, unchanged(options))
        elif name in REMEDIES and name != "dp-sgd" and not changes_for(name, options.settings):
            try_retraining(search, unchanged(options), [name])
        else:
            _try_each_strength(search, name)


def _follow_the_leak(search: Search) -> None:
    """Serving mends classes, and nothing else does. Membership is mended by serving labels, or else by training."""
    original = search.original
    served_as = unchanged(original.options)
    latest = search.before.record
    if original.options.access != "white-box":
        attempt = try_serving(search, served_as)
        if attempt is not None and attempt.deciding_audit is not None:
            served_as = attempt.candidate
            latest = attempt.deciding_audit.record
    if search.has_passed or original.leaks_classes(latest) or original.why_untrainable():
        return
    if original.fails_on("membership", latest):
        try_retraining(search, served_as, default_remedies(original))


def _try_each_strength(search: Search, name: str) -> None:
    options = search.original.options
    kind = DEFENCES[name]
    own = changes_for(name, options.settings)
    for number, settings in enumerate([own] if own else kind.strengths, 1):
        training = Training(
            defence=name,
            settings=settings,
            epochs=options.epochs,
            rate=options.rate,
            starts_afresh=kind.starts_afresh or name in REMEDIES,
        )
        candidate = replace(unchanged(options), name=name if number == 1 else f"{name}-{number}", training=training)
        if search.attempt(candidate).passes:
            return
