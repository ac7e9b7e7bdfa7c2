"""`vestige.audit`: load, check, plan, attack, judge, report."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from vestige.attacks.cost import Scale
from vestige.cluster.engine import engine_for
from vestige.core.compute import Compute, backing_off, repeatable
from vestige.core.config import with_config
from vestige.core.ledger import Ledger
from vestige.core.progress import console, counting_down
from vestige.core.rng import Seed
from vestige.core.signals import unwinding_on_signals
from vestige.core.signatures import takes
from vestige.core.store import Store
from vestige.errors import InputError
from vestige.extensions import plugged_in
from vestige.forecast.audit import Forecast, forecast
from vestige.gate import Gatekeeper
from vestige.inputs.access import Exposed, expose
from vestige.inputs.checks import run_checks
from vestige.inputs.loading import Inputs, load_inputs
from vestige.inversion.outcomes import Findings
from vestige.inversion.plan import Plan, check_settings, plan
from vestige.inversion.positive_control import with_positive_control
from vestige.inversion.secrecy import NO_SECRET, classes_are_public
from vestige.inversion.trial import Trial
from vestige.judging.judges import Panel
from vestige.judging.recogniser_choice import recognising
from vestige.judging.splits import Splits
from vestige.membership.table import as_csv
from vestige.membership.threat import Untestable, examine_membership
from vestige.options import AuditArguments, Threat
from vestige.report.markdown import as_markdown
from vestige.report.next_step import harden_command, has_leak
from vestige.report.page import render_report
from vestige.report.summary import results_of, with_classes
from vestige.runs.folder import claim_folder, claim_reuse, require_free
from vestige.runs.publishing import mark_stale, publish
from vestige.runs.result import AuditResult, GateFailed
from vestige.runs.temporary import TemporaryFolder
from vestige.settings import configure

NOT_ASKED = "--threat left it out."
PIXELS_WORTH_A_FORECAST = 5_000_000


@dataclass(frozen=True)
class Ready:
    """An audit that is loaded, checked and planned."""

    inputs: Inputs
    target: Exposed
    keeper: Gatekeeper
    classes: tuple[Panel, Plan] | None
    are_public: bool
    seconds: float

    def forecast(self, given: AuditArguments, compute: Compute) -> Forecast:
        return forecast(self.target, self.inputs, self.classes, given, compute, self.seconds)


@takes(AuditArguments)
def audit(given: dict[str, Any]) -> Any:
    """Shows what `model` gives away about `private` to someone who has the model and `public`.

    A model may also be a module or a callable, and data `(images, labels)`, an array (public only) or a torch dataset.
    It gives an `AuditResult`, or a `Forecast` for a dry run.
    Raises `InputError` for bad input, before any training, and `GateFailed` as `fail_on` asks.
    """
    given = with_config(given)
    if given.get("dry_run"):
        return _rehearse(configure(AuditArguments, given, "--"))
    temporary = TemporaryFolder() if given.get("out") is None else None
    with unwinding_on_signals():
        try:
            with claim_run(temporary.path / "run" if temporary else Path(given["out"]).expanduser()) as work:
                arguments = configure(AuditArguments, given, "--")
                with plugged_in(arguments.plugins):
                    result = replace(audit_into(work, arguments), _keeps=temporary)
        except BaseException:
            if temporary is not None:
                temporary.remove()
            raise
    if (gate := result.record.gate) and gate.enforced and not gate.passed:
        raise GateFailed(result)
    return result


def _rehearse(given: AuditArguments) -> Forecast:
    """It writes nothing in `out`."""
    with unwinding_on_signals(), TemporaryFolder() as work, plugged_in(given.plugins):
        if given.out is not None:
            require_free(given.out, "run")
        check_settings(given)
        compute = Compute.choose(given.device, given.precision, given.plain)
        with repeatable(given.threads), Seed(0).as_global(compute.device):
            return _get_ready(given, Store(work, Ledger()), compute).forecast(given, compute)


@contextmanager
def claim_run(folder: Path) -> Iterator[Path]:
    with claim_folder(folder, "run") as work:
        mark_stale(folder)
        yield work


def audit_into(
    work: Path, given: AuditArguments, parent_work: Path | None = None, in_full: bool = False
) -> AuditResult:
    """`work` is from `claim_run`. Audits with one `parent_work` share their work. `in_full` skips no attack."""
    check_settings(given)
    compute = Compute.choose(given.device, given.precision, given.plain)
    if given.ray is not None and compute.device.index:
        raise InputError(f"--device {given.device}: Ray chooses each task's GPU. Use --device cuda.")
    shared = parent_work if given.reuse is None else claim_reuse(given.reuse)
    with repeatable(given.threads), Seed(0).as_global(compute.device):
        return backing_off(
            compute,
            lambda each: _examine(given, Store(work, Ledger(), shared=shared, parent=parent_work), each, in_full),
        )


def _get_ready(given: AuditArguments, store: Store, compute: Compute) -> Ready:
    start, inputs = time.perf_counter(), load_inputs(given, store, compute)
    run_checks(inputs, given, compute)
    keeper = Gatekeeper.of(given, inputs.classes.names, inputs.targets[0].classifier.outputs)
    target = expose(inputs.targets, inputs, given, store, compute)
    classes, are_public = _prepare(target, inputs, given, store, compute) if given.tests("class") else (None, False)
    return Ready(inputs, target, keeper, classes, are_public, time.perf_counter() - start)


def _examine(given: AuditArguments, store: Store, compute: Compute, in_full: bool) -> AuditResult:
    ready = _get_ready(given, store, compute)
    private, public = ready.inputs.private, ready.inputs.public
    if (len(private) + len(public)) * math.prod(private.size) < PIXELS_WORTH_A_FORECAST:
        return _carry_out(ready, given, store, compute, in_full)
    console.print((expected := ready.forecast(given, compute)).summary)
    end = time.perf_counter() + expected.seconds - ready.seconds
    with counting_down(lambda: end - time.perf_counter() - sum(store.ledger.spared.values())):
        return _carry_out(ready, given, store, compute, in_full)


def _carry_out(ready: Ready, given: AuditArguments, store: Store, compute: Compute, in_full: bool) -> AuditResult:
    inputs, target, (panel, planned) = ready.inputs, ready.target, ready.classes or (None, None)
    not_tested, members = {name: NOT_ASKED for name in get_args(Threat) if not given.tests(name)}, None
    try:
        members = examine_membership(target, inputs, given, store, compute) if given.tests("membership") else None
    except Untestable as error:
        if panel is None:
            raise InputError(f"Membership cannot be tested. {error}") from None
        not_tested["membership"] = str(error)
    findings, trial = Findings({}), None
    if panel and planned:
        with engine_for(given.ray, given.threads) as engine:
            trial = Trial(target, panel, given, engine)
            briefly = planned.starts_briefly and panel.trains_its_judge and not in_full
            findings = trial.run(planned.attacks, inputs.audited, () if in_full else planned.later, briefly)
            trial = replace(trial, panel=findings.panel or panel)
            findings.classes = with_positive_control(trial, planned.attacks, findings.classes)
    membership = members.result if members else None
    gate = ready.keeper.decide(findings.classes, findings.pooled, membership)
    results = results_of(target, inputs, given, compute, store.ledger.queries, membership, not_tested, gate)
    results = with_classes(results, trial, findings, ready.are_public) if trial else results
    results = replace(results, next_command=harden_command(given)) if has_leak(results) else results
    pictures = {name: each.reconstructions for name, each in findings.outcomes.items() if not each.templates}
    page = render_report(results, findings, members, given.private_images)
    table = as_csv(members, inputs, findings.nearness) if members else None
    publish(store.folder.parent, results, pictures, page, as_markdown(results), table)
    return AuditResult(store.folder.parent, results)


def _prepare(
    target: Exposed, inputs: Inputs, given: AuditArguments, store: Store, compute: Compute
) -> tuple[tuple[Panel, Plan], bool]:
    """For the class threat, with no long work. Also says whether the classes are no secret."""
    splits = Splits.of(inputs.private, inputs.public, given.effort, seed := Seed(given.seed))
    scale = Scale(
        size=inputs.public.size,
        channels=inputs.public.channels,
        outputs=target.models[0].classifier.outputs,
        classes=len(inputs.audited),
        public_images=len(splits.for_attacks),
    )
    if are_public := classes_are_public(inputs.targets[0], splits, store, compute):
        console.print(NO_SECRET)
    found = recognising(given, inputs, splits, store, compute)
    faulty, at_hand = target.gradient_fault is not None, (found.recogniser is not None, found.guide is not None)
    (planned := plan(given, scale, target.access, len(target.models), faulty, *at_hand)).check()
    store = store.within(given.seed, compute.describe())
    return (Panel(inputs, splits, found, planned.judge, store, seed, compute), planned), are_public
