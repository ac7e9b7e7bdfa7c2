"""`vestige.harden`: audit, try each candidate, choose, and confirm the choice."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from vestige.catalogue import check_options
from vestige.cluster.engine import engine_for
from vestige.core import files
from vestige.core.config import audit_options
from vestige.core.progress import console
from vestige.core.signatures import takes
from vestige.errors import InputError
from vestige.extensions import plugged_in
from vestige.hardening import advice
from vestige.hardening.advice import HardenResult, Tried
from vestige.hardening.attempts import Attempt, Patient, carry_out, examine, served_as
from vestige.hardening.candidates import AS_IT_IS, SERVING, Candidate, candidates_for
from vestige.keywords import HardenKeywords, Model
from vestige.options import HardenArguments
from vestige.report.comparison import comparison_of, render_comparison
from vestige.report.next_step import has_leak
from vestige.results import as_json, read_results
from vestige.runs.folder import claim_folder
from vestige.runs.result import AuditResult, GateFailed
from vestige.runs.stale import mark_stale, marking_stale_on_error
from vestige.settings import changes_for
from vestige.targets.loading import relocated
from vestige.targets.model_folder import WEIGHTS
from vestige.version import __version__

FORMAT, RECORD = 1, "harden.json"
Work = Callable[[Sequence[Attempt]], dict[str, str]]
"""Gives, by name, why some could not be done."""


@takes(HardenArguments)
def harden(model: Model | None = None, **keywords: Unpack[HardenKeywords]) -> HardenResult:
    """Tries defences on a model, and recommends the one that leaks least within the accuracy that you give up.

    It takes the inputs of `audit`, and needs test images.

    Returns:
        A `HardenResult`, with what was tried and what is recommended.

    Raises:
        InputError: For bad input.
        GateFailed: If `fail_on` or `gate` is given, and the model that it ends with does not pass the gate.

    Example:
        >>> result = vestige.harden("net.py:build", weights="best.pt", private="private", public="public", out="new")
        >>> print(result.finding)
    """
    with marking_stale_on_error(keywords, "harden"):
        arguments = audit_options(HardenArguments, dict(keywords) if model is None else {"model": model, **keywords})
    if len(arguments.model) != 1 or arguments.out is None:
        raise InputError("Give one model to harden, and a folder as --out.")
    if arguments.dry_run:
        raise InputError("harden has no dry run. `vestige audit --dry-run` gives the time of each of its audits.")
    with plugged_in(arguments.plugins):
        check_options(arguments)
        candidates, out = candidates_for(arguments), arguments.out
        with claim_folder(out, "harden") as parent_work, engine_for(arguments.ray, arguments.threads) as engine:
            mark_stale(out)
            (out / RECORD).unlink(missing_ok=True)
            patient = examine(arguments, parent_work)
            on_gpu = arguments.device == "cuda" or (arguments.device == "auto" and engine.gpus > 0)
            if arguments.ray:  # Workers start in other folders.
                arguments, out, parent_work = _absolute(arguments), out.absolute(), parent_work.absolute()

            def work(attempts: Sequence[Attempt]) -> dict[str, str]:
                failed = dict[str, str]()
                for attempt, why, _ in engine.map(
                    partial(carry_out, arguments, out, parent_work, patient), attempts, on_gpu
                ):
                    console.print(f"{attempt.run_in(out).name}: {why or 'audited.'}")
                    failed |= {attempt.candidate.name: why} if why else {}
                if AS_IT_IS.name in failed:
                    raise InputError(failed[AS_IT_IS.name])
                return failed

            result, last = _choose(arguments, candidates, patient, out, work)
            _publish(result)
    if (gate := (results := read_results(last)).gate) and gate.enforced and not gate.passed:
        raise GateFailed(AuditResult(last, results))
    return result


def _choose(
    given: HardenArguments, candidates: list[Candidate], patient: Patient, out: Path, work: Work
) -> tuple[HardenResult, Path]:
    """Also gives the run of the model that the user is left with."""

    def tried(attempt: Attempt, why: str | None) -> Tried:
        own = attempt.candidate
        settings = changes_for(own.defence, own.settings) if own.defence else {"access": "labels"}
        known = Tried(name=own.name, defence=own.defence or SERVING, settings=settings | served_as(own, patient))
        if why:
            return replace(known, objection=why)
        runs = (read_results(each.run_in(out)) for each in (replace(attempt, candidate=AS_IT_IS), attempt))
        return replace(known, **advice.weigh(next(runs), next(runs), given.give_up))

    work([Attempt(AS_IT_IS)])
    first = read_results(original := Attempt(AS_IT_IS).run_in(out))
    result = HardenResult(out, "", advice.accuracy_of(first), [])
    if not has_leak(first):
        return replace(
            result, finding=f"A quick audit proved no leak, so no defence was tried. {first.finding}"
        ), original
    failed = work(attempts := list(map(Attempt, candidates)))
    result = replace(result, tried=[tried(each, failed.get(each.candidate.name)) for each in attempts])
    none_helps = f"No defence clearly lessened the leak for {given.give_up:g} points of accuracy or less."
    if (best := advice.least_leaky(result.tried)) is None:
        return replace(result, finding=none_helps), original
    # The best of several is partly lucky, so only a second audit counts.
    again, choice = (Attempt(each, confirms=True) for each in (AS_IT_IS, candidates[result.tried.index(best)]))
    confirmed = tried(choice, work([again, choice]).get(best.name))
    if confirmed.objection:
        doubt = f"{best.name} seemed to help, but a second audit did not confirm it. {confirmed.objection}"
        return replace(result, finding=f"{none_helps} {doubt}"), again.run_in(out)
    finding = advice.recommendation(confirmed, read_results(again.run_in(out)), read_results(choice.run_in(out)))
    weights = choice.model_in(out) / WEIGHTS if choice.candidate.defence else None
    code = None if weights else advice.serving_code(changes_for(SERVING, given.settings) | confirmed.settings)
    return replace(result, finding=finding, recommended=confirmed, weights=weights, code=code), choice.run_in(out)


def _publish(result: HardenResult) -> None:
    names = [AS_IT_IS.name, *(each.name for each in result.tried if each.change)]
    folders = [result.folder / "runs" / name for name in names]
    comparison = comparison_of(names, folders, list(map(read_results, folders)), result.report, result.folder / RECORD)
    files.write(
        result.report, render_comparison(comparison, "hardening.html.jinja", result=result).encode(), "shareable"
    )
    content = {key: value for key, value in asdict(result).items() if key != "folder"}
    content["weights"] = result.weights and result.weights.relative_to(result.folder).as_posix()
    files.write(result.folder / RECORD, as_json({"format": FORMAT, "vestige": __version__, **content}), "shareable")


def _absolute(given: HardenArguments) -> HardenArguments:
    def path(value: Any) -> Any:
        return Path(value).expanduser().absolute() if isinstance(value, str | os.PathLike) else value

    def model(value: Any) -> Any:
        is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and (":" in value or Path(value).exists()))
        return relocated(os.fspath(value), os.path.abspath) if is_path else value

    changes = {key: path(getattr(given, key)) for key in ("private", "public", "reuse")}
    changes |= {key: model(getattr(given, key)) for key in ("judge", "recogniser")}
    changes |= {key: tuple(map(path, getattr(given, key))) for key in ("weights", "plugins")}
    changes |= {"prior": given.prior and replace(given.prior, path=str(path(given.prior.path)))}
    return replace(given, model=tuple(map(model, given.model)), **changes)
