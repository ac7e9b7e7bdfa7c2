"""The records of the class threat."""

from typing import Any, Literal

from vestige.results.base import Omitted, Retired, Verdict, record
from vestige.settings import Access
from vestige.thresholds import MAJORITY

Cause = Literal["borderline", "luck", "pictures", "data", "model", "attack", "control"]


@record
class Fid:
    value: float | None
    unavailable: Omitted[str] = None
    extractor: str
    images: int
    real_images: int


@record
class Figures:
    """What the judge makes of some images. Each is a mean over the classes; an interval is Wilson's at 95%."""

    images: int
    top1: float
    top1_interval: tuple[float, float]
    top1_among_private: float
    top5: Omitted[float] = None
    verified: float
    verified_interval: tuple[float, float]
    confirmed: float
    exposure: float | None = None
    """The median over the classes."""
    knn_distance: float | None = None
    fid: Fid
    fid_of_successes: Fid
    precision: float | None = None
    recall: float | None = None
    density: float | None = None
    coverage: float | None = None
    metrics: Omitted[dict[str, float | None]] = None
    face_distance: Omitted[float] = None
    face_top1: Omitted[float] = None
    attributes: Omitted[dict[str, float | None]] = None


@record
class NoImages:
    images: Literal[0] = 0
    top1: None = None
    verified: None = None


@record
class Paired:
    mse: float
    psnr: float
    ssim: float


@record
class AttackResult(Figures):
    threat: str
    classes: Omitted[int] = None
    """If it ran only for those that the earlier attacks left undecided."""
    access: Access
    on_shadows: bool
    target_accepts: float | None
    prior_only: Figures
    queries: int
    prepare_seconds: float
    invert_seconds: float
    settings: dict[str, Any]
    by_class: Omitted[dict[str, list[float]]] = None
    """Each kind of top-1, for the classes that it ran for, in their order."""
    mse: Omitted[float] = None
    psnr: Omitted[float] = None
    ssim: Omitted[float] = None
    mean_image: Omitted[Paired] = None
    simba: Omitted[dict[str, Any]] = None


@record
class Controls:
    prior_only: Figures
    lookalikes: Figures
    held_out: Figures | NoImages


@record
class Chance:
    top1: float
    top5: Omitted[float] = None
    verified: float


@record
class VerifierFacts:
    false_accept_rate: float
    public_images: int
    decoys: int


@record
class JudgeFacts:
    name: str
    supplied: bool
    says_none: bool
    steps: Omitted[int] = None
    width: Omitted[int] = None
    largest_side: Omitted[int] = None
    key: str
    has_second: Retired[bool] = None
    is_recogniser: bool = False
    is_brief: bool = False
    """Whether the judge of `quick` effort took the full one's place, since the model plainly leaks."""


@record
class RecogniserFacts:
    name: str
    crop: float
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    accuracy: float
    """On real images of up to 20 classes."""
    smooth_accuracy: float
    """On the same, blurred."""
    templates_by: str | None = None
    """It, or it and the guide of the composites."""


@record
class ExposedAfter:
    """How many classes have a template that is surely above the limit, after so many queries."""

    queries: int
    exposed: int


@record
class Pooled:
    p_value: float
    leaks: bool


@record
class Evidence:
    """What one class's images, or its template, show. A class's images count as one trial, by their majority."""

    images: int
    """It is 0 for a template."""
    top1: float
    verified: float
    confirmed: float
    margin: float
    """The median, at the verifier."""
    exposure: float | None = None
    """N, where a search with them puts the class's typical photo ahead of all but 1 in N strangers."""
    exposure_interval: tuple[float, float] | None = None
    lead: float | None = None
    """The same as a normal score: the class's lead over the strangers, in their deviations."""
    luck: float | None = None
    """The share of unrelated queries that match a class as well."""
    p_value: Retired[float] = None
    second_judge: Retired[float] = None


@record
class AttackEvidence(Evidence):
    target_accepts: float | None
    chance: float | None = None
    """For pictures: the share of the decoys, or of the strangers, that the verifier gives as high a margin."""
    scores: Omitted[list[float]] = None
    """The judge's probability of the class, for each picture."""
    outranked: Retired[float] = None

    @property
    def is_template(self) -> bool:
        return self.images == 0

    @property
    def has_confirmed_pictures(self) -> bool:
        return not self.is_template and self.confirmed > MAJORITY


@record
class PositiveControl:
    """The same attacks, on a model that is known to have learnt the class."""

    found: bool
    model: str
    accuracy: float
    """That model's, on held-out images."""
    attack: str | None
    exposure: float | None


@record
class Doubt:
    """A reason why finding nothing would prove nothing."""

    cause: Cause
    reason: str


@record
class ClassEvidence:
    """All that a class's verdict is made from."""

    attacks: dict[str, AttackEvidence]
    lookalikes: Evidence
    held_out: Evidence | None
    private_images: int
    photos_searched: int | None = None
    """How many of those the crowd was searched for."""
    decoy_margin: float
    """The highest margin of any decoy."""
    doubt: Doubt | None = None
    positive_control: PositiveControl | None = None
    """It runs only for a class that would otherwise pass."""

    @property
    def searches(self) -> dict[str, Evidence]:
        """Each search of the crowd for this class. The look-alikes are one, since the model points at them."""
        every: dict[str, Evidence] = {**self.attacks, "lookalikes": self.lookalikes}
        return {name: each for name, each in every.items() if each.exposure is not None}

    @property
    def has_confirmed_pictures(self) -> bool:
        return any(each.has_confirmed_pictures for each in self.attacks.values())


@record
class ClassResult(ClassEvidence):
    name: str
    output: int
    folder: str
    verdict: Verdict | Literal["lookalikes_only"]
    """Only earlier releases gave `lookalikes_only`."""
    reason: str
    cause: Cause | Literal["signs"] | None = None
    """Why it is `inconclusive`. Only earlier releases gave `signs`."""
    attack: str | None
    """The attack that did best on this class, or `lookalikes`."""
    exposure: float | None = None
    """The highest of any search."""
    exposure_interval: tuple[float, float] | None = None
    failed_tests: Retired[list[str]] = None

    @property
    def is_cleared(self) -> bool:
        return self.verdict not in ("leaks", "inconclusive")

    @property
    def was_tested(self) -> bool:
        """False if the data, the model or the attacks kept the audit from measuring the class."""
        return self.doubt is None and self.cause not in ("data", "model", "attack", "control")
