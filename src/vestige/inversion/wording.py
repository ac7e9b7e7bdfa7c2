"""Says in one sentence what the verdicts on classes come to."""

from collections import Counter
from collections.abc import Sequence

from vestige.results import ClassResult, Pooled


def finding_of(classes: Sequence[ClassResult], models: int, pooled: Pooled | None = None) -> str:
    counts = Counter(described.verdict for described in classes)
    total, unsure = counts.total(), counts["inconclusive"]
    subject = "These models leak" if models > 1 else "This model leaks"

    def so_many(count: int) -> str:
        if total == 1:
            return "the one audited class"
        if count == total:
            return "both audited classes" if total == 2 else f"all {total:,} audited classes"
        return f"{count:,} of the {total:,} audited classes"

    if all(described.attack is None for described in classes):
        return "Only single inputs were recovered from their scores, so this audit cannot rule out a leak of classes."
    if counts["leaks"]:
        rest = f", and the audit is inconclusive for {unsure:,} more" if unsure else ""
        pictured = all(each.attacks[each.attack or ""].images for each in classes if each.verdict == "leaks")
        what = "recognisable images were rebuilt" if pictured else "an outsider could recognise real images"
        return f"{subject}: {what} {'for' if pictured else 'of'} {so_many(counts['leaks'])}{rest}."
    if unsure and pooled and pooled.leaks:
        return f"{subject} as a whole, though no single class is proven: {so_many(unsure)} may be exposed."
    if unsure:
        return f"The audit is inconclusive for {so_many(unsure)}, so it cannot rule out a leak."
    if counts["lookalikes_only"]:
        return (
            f"These attacks found only what public look-alikes already show, for {so_many(counts['lookalikes_only'])}; "
            "a stronger attack might find more."
        )
    return "These attacks detected no leak, which does not prove that there is none."
