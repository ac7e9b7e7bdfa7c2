"""The records of the membership threat."""

from dataclasses import field
from typing import Literal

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
class MembershipCheck:
    """One check of the split or of the model's answers. A pass needs them all."""

    passed: bool
    finding: str
    advice: str = ""


@record
class MembershipClass:
    """One class's figures. Each is the highest of any attack, so luck raises it in a small class."""

    leaks: bool
    """Whether it is surely past a limit, allowing for the number of classes."""
    members: int
    non_members: int
    auc: float
    auc_interval: tuple[float, float]
    tpr_at_1_percent_fpr: float | None


@record
class MembershipWorst:
    """The highest figures of the images, the people and the classes, and the highest upper ends of their intervals."""

    auc: float
    auc_high: float
    tpr: float
    """At 1% false positives."""
    tpr_high: float


@record
class Membership:
    verdict: Verdict
    reason: str
    meaning: str = ""
    """How many training images or people an outsider could single out, and how often that claim would be right."""
    advice: str = ""
    """The next step."""
    attack: str
    """The strongest. The next three figures are each the highest of any attack."""
    auc: float
    tpr_at_1_percent_fpr: float | None
    epsilon_lower_bound: float
    claimed_epsilon: float | None
    claim_assumes_public_start: bool = False
    """Whether that ε holds only if the weights that training began with never saw the private data."""
    training_accuracy: float | None = None
    """On the members. For a multi-label model, all of an image's labels must be right."""
    test_accuracy: float | None = None
    members: int
    non_members: int
    copies: int
    """Test images that are also training images."""
    copies_named: Retired[list[str]] = None
    near_copies: int = 0
    """Test images that are slightly changed training images."""
    examined: float | None = None
    """The share of the training images whose class had both members and non-members."""
    references: int
    reference_kind: Literal["small", "own", "given"] | None = None
    has_own_references: bool
    queries: int
    attacks: dict[str, MembershipFigures]
    groups: dict[str, MembershipFigures] | None
    """The same for each patient or person."""
    by_class: dict[str, MembershipClass] = field(default_factory=dict)
    """The most exposed class comes first."""
    worst: MembershipWorst | None = None
    """What the gate holds against its limits."""
    checks: dict[str, MembershipCheck] = field(default_factory=dict)
    is_bounded: bool = False
    """Whether every check passed and the control was found, so that the upper ends hold."""
    blind: MembershipFigures
    """Without the model."""
    positive_control: MembershipControl | None
