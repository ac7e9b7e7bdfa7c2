"""`vestige.harden`: audits a model, tries remedies, and delivers the one that it confirmed."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from vestige.catalogue import check_options
from vestige.commands.served import RECORD
from vestige.core.compute import Compute, repeatable
from vestige.core.config import audit_options
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.signatures import takes
from vestige.core.store import Store
from vestige.errors import InputError
from vestige.extensions import plugged_in, with_names
from vestige.hardening import wording
from vestige.hardening.audits import ORIGINAL, check_references, options_of_original, run_audit
from vestige.hardening.delivery import Delivery
from vestige.hardening.original import Original
from vestige.hardening.remedies import check_defences, require_trainable, try_remedies, unchanged
from vestige.hardening.result import HardenFailed, HardenResult, Tried, publish
from vestige.hardening.screening import accuracy_of
from vestige.hardening.search import Attempt, Search, passes_gate
from vestige.keywords import HardenKeywords, Model
from vestige.options import HardenArguments
from vestige.report.next_step import has_leak
from vestige.runs.folder import claim_folder, claim_reuse
from vestige.runs.layout import RESULTS
from vestige.runs.stale import mark_stale, marking_stale_on_error
from vestige.targets.model_folder import WEIGHTS


@takes(HardenArguments)
def harden(model: Model | None = None, **keywords: Unpack[HardenKeywords]) -> HardenResult:
    """Tries defences on a leaky model until one passes the release gate, and delivers the model that it audited.

    It takes the inputs of `audit`, and needs test images. `load_served` loads what it recommends.

    Returns:
        A `HardenResult`, with the finding, the next step, what was tried and what is recommended.

    Raises:
        InputError: For bad input, and for any step that fails.
        GateFailed: If `fail_on` or `gate` is given, and the model that it ends with does not pass the gate.

    Example:
        >>> result = vestige.harden("net.py:build", weights="best.pt", private="private", public="public", out="new")
        >>> print(result.finding, result.next_step)
        >>> served = vestige.load_served("new")
    """
    with marking_stale_on_error(keywords, "harden"):
        options, out = _read_options(dict(keywords) if model is None else {"model": model, **keywords})
    with claim_folder(out, "harden") as work:
        (out / RECORD).unlink(missing_ok=True)
        for folder in (out, *out.glob("runs/*/")):
            mark_stale(folder)
        with plugged_in(options.plugins):
            search, best = _search(options, out, work)
        result = _result_of(search, best)
        publish(result)
    audit = (best and best.deciding_audit) or search.before
    if not result.passes and (options.fail_on or options.gate):
        raise HardenFailed(audit, result)
    return result


def _read_options(keywords: dict[str, Any]) -> tuple[HardenArguments, Path]:
    options = audit_options(HardenArguments, with_names(keywords))
    out = options.out
    if len(options.model) != 1 or len(options.weights) > 1 or out is None:
        raise InputError("Give one model to harden, with at most one --weights, and a folder as --out.")
    if options.dry_run:
        raise InputError("harden has no dry run. `vestige audit --dry-run` gives the time of each of its audits.")
    if keywords.get("out") is None and (out / RESULTS).exists():
        # The config is the audit's too, and names that audit's folder.
        out = out.with_name(f"{out.name}-hardened")
    named = [each for each in (*options.model, *options.weights) if isinstance(each, str | os.PathLike)]
    if any(Path(each).expanduser().resolve().is_relative_to(out.resolve()) for each in named):
        raise InputError(f"--out {out} holds the model to harden, which could be replaced. Choose another folder.")
    return replace(options, out=out), out


def _search(options: HardenArguments, out: Path, work: Path) -> tuple[Search, Attempt | None]:
    """Returns the search and its recommendation, which is then in the served folder."""
    check_defences(options)
    check_references(options)
    check_options(options_of_original(options))
    compute = Compute.choose(options.device, options.precision, options.plain)
    shared = work if options.reuse is None else claim_reuse(options.reuse)
    with repeatable(options.threads), Seed(0).as_global(compute.device):
        original = Original.load(options, Store(work, Ledger(), shared=shared, parent=work), compute)
        require_trainable(original)
        delivery = Delivery(original, out)
        try:
            # A model that cannot be delivered is refused here, before any audit.
            accuracy = accuracy_of(delivery.save_and_load(unchanged(options)), original)
            before = run_audit(out, work, ORIGINAL, options_of_original(options))
            search = Search(original, delivery, work, before, accuracy)
            if has_leak(before.record):
                try_remedies(search)
            best = search.recommend()
            delivery.finish(keeps_last=best is not None)
        finally:
            delivery.discard()
    return search, best


def _result_of(search: Search, best: Attempt | None) -> HardenResult:
    out = search.delivery.out
    tried = {name: _tried(each, search.accuracy) for name, each in search.attempts.items()}
    result = HardenResult(
        folder=out,
        finding=wording.finding_of(search, best),
        passes=passes_gate(search.before.record) if best is None else best.passes,
        next_step=wording.next_step_of(search, best),
        next_command=wording.next_command_of(search, best),
        accuracy=search.accuracy,
        tried=list(tried.values()),
    )
    if best is None:
        return result
    plugins = ", ".join(map(_as_python, search.original.options.plugins))
    arguments = f"{os.fspath(out)!r}, plugins=[{plugins}]" if plugins else repr(os.fspath(out))
    return replace(
        result,
        recommended=tried[best.candidate.name],
        max_queries=wording.query_limit_of(best),
        weights=search.delivery.model_folder(best.candidate) / WEIGHTS if best.candidate.training else None,
        code=f"served = vestige.load_served({arguments})",
    )


def _as_python(plugin: object) -> str:
    return repr(os.fspath(plugin)) if isinstance(plugin, os.PathLike) else getattr(plugin, "__name__", "...")


def _tried(attempt: Attempt, original_accuracy: float) -> Tried:
    return Tried(
        name=attempt.candidate.name,
        defence=attempt.candidate.defence,
        settings=attempt.candidate.settings,
        accuracy=attempt.accuracy,
        change=attempt.change,
        objection=wording.objection_to(attempt, original_accuracy),
        passes=attempt.passes,
        runs=[audit.folder.name for audit in (attempt.quick, attempt.confirmation) if audit is not None],
    )
