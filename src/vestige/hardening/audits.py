"""Runs the audits of `harden`, each in a run folder of its own."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from vestige.attacks.suites import ATTACKS, GIVEN_A_PRIOR, SUITES
from vestige.commands.audit import audit_into, claim_run
from vestige.core.progress import console
from vestige.defences.catalogue import DEFENCES
from vestige.errors import InputError
from vestige.hardening.candidates import SERVING, Candidate
from vestige.options import AuditArguments, HardenArguments
from vestige.runs.result import AuditResult
from vestige.serving.module import Served, as_black_box, as_white_box
from vestige.settings import changes_for
from vestige.targets.task import MultiLabel

ORIGINAL = "original"
REFERENCES = "membership.references"


def check_references(options: HardenArguments) -> None:
    """Refuses membership references that only the user's own architecture can give, if a candidate would hide it."""
    needs_architecture = REFERENCES in options.settings or options.settings.get("membership.architecture") == "own"
    if needs_architecture and (options.access != "white-box" or not isinstance(options.model[0], str | Path)):
        raise InputError(
            "harden takes membership.references and membership.architecture only with --access white-box and a "
            "model that is named, such as file.py:factory. Otherwise leave them out, and audit with them afterwards."
        )


def options_of_original(options: HardenArguments) -> AuditArguments:
    """Returns the audit that the user asked for, without the settings that are for the candidates alone."""
    has_shadows = options.access in ("scores", "labels") or bool(changes_for(SERVING, options.settings))
    left_out = {*DEFENCES} if has_shadows else {*DEFENCES, "shadow"}
    if "climb" not in (options.attack or ()) and "outputs.verify" not in options.settings:
        left_out.add("climb")
    values = {field.name: getattr(options, field.name) for field in fields(AuditArguments)}
    values["settings"] = _without(options.settings, left_out)
    return AuditArguments(**values)


def options_of_candidate(
    options: HardenArguments, candidate: Candidate, served: Served, fresh_seed: int | None = None
) -> AuditArguments:
    """Returns a quick audit or, with a fresh seed, the whole suite at the effort that the user asked for."""
    access = candidate.access or "white-box"
    effort = "quick" if fresh_seed is None else options.effort
    attacks = [name for name in options.attack or () if access != "labels" or ATTACKS[name]().access != "scores"]
    if fresh_seed is not None:
        attacks = []
    running = attacks or [*SUITES[access][effort], "composite", *(GIVEN_A_PRIOR[access] if options.prior else ())]
    if served.verifier is not None and not attacks:
        running.append("climb")
    left_out = {*DEFENCES, SERVING, *ATTACKS.keys() - running}
    if not candidate.is_black_box or (attacks and all(ATTACKS[name]().access != "white-box" for name in attacks)):
        left_out.add("shadow")
    settings = _without(options.settings, left_out)
    if REFERENCES in settings:
        # A reference that names no model is built like the user's, and not like the loaded candidate.
        settings[REFERENCES] = [{"model": str(options.model[0]), **each} for each in settings[REFERENCES]]
    return replace(
        options_of_original(options),
        model=(as_black_box(served) if candidate.is_black_box else as_white_box(served),),
        weights=(),
        embeddings=False,
        access=candidate.access,
        max_queries=candidate.max_queries,
        attack=tuple(attacks) or None,
        effort=effort,
        seed=options.seed if fresh_seed is None else fresh_seed,
        settings=settings,
        # That check ranks a multi-label model's scores, which its labels no longer have.
        skip_accuracy_check=options.skip_accuracy_check or served.undefended.task == MultiLabel(),
    )


def run_audit(out: Path, work: Path, name: str, options: AuditArguments) -> AuditResult:
    console.print(f"Auditing {name}.")
    with claim_run(out / "runs" / name) as own_work:
        return audit_into(own_work, options, work)


def _without(settings: dict[str, Any], owners: set[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key.partition(".")[0] not in owners}
