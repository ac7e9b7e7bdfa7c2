"""The membership attacks by name, and the access that each needs."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from vestige.core.registry import Registry
from vestige.errors import InputError
from vestige.membership.attacks.confidence import confidence
from vestige.membership.attacks.label_only import label_only
from vestige.membership.attacks.lira import lira_offline, lira_online
from vestige.membership.attacks.loss import loss
from vestige.membership.attacks.mixture import mixture
from vestige.membership.attacks.rmia import rmia
from vestige.membership.signals import Signals
from vestige.settings import Access


@dataclass(frozen=True)
class MembershipAttack:
    """A way to score each image, higher for a likelier member, with what it needs."""

    score: Callable[[Signals], Tensor]
    access: Access = "scores"
    is_online: bool = False
    """Whether it needs references that learnt each image."""

    def scores_of(self, signals: Signals, name: str) -> Tensor:
        """Refuses scores that would pass for an attack which finds nothing."""
        scores = self.score(signals)
        if not isinstance(scores, Tensor) or scores.shape != signals.answers.log_odds.shape or scores.isnan().any():
            raise InputError(f"The membership attack {name} must give a tensor with a number for each image.")
        return scores.detach()


MEMBERSHIP_ATTACKS: Registry[MembershipAttack] = Registry(
    "membership attack",
    {
        "loss": MembershipAttack(loss),
        "confidence": MembershipAttack(confidence),
        "rmia": MembershipAttack(rmia),
        "lira_offline": MembershipAttack(lira_offline),
        "lira_online": MembershipAttack(lira_online, is_online=True),
        "mixture": MembershipAttack(mixture),
        "label_only": MembershipAttack(label_only, "labels"),
    },
)


def chosen_attacks(names: tuple[str, ...] | None, access: Access) -> dict[str, MembershipAttack]:
    """Returns the attacks to run. Where there are scores, labels alone would cost more queries and find less."""
    offered = "labels" if access == "labels" else "scores"
    attacks = {name: MEMBERSHIP_ATTACKS[name] for name in names or MEMBERSHIP_ATTACKS}
    if not names:
        return {name: each for name, each in attacks.items() if each.access == offered}
    if offered == "labels" and (denied := [name for name, each in attacks.items() if each.access != offered]):
        raise InputError(f"membership.attacks: {denied[0]} needs scores, and this audit has only labels.")
    return attacks
