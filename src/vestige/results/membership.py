"""The records of the membership threat."""

from vestige.results.base import Retired, Verdict, record


@record
class MembershipFigures:
    """Rates are fractions, and members are the positives. A rate is null where there are too few non-members for it."""

    auc: float
    auc_interval: tuple[float, float]
    auc_p_value: float
    tpr_at_1_percent_fpr: float | None
    tpr_at_1_percent_fpr_interval: tuple[float, float] | None
    tpr_p_value: float
    tpr_at_0_1_percent_fpr: float | None
    tpr_at_0_1_percent_fpr_interval: tuple[float, float] | None
    epsilon_lower_bound: float
    roc: list[tuple[float, float]]
    """False and true positive rates."""


@record
class MembershipControl:
    """The same attacks, on a model that is known to have memorised some of the members."""

    found: bool
    attack: str
    auc: float
    tpr_at_1_percent_fpr: float | None


@record
class Membership:
    verdict: Verdict
    reason: str
    attack: str
    """The strongest. The next three figures are each the highest of any attack."""
    auc: float
    tpr_at_1_percent_fpr: float | None
    epsilon_lower_bound: float
    claimed_epsilon: float | None
    members: int
    non_members: int
    copies: int
    """Test images that are also training images."""
    copies_named: Retired[list[str]] = None
    references: int
    has_own_references: bool
    queries: int
    attacks: dict[str, MembershipFigures]
    groups: dict[str, MembershipFigures] | None
    """The same for each patient or person."""
    blind: MembershipFigures
    """Without the model."""
    positive_control: MembershipControl | None
