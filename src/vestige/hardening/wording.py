"""Says in plain words what `harden` found, and what to do next."""

from dataclasses import replace

from vestige.hardening.by_serving import USUAL_QUERY_LIMIT
from vestige.hardening.search import Attempt, Search, passes_gate
from vestige.inputs.enrolling import why_no_verifier
from vestige.report.next_step import FROM_PYTHON, harden_command, has_leak
from vestige.results import LEFT_OUT, Results

CHANGES = {
    "worse": "It leaks more.",
    "mixed": "It leaks more, in some respect.",
    "no change": "It leaks about as much.",
    "unclear": "It was not shown to leak less.",
}


def objection_to(attempt: Attempt, original_accuracy: float) -> str | None:
    """Returns why a candidate cannot be recommended, whatever the others show."""
    if attempt.is_too_costly:
        return f"It costs {100 * (original_accuracy - attempt.accuracy):.1f} points of accuracy."
    if attempt.hides_gradients:
        return "It hides the model's gradients, which protects nothing."
    if attempt.change is None:
        return f"Its loss alone still tells the training images apart, with an AUC of {attempt.loss_auc:.2f}."
    return None if attempt.helps else CHANGES[attempt.change.verdict]


def finding_of(search: Search, best: Attempt | None) -> str:
    before = search.before.record
    if passes_gate(before):
        return f"The model passes the release gate as it is, so no defence was tried. {before.finding}"
    if not has_leak(before):
        return f"The model fails the release gate, but no leak was proved, so no defence was tried. {before.finding}"
    if _releases_leaking_classes(search) and not search.attempts:
        return f"{before.finding} No known defence hides the classes from someone who has the weights."
    if not search.attempts:
        return f"{before.finding} No defence applies to this model, so none was tried."
    if best is None:
        give_up = search.original.options.give_up
        return f"{before.finding} No defence clearly lessened that for {give_up:g} points of accuracy or less."
    assert best.deciding_audit is not None
    effects = _effects(before, best.deciding_audit.record)
    effects.append(f"accuracy goes from {search.accuracy:.1%} to {best.accuracy:.1%}")
    gate = "It then passes the release gate" if best.passes else "It still fails the release gate"
    limit = query_limit_of(best)
    condition = "" if limit is None else f", for an outsider with {limit:,} queries"
    return f"The remedy is to {_remedy(best)}. With it, {', and '.join(effects)}. {gate}{condition}."


def query_limit_of(attempt: Attempt) -> int | None:
    """Returns the queries that a served candidate was attacked with: the budget, or else what the attacks took."""
    if not attempt.candidate.is_black_box or attempt.deciding_audit is None:
        return None
    results = attempt.deciding_audit.record
    queries = [each.queries for each in results.attacks.values()]
    if results.membership is not None:
        queries.append(results.membership.queries)
    return attempt.candidate.max_queries or max(queries)


def next_step_of(search: Search, best: Attempt | None) -> str:
    before = search.before.record
    if passes_gate(before):
        return "Release it as it was audited, and audit it again whenever it is retrained."
    if not has_leak(before):
        return f"Give the audit what it lacks, and run it again. {_failures(before)}"
    if best is not None and best.passes:
        limit = query_limit_of(best)
        if limit is None:
            return "Release the new weights in place of the old ones."
        return f"Serve the delivered module and nothing else, and let no outsider make more than {limit:,} queries."
    latest = best.deciding_audit.record if best is not None and best.deciding_audit is not None else before
    if search.original.leaks_classes(latest):
        return _against_classes(search)
    if "membership" in latest.threats and latest.threats["membership"].verdict == "leaks":
        return _against_membership(search)
    if any(reason != LEFT_OUT for reason in latest.not_tested.values()) or latest.classes:
        return f"No leak is left that was proved, but the gate needs more. {_failures(latest)}"
    return f"No leak is left that was proved. Raise --give-up, or give the audit what it lacks. {_failures(latest)}"


def next_command_of(search: Search, best: Attempt | None) -> str | None:
    """Returns the command that tries serving, for weights whose classes leak."""
    if not _releases_leaking_classes(search) or (best is not None and best.passes):
        return None
    options = search.original.options
    limit = options.max_queries or USUAL_QUERY_LIMIT
    command = harden_command(replace(options, max_queries=limit), "labels")
    if command == FROM_PYTHON:
        return f'vestige.harden(model, ..., access="labels", max_queries={limit})  # with the other arguments as now'
    return command


def _releases_leaking_classes(search: Search) -> bool:
    return search.original.options.access == "white-box" and search.original.leaks_classes(search.before.record)


def _against_classes(search: Search) -> str:
    original = search.original
    lack = why_no_verifier(original.inputs, original.options)
    if _releases_leaking_classes(search):
        needs = "" if lack is None else f" That needs {lack}."
        return (
            "Releasing these weights gives the classes away. If the model can be served instead, run harden again "
            f"with --access labels.{needs} If the classes are no secret, or all have agreed, run it with "
            "--threat membership."
        )
    if lack is not None:
        return (
            f"Do not serve it to outsiders yet. Only a verifier has been seen to hide classes, and that needs {lack}."
        )
    return (
        "Do not serve it to outsiders yet. Run harden again with a higher --give-up, which allows a stricter "
        "verifier, with a lower --max-queries that you can enforce, or with a better --recogniser."
    )


def _against_membership(search: Search) -> str:
    reason = search.original.why_untrainable()
    if reason is not None:
        return f"Train it again yourself, for fewer epochs or under vestige.defend, since harden cannot. {reason}"
    return "Do not release it yet. Raise --give-up, train on more images, or start from a pretrained network."


def _failures(results: Results) -> str:
    return " ".join(results.gate.failures if results.gate else ())


def _remedy(attempt: Attempt) -> str:
    candidate = attempt.candidate
    steps = []
    if candidate.training is not None:
        steps.append(f"retrain with {candidate.defence} for {candidate.training.epochs:g} epochs")
    if candidate.access == "labels":
        steps.append("serve only labels")
    if candidate.outputs.get("verify"):
        steps.append("answer only where the recogniser confirms the class")
    if candidate.outputs.get("unknown"):
        steps.append('answer "unknown" where the model is unsure')
    return ", and ".join(steps)


def _effects(before: Results, after: Results) -> list[str]:
    effects = []
    if after.classes:
        leaking = [sum(each.verdict == "leaks" for each in results.classes) for results in (before, after)]
        unsure = sum(each.verdict == "inconclusive" for each in after.classes)
        effect = f"of {len(after.classes):,} classes, {leaking[0]:,} leaked and now {leaking[1]:,} do"
        effects.append(f"{effect}, with {unsure:,} more not cleared" if unsure else effect)
    if before.membership is not None and after.membership is not None:
        effects.append(
            f"an attack tells a training image from another {after.membership.auc:.0%} of the time, in place of "
            f"{before.membership.auc:.0%} (a guess gets 50%)"
        )
    return effects
