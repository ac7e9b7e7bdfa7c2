"""One verdict for the model. Nearly every model leaks a little, so a leak must be large as well as certain."""

from collections.abc import Mapping
from dataclasses import dataclass

from vestige.options import GateSettings
from vestige.results.base import Verdict
from vestige.results.membership import MembershipFigures

FALSE_ALARM_RATE = 0.01
SIGN_RATE = 0.05
BLIND_LIMITS = GateSettings(membership_auc=0.55)
REMEDY = "Fewer epochs, more augmentation or more data lessen that, and DP-SGD bounds it."
Attacks = Mapping[str, MembershipFigures]


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str


def is_leak(figures: MembershipFigures, limits: GateSettings, rate: float) -> bool:
    by_tpr = (figures.tpr_at_1_percent_fpr or 0) > limits.membership_tpr and figures.tpr_p_value <= rate / 2
    return by_tpr or (figures.auc > limits.membership_auc and figures.auc_p_value <= rate / 2)


def strongest(attacks: Attacks, limits: GateSettings) -> str:
    def excess(each: MembershipFigures) -> tuple[bool, float, float]:
        return is_leak(each, limits, FALSE_ALARM_RATE / len(attacks)), each.tpr_at_1_percent_fpr or 0, each.auc

    return max(attacks, key=lambda name: excess(attacks[name]))


def decide(
    images: Attacks, groups: Attacks, blind: MembershipFigures, limits: GateSettings, doubt: str | None
) -> Decision:
    """A pass stands only once a positive control has been found. `doubt` is why finding nothing would mean nothing."""
    if is_leak(blind, BLIND_LIMITS, FALSE_ALARM_RATE):
        return Decision(
            "inconclusive",
            f"The training and test images differ: without the model, they are told apart with an AUC of "
            f"{blind.auc:.2f}. Give test images that were split off at random. If several images show one patient, "
            "add a `group` column.",
        )
    for what, attacks in (("images", images), ("people or groups", groups)):
        if any(is_leak(each, limits, FALSE_ALARM_RATE / (len(images) + len(groups))) for each in attacks.values()):
            best = attacks[strongest(attacks, limits)]
            rate = best.tpr_at_1_percent_fpr
            caught = f" It picks out {rate:.1%} of them while wrongly accusing 1% of others." if rate else ""
            return Decision(
                "leaks",
                f"An attack tells which {what} were trained on, with an AUC of {best.auc:.2f}.{caught} {REMEDY}",
            )
    if doubt:
        return Decision("inconclusive", doubt)
    bounds = [each.tpr_at_1_percent_fpr_interval for each in images.values()]
    tpr, auc = max(each[1] if each else 1 for each in bounds), max(each.auc_interval[1] for each in images.values())
    more = "Give more test images, or raise membership.images or --max-queries if those cut them short."
    if None in bounds:
        seen = max(each.auc for each in images.values())
        past = f"An attack has an AUC of {seen:.2f}, past the limit but not yet certain. " * (
            seen > limits.membership_auc
        )
        lack = "A rate of 1% false positives takes 100 non-members, and the images of one person count as one."
        return Decision("inconclusive", f"{past}{lack} {more}")
    if tpr > limits.membership_tpr or auc > limits.membership_auc:
        reach = f"an AUC of {auc:.2f}, and {tpr:.1%} of the members at 1% false positives"
        return Decision("inconclusive", f"The leak may be past the limit: the intervals reach {reach}. {more}")
    if any(is_leak(each, limits, SIGN_RATE) for each in groups.values()):
        return Decision("inconclusive", f"There are signs that people or groups can be told apart. {more}")
    return Decision(
        "not_detected",
        f"At 1% false positives, these attacks pick out at most {tpr:.1%} of the members, and their AUC is at most "
        f"{auc:.2f}. Both are within the limits.",
    )
