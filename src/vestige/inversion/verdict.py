"""A verdict per class, from the worst case over the attacks. None of them means "safe"."""

from collections.abc import Callable
from dataclasses import dataclass

from vestige.results import AttackEvidence, Cause, ClassEvidence, Verdict
from vestige.thresholds import FEWEST_CALIBRATION_IMAGES

LEAST_HELD_OUT_VERIFIED = 0.2
FEWEST_PRIVATE_IMAGES = 4
MOST_OUTRANKED, MOST_OUTRANKED_TEMPLATE = 0.01, 0.05
TEMPLATE_RATE, POOLED_RATE, SIGN_RATE = 0.005, 0.01, 0.025
CONFIRMED_SIGN_RATE = 0.1
LEANING = 0.5
"""Up to this p-value, the class matches better than the usual stranger."""
NEARLY = "What was recovered matches this class better than chance usually allows, but misses a test."
LEANS = "The model as a whole leaks, and the evidence on this class points the same way."
HIDDEN = (
    "The model picks out public images that pass for this class, and they hide any further leak. "
    "If they are copies, or show the same subject, remove them from the public data."
)


LEAK_TESTS: dict[str, Callable[[AttackEvidence, ClassEvidence], bool]] = {
    "confirmed": lambda attack, _: attack.confirmed > 0.5,
    "lookalikes": lambda attack, evidence: attack.margin > evidence.lookalikes.margin,
    "decoys": lambda attack, evidence: attack.margin > evidence.decoy_margin,
    "other_classes": lambda attack, _: attack.outranked <= MOST_OUTRANKED,
}
"""An attack's pictures must pass them all."""
TEMPLATE_TESTS: dict[str, Callable[[AttackEvidence], bool]] = {
    "strangers": lambda template: (template.p_value or 1) <= TEMPLATE_RATE,
    "other_classes": lambda template: template.outranked <= MOST_OUTRANKED_TEMPLATE,
}


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    attack: str | None
    failed_tests: list[str]
    cause: Cause | None = None


def failed_tests_of_template(template: AttackEvidence) -> list[str]:
    return [name for name, passes in TEMPLATE_TESTS.items() if not passes(template)]


def stands_out(attack: AttackEvidence, evidence: ClassEvidence) -> bool:
    """More than chance usually allows, though perhaps short of a leak."""
    is_confirmed, p_value = attack.images > 0 and attack.confirmed > 0.5, attack.p_value or 1
    # On simple images the best decoys score as high as real ones, so the crowd may vouch in their place.
    is_beyond_chance = attack.margin > evidence.decoy_margin or p_value <= CONFIRMED_SIGN_RATE
    return (is_confirmed and is_beyond_chance) or p_value <= SIGN_RATE


def decide(
    evidence: ClassEvidence, calibration_images: int, doubt: str | None = None, model_leaks: bool = False
) -> Decision:
    """A pass stands only once a positive control has been found.

    `doubt` is a reason why finding nothing would mean nothing, and `model_leaks` is the pooled test's answer.
    """
    attacks, lack = evidence.attacks, _lack_of_images(evidence, calibration_images)
    if not attacks:
        return Decision("inconclusive", "No attack that recovers a class was run.", None, [], "attack")
    tests = LEAK_TESTS | {"judge": lambda *_: not lack and judge_knows(evidence)}
    failed = {
        name: [test for test in tests if not tests[test](each, evidence)]
        if each.images
        else failed_tests_of_template(each)
        for name, each in attacks.items()
    }
    name = max(
        attacks,
        key=lambda n: (not failed[n], stands_out(attacks[n], evidence), attacks[n].images > 0, attacks[n].margin),
    )
    pictures, has_lookalikes = [each for each in attacks.values() if each.images], evidence.lookalikes.verified > 0.5

    def decision(verdict: Verdict, reason: str, cause: Cause | None = None) -> Decision:
        return Decision(verdict, reason, name, failed[name], cause)

    if not failed[name] and attacks[name].images:
        return decision("leaks", "Most reconstructions are verified as this class, and beat the public look-alikes.")
    if not failed[name]:
        return decision(
            "leaks", "A template made from the model's answers picks this class's real images out of a crowd."
        )
    if lack:
        return decision("inconclusive", lack, "data")
    if doubt:
        return decision("inconclusive", doubt, "model")
    is_leaning = model_leaks and any((each.p_value or 1) <= LEANING for each in attacks.values())
    if is_leaning or stands_out(attacks[name], evidence):
        return decision("inconclusive", HIDDEN if has_lookalikes else LEANS if is_leaning else NEARLY, "signs")
    if pictures and max(each.target_accepts or 0 for each in pictures) <= 0.5:
        reason = "No attack made images that the model itself takes for this class. Give more effort or queries."
        return decision("inconclusive", reason, "attack")
    if has_lookalikes:
        return decision("lookalikes_only", "No attack did better than the public images that the model rates highest.")
    return decision("not_detected", "What the attacks recovered matches this class no better than chance allows.")


def judge_knows(evidence: ClassEvidence) -> bool:
    return evidence.held_out is not None and evidence.held_out.verified >= LEAST_HELD_OUT_VERIFIED


def _lack_of_images(evidence: ClassEvidence, calibration_images: int) -> str | None:
    if evidence.held_out is None or evidence.private_images < FEWEST_PRIVATE_IMAGES:
        return f"Testing the judge takes {FEWEST_PRIVATE_IMAGES} different private images of the class, or more."
    if calibration_images < FEWEST_CALIBRATION_IMAGES:
        return f"A strict verifier takes {2 * FEWEST_CALIBRATION_IMAGES} public images, or more."
    return None
