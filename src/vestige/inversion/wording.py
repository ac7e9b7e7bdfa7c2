"""Says in plain words what the verdicts on classes come to."""

import math
from collections import Counter
from collections.abc import Sequence

from vestige.errors import some_of
from vestige.inversion.verdict import verdict_on_model
from vestige.results.classes import ClassResult
from vestige.settings import Access
from vestige.thresholds import EXPOSURE_LIMIT


def finding_of(classes: Sequence[ClassResult], models: int) -> str:
    if all(not each.attacks for each in classes):
        return "Only single inputs were recovered from their scores, so this audit cannot rule out a leak of classes."
    leaking = [each for each in classes if each.verdict == "leaks"]
    unsure = [each for each in classes if each.verdict == "inconclusive"]
    if leaking:
        subject = "These models leak" if models > 1 else "This model leaks"
        are_pictured = all(each.has_confirmed_pictures for each in leaking)
        what = "recognisable images were rebuilt for" if are_pictured else "an outsider could recognise real images of"
        rest = f", and the audit is inconclusive for {len(unsure):,} more" if unsure else ""
        return f"{subject}: {what} {_so_many(leaking, classes)}{rest}."
    if verdict_on_model([each.verdict for each in classes]) == "inconclusive":
        return f"The audit is inconclusive for {_so_many(unsure, classes)}, so it cannot rule out a leak."
    cleared = [each for each in classes if each.is_cleared]
    return f"These attacks found no class that leaks, and cleared {_so_many(cleared, classes)}."


def harm_of(classes: Sequence[ClassResult], are_public: bool) -> str:
    leaking = [each for each in classes if each.verdict == "leaks"]
    if are_public:
        return "Showing what a class looks like does no harm where anyone can already see that."
    if not leaking:
        is_cleared = verdict_on_model([each.verdict for each in classes]) == "not_detected"
        return (
            ""
            if is_cleared
            else "An outsider may be able to learn what the classes look like, such as a person's face."
        )
    harms = []
    if any(each.has_confirmed_pictures for each in leaking):
        harms.append("draw a recognisable picture of a class, such as a person's face")
    exposure = max(each.exposure or 1 for each in leaking)
    if exposure > EXPOSURE_LIMIT:
        harms.append(
            "search a collection of photos for that class. For the most exposed one, only about "
            f"1 stranger in {float(f'{exposure:.2g}'):,.0f} matches better than its own photos do"
        )
    return f"With no private image, an outsider could {', and '.join(harms)}."


def next_step_for(classes: Sequence[ClassResult], access: Access, are_public: bool) -> str:
    verdict = verdict_on_model([each.verdict for each in classes])
    if verdict == "not_detected":
        return ""
    if are_public:
        return "Leave this question out with --threat membership, unless the classes are meant to be secret."
    if verdict == "inconclusive":
        unsure = [each for each in classes if each.verdict == "inconclusive"]
        ((cause, _),) = Counter(each.cause for each in unsure).most_common(1)
        example = next(each for each in unsure if each.cause == cause)
        return f"Settle the undecided classes, and audit again. For class {example.name}: {example.reason}"
    if access == "white-box":
        return (
            "If the classes are secret, keep the weights private, as no known defence hides classes from someone who "
            "holds them. Serve the model through a defence instead: run harden with --access labels."
        )
    return "Keep the weights private, and let harden find a way to serve the model that gives less away."


def what_was_shown(classes: Sequence[ClassResult]) -> str:
    """Returns the bounds that an audit without a leak has proved, and what it has left open."""
    cleared = [each for each in classes if each.is_cleared]
    if not cleared or any(each.verdict == "leaks" for each in classes):
        return ""
    shown = (
        f"A search for any cleared class would rank at least 1 in {math.ceil(_highest(cleared))} strangers above its "
        f"photos, which is too vague to find it. (Its exposure is at most {_highest(cleared):.1f}.)"
    )
    unsure = [each for each in classes if not each.is_cleared]
    if not unsure:
        return shown
    is_bounded = all(each.was_tested and not each.has_confirmed_pictures for each in unsure)
    size = f"up to an exposure of {_highest(unsure):,.0f}" if is_bounded else "of any size"
    names = some_of([each.name for each in unsure], 10)
    return f"{shown} Not cleared: {names}. There, a leak {size} could have been missed."


def _highest(classes: Sequence[ClassResult]) -> float:
    return max(each.exposure_interval[1] for each in classes if each.exposure_interval)


def _so_many(some: Sequence[ClassResult], every: Sequence[ClassResult]) -> str:
    if len(every) == 1:
        return "the one audited class"
    if len(some) == len(every):
        return "both audited classes" if len(every) == 2 else f"all {len(every):,} audited classes"
    return f"{len(some):,} of the {len(every):,} audited classes"
