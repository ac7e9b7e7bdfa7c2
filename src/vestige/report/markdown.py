"""`summary.md`: the result in a few lines, for a pull request."""

import re
from collections import Counter

from vestige.report.wording import VERDICT_TITLES, gate_details, gate_sentence, untested, worst_first
from vestige.results import Results

MOST_CLASSES = 10


def escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$#@]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def as_markdown(results: Results) -> str:
    counts = Counter(each.verdict for each in results.classes)
    models = "; ".join(f"{each.name}, SHA-256 {(each.sha256 or 'unknown')[:12]}" for each in results.run.models)
    lines = [f"## {escaped(results.finding)}", "", f"**{gate_sentence(results)}**", ""]
    lines += [f"- {escaped(failure)}" for failure in gate_details(results)]
    if results.membership and results.membership.verdict == "not_detected":
        lines += ["", f"Membership: {escaped(results.membership.reason)}"]
    if counts:
        lines += ["", "; ".join(f"{title}: {counts[verdict]:,}" for verdict, title in VERDICT_TITLES.items()) + "."]  # type: ignore[index]
    if worst := [each for each in worst_first(results.classes) if each.verdict in ("leaks", "inconclusive")]:
        lines += ["", "| Class | Verdict | Exposure | Why |", "|---|---|---|---|"]
        for each in worst[:MOST_CLASSES]:
            exposure = f"{each.exposure:,.0f}" if each.exposure else ""
            lines.append(
                f"| {escaped(each.name)} | {VERDICT_TITLES[each.verdict]} | {exposure} | {escaped(each.reason)} |"
            )
    lines += ["", *(f"- {escaped(caution)}" for caution in (*untested(results), *results.cautions.values())), ""]
    run = results.run
    return "\n".join(
        [*lines, escaped(f"{models}. {run.access} access, {run.effort} effort, vestige {run.vestige}, {run.date}."), ""]
    )
