"""`summary.md`: the result in a few lines, for a pull request."""

import re
from collections import Counter

from vestige.report.answers import answers_of
from vestige.report.wording import VERDICT_TITLES, untested, worst_first
from vestige.results import Results

MOST_CLASSES = 10


def escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$#@]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def as_markdown(results: Results) -> str:
    answers = answers_of(results)
    lines = [f"## {answers.headline}", ""]
    for question, sentences in answers.by_question.items():
        lines += [f"**{question}**  ", escaped(" ".join(sentences)), ""]
    if answers.command:
        # An indented block stays code whatever the command holds.
        lines += [f"    {' '.join(answers.command.splitlines())}", ""]
    uncleared = [each for each in worst_first(results.classes) if not each.is_cleared]
    if uncleared:
        counts = Counter[str](each.verdict for each in results.classes)
        lines += ["; ".join(f"{title}: {counts[verdict]:,}" for verdict, title in VERDICT_TITLES.items()) + ".", ""]
        lines += ["| Class | Verdict | Exposure | Why |", "|---|---|---|---|"]
        for each in uncleared[:MOST_CLASSES]:
            exposure = f"{each.exposure:,.0f}" if each.exposure else ""
            lines.append(
                f"| {escaped(each.name)} | {VERDICT_TITLES[each.verdict]} | {exposure} | {escaped(each.reason)} |"
            )
        lines.append("")
    lines += [f"- {escaped(caution)}" for caution in (*untested(results), *results.cautions.values())]
    run = results.run
    models = "; ".join(f"{each.name}, SHA-256 {(each.sha256 or 'unknown')[:12]}" for each in run.models)
    about = f"{models}. {run.access} access, {run.effort} effort, vestige {run.vestige}, {run.date}."
    return "\n".join([*lines, "", escaped(about), ""])
