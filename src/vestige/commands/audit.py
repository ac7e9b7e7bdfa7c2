"""`vestige.audit`: load, plan, run, decide, report."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from vestige.catalogue import THREATS, check_options, threats_of
from vestige.commands.forecasting import forecast_of, showing_time_left
from vestige.commands.recording import results_of
from vestige.core.compute import Compute, as_current, backing_off, repeatable
from vestige.core.config import audit_options
from vestige.core.ledger import Ledger
from vestige.core.rng import Seed
from vestige.core.signals import cleaning_up_on_signals
from vestige.core.signatures import takes
from vestige.core.store import Store
from vestige.errors import InputError
from vestige.extensions import plugged_in, with_names
from vestige.forecast.estimate import Forecast
from vestige.gate import decide_gate, read_policy
from vestige.inputs.access import deploy
from vestige.inputs.checks import run_checks
from vestige.inputs.loading import load_inputs
from vestige.keywords import AuditKeywords, Model
from vestige.options import AuditArguments
from vestige.report.markdown import as_markdown
from vestige.report.next_step import next_command_of
from vestige.report.page import render_report
from vestige.results import LEFT_OUT, Results
from vestige.runs.data_record import keep_data_record
from vestige.runs.folder import claim_folder, claim_reuse, require_free
from vestige.runs.publishing import publish, require_replaceable
from vestige.runs.result import AuditResult, GateFailed
from vestige.runs.stale import mark_stale, marking_stale_on_error
from vestige.runs.temporary import TemporaryFolder
from vestige.threat import Audit, Findings, Untestable


@overload
def audit(model: Model = ..., *, dry_run: Literal[True], **keywords: Unpack[AuditKeywords]) -> Forecast: ...
@overload
def audit(model: Model = ..., *, dry_run: Literal[False] = ..., **keywords: Unpack[AuditKeywords]) -> AuditResult: ...
@takes(AuditArguments)
def audit(*_: Any, **keywords: Any) -> AuditResult | Forecast:
    """Shows what a model gives away about its training data, and writes a report.

    The model may also be a torch module or any callable. Data may also be `(images, labels)`, a torch dataset or,
    for the public images, an array.

    Returns:
        An `AuditResult`, with the finding, the verdicts and the report. A dry run returns a `Forecast`.

    Raises:
        InputError: For bad input, before the long work.
        GateFailed: If `fail_on` or `gate` is given, and the model does not pass the gate.

    Example:
        >>> result = vestige.audit("net.py:build", weights="best.pt", private="private", public="public", out="run")
        >>> print(result.finding, result.report)
    """
    with marking_stale_on_error(keywords):
        options = audit_options(AuditArguments, with_names(keywords))
    with cleaning_up_on_signals(), ExitStack() as on_failure:
        if options.dry_run:
            return _dry_run(options)
        temporary = None
        folder = options.out
        if folder is None:
            temporary = TemporaryFolder()
            on_failure.callback(temporary.remove)
            folder = temporary.path / "run"
        with claim_run(folder) as work, plugged_in(options.plugins):
            result = replace(audit_into(work, options), _keeps=temporary)
        on_failure.pop_all()
    gate = result.record.gate
    if gate is not None and gate.enforced and not gate.passed:
        raise GateFailed(result)
    return result


@contextmanager
def claim_run(folder: Path) -> Iterator[Path]:
    """Takes the run folder for this process, and yields its working folder."""
    with claim_folder(folder, "run") as work:
        mark_stale(folder)
        require_replaceable(folder)
        yield work


def audit_into(
    work: Path, options: AuditArguments, parent: Path | None = None, skips_nothing: bool = False
) -> AuditResult:
    """Runs an audit in a folder from `claim_run`. Audits with the same `parent` working folder share their work."""
    check_options(options)
    compute = Compute.choose(options.device, options.precision, options.plain)
    if options.ray is not None and compute.device.index:
        raise InputError(f"--device {options.device}: Ray chooses each task's GPU. Use --device cuda.")
    shared = parent if options.reuse is None else claim_reuse(options.reuse)

    def attempt(compute: Compute) -> AuditResult:
        start = time.perf_counter()
        audit = replace(_load(options, Store(work, Ledger(), "", shared, parent), compute), skips_nothing=skips_nothing)
        policy = read_policy(options, audit.inputs)
        plans, not_tested = _plan(audit)
        with showing_time_left(audit, plans, time.perf_counter() - start):
            findings = _run(plans)
        results = results_of(audit, findings, not_tested)
        results = replace(results, gate=decide_gate(results, THREATS, policy))
        return _report(work.parent, results, findings, audit)

    with repeatable(options.threads), Seed(0).as_global(compute.device):
        return backing_off(compute, attempt)


def _load(options: AuditArguments, store: Store, compute: Compute) -> Audit:
    with_public = any(threat.needs_public_images for threat in threats_of(options).values())
    inputs = load_inputs(options, store, compute, with_public)
    run_checks(inputs, options, compute)
    return Audit(options, inputs, deploy(inputs.targets, inputs, options, store, compute), store, compute)


def _plan(audit: Audit) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the plan of each threat that can be tested, and the reason for each of the others."""
    asked = threats_of(audit.options)
    plans = {}
    not_tested = {name: LEFT_OUT for name in THREATS if name not in asked}
    for name, threat in asked.items():
        try:
            plans[name] = threat.plan(audit)
        except Untestable as error:
            not_tested[name] = str(error)
    if not plans:
        raise InputError(*(f"{threat.title} cannot be tested. {not_tested[name]}" for name, threat in asked.items()))
    return plans, not_tested


def _run(plans: Mapping[str, Any]) -> dict[str, Findings]:
    findings: dict[str, Findings] = {}
    for name, plan in plans.items():
        findings[name] = THREATS[name].run(plan, findings)
    return findings


def _report(folder: Path, results: Results, findings: Mapping[str, Findings], audit: Audit) -> AuditResult:
    options = audit.options
    results = replace(results, next_command=next_command_of(options, results))
    pictures = {name: images for each in findings.values() for name, images in each.pictures.items()}
    table = next((each.table for each in findings.values() if each.table), None)
    page = render_report(results, findings, options.private_images)
    publish(folder, results, pictures, page, as_markdown(results), table)
    keep_data_record(folder, audit.inputs.private, audit.inputs.classes.names)
    return AuditResult(folder, results)


def _dry_run(options: AuditArguments) -> Forecast:
    """Loads and plans, and writes nothing in the run folder."""
    with TemporaryFolder() as work, plugged_in(options.plugins):
        if options.out is not None:
            require_free(options.out, "run")
        check_options(options)
        compute = Compute.choose(options.device, options.precision, options.plain)
        with repeatable(options.threads), as_current(compute.device), Seed(0).as_global(compute.device):
            start = time.perf_counter()
            audit = _load(options, Store(work, Ledger()), compute)
            read_policy(options, audit.inputs)
            plans, _ = _plan(audit)
            return forecast_of(audit, plans, time.perf_counter() - start)
