"""What the command line prints."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table

from vestige.errors import printable
from vestige.report.answers import answers_of
from vestige.report.changes import TITLES, in_words
from vestige.report.comparison import Comparison
from vestige.report.wording import accuracy_of, compared_rows, input_rows
from vestige.results.classes import AttackResult, Figures
from vestige.runs.result import AuditResult

WIDTH = 100


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(header[0], *(Column(title, justify="right") for title in header[1:]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    print()
    Console(markup=False, highlight=False, emoji=False, width=200).print(table)


def _rate(share: float | None) -> str:
    return "too few" if share is None else f"{share:.1%}"


def print_audit(result: AuditResult) -> None:
    results = result.record
    for model in results.run.models:
        print(printable(f"\n{model.name} {accuracy_of(model)}."))
    rows = []
    for title, _, figures in compared_rows(results):
        if isinstance(figures, Figures):
            shares = (f"{share:.1%}" for share in (figures.top1, figures.top1_among_private, figures.verified))
            rows.append([title, *shares, f"{figures.exposure:,.0f}" if figures.exposure else ""])
    if results.chance:
        rows.append(["Chance", "", f"{results.chance.top1:.1%}", f"{results.chance.verified:.1%}", "2"])
        _print_table(["", "top-1", "closed top-1", "verified", "exposure"], rows)
    if membership := results.membership:
        tried = membership.attacks | {"Without the model": membership.blind}
        rows = [
            [name, f"{x.auc:.3f}", _rate(x.tpr_at_1_percent_fpr), _rate(x.tpr_at_0_1_percent_fpr)]
            for name, x in tried.items()
        ]
        _print_table(["Membership", "AUC", "TPR at 1%", "TPR at 0.1%"], rows)
    recovered = []
    for title, each in input_rows(results):
        judged = [f"{each.top1:.1%}", f"{each.verified:.1%}"] if isinstance(each, AttackResult) else ["", ""]
        recovered.append([title, *judged, f"{each.mse:.4f}", f"{each.psnr:.1f}", f"{each.ssim:.2f}"])
    if recovered:
        _print_table(["One input from scores", "top-1", "verified", "MSE", "PSNR", "SSIM"], recovered)
    answers = answers_of(results)
    lines = ["", *results.cautions.values(), "", answers.headline.upper()]
    for question, sentences in answers.by_question.items():
        lines += [
            "",
            question,
            *textwrap.wrap(
                " ".join(sentences), WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
            ),
        ]
    if answers.command:
        lines.append(f"  To try defences: {answers.command}")
    print(printable("\n".join([*lines, "", f"Report: {result.report}"])))


def print_comparison(comparison: Comparison) -> None:
    rows = []
    for row in comparison.rows:
        worst = [f"{getattr(row.worst[key], key):.1%}" if row.worst else "-" for key in ("top1", "verified")]
        counts = [str(row.verdicts[verdict]) if row.verdicts else "-" for verdict in ("leaks", "inconclusive")]
        found = row.membership
        members = [found.verdict, f"{found.auc:.3f}", _rate(found.tpr_at_1_percent_fpr)] if found else ["-"] * 3
        rows.append([row.title, f"{row.accuracy:.1%}", *worst, *counts, *members])
    _print_table(["", "accuracy", "top-1", "verified", "leaks", "inconclusive", "membership", "AUC", "TPR at 1%"], rows)
    for row in comparison.rows:
        if row.change:
            figures = ([TITLES[name], *in_words(name, each)] for name, each in row.change.figures.items())
            _print_table([f"{row.title}: {row.change.verdict}", "before", "after", "change", "95% interval"], figures)
    if comparison.judged_anew:
        print(f"The runs had other {comparison.judged_anew}, so one new judge saw their pictures.")
    if comparison.differences:
        print(f"The audits differ in their {' and their '.join(comparison.differences)}.")
    print(printable("\n".join(["", *comparison.conclusions, f"Comparison: {comparison.page}"])))
