"""The four answers with which the report, the summary and the terminal begin."""

from dataclasses import dataclass
from typing import Literal

from vestige.results import LEFT_OUT, Results
from vestige.results.base import VERDICTS

ACCESS_WORDS = {
    "white-box": "an outsider who holds the model's weights",
    "scores": "an outsider who sees only the model's scores",
    "labels": "an outsider who sees only the model's labels",
}


@dataclass(frozen=True)
class Answers:
    tone: Literal["leaks", "inconclusive", "not_detected"]
    headline: str
    by_question: dict[str, list[str]]
    command: str | None


def answers_of(results: Results) -> Answers:
    assert results.gate is not None
    gate = results.gate
    threats = sorted(results.threats.values(), key=lambda each: VERDICTS.index(each.verdict))
    harms = [each.harm for each in threats if each.harm]
    steps = [each.next_step for each in threats if each.next_step]
    scope = f"The audit acted as {ACCESS_WORDS[results.run.access]}"
    if results.run.max_queries:
        scope += f", for up to {results.run.max_queries:,} queries"
    tone: Literal["leaks", "inconclusive", "not_detected"]
    if gate.passed:
        tone = "not_detected"
        headline = "This model passes the release gate"
        release = [
            "Yes, but only because your policy accepts what was found." if gate.accepted else "Yes, by these tests."
        ]
        release += [*gate.accepted, f"{scope}."]
        release += [f"The {name} threat was not tested." for name in results.not_tested]
        harms += [each.shown for each in threats if each.shown]
        steps = ["Keep this report with the release, and audit again whenever the model or its data changes."]
        if results.run.effort == "quick":
            steps.insert(0, "This was a quick audit, so run one without --effort quick before a real release.")
    elif threats[0].verdict == "leaks":
        tone = "leaks"
        headline = "Do not release this model as it is"
        release = ["No. It does not pass the release gate.", *gate.failures, *gate.accepted, f"{scope}."]
    else:
        tone = "inconclusive"
        headline = "This model is not yet cleared for release"
        release = ["Not yet. It does not pass the release gate.", *gate.failures, *gate.accepted, f"{scope}."]
    if not gate.passed:
        untested = [(name, why) for name, why in results.not_tested.items() if why != LEFT_OUT]
        steps += [f"To test {name}: {why} To go without it, leave it out of --threat." for name, why in untested]
    by_question = {
        "What was found": [results.finding],
        "What harm it could do": harms or ["None was found, but the audit is not complete."],
        "May the model be released?": release,
        "What to do next": steps or ["Settle what keeps the model from passing, and audit again."],
    }
    return Answers(tone, headline, by_question, results.next_command)
