"""What `results.json` holds. docs/results.schema.json is made from these types."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform

from pydantic import ConfigDict, Field, TypeAdapter, with_config

from vestige.errors import InputError, summary_of
from vestige.settings import Access, Effort

T = TypeVar("T")

FORMAT = 1
LEFT_OUT = "--threat left it out."
"""The reason in `not_tested` for a threat that the user did not ask for."""
Verdict = Literal["leaks", "lookalikes_only", "not_detected", "inconclusive"]
Cause = Literal["signs", "data", "model", "attack", "control"]
Omitted = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""A key that is left out where it does not apply."""
VERDICTS: tuple[Verdict, ...] = "leaks", "inconclusive", "lookalikes_only", "not_detected"
"""Worst first."""


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=VERDICTS.index)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    return with_config(ConfigDict(use_attribute_docstrings=True))(dataclass(frozen=True, kw_only=True)(cls))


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
    has_second: bool = False
    """Only releases up to 0.2.0 had a second judge."""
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
class Pooled:
    """Whether what was recovered, over all the classes, matches its own class more than chance allows."""

    p_value: float
    leaks: bool


@record
class Evidence:
    """How one class's images fared. They count as one trial, decided by their majority."""

    images: int
    top1: float
    verified: float
    confirmed: float
    margin: float
    """The median."""
    second_judge: float | None = None
    """The share that it names, if there is one."""
    exposure: float | None = None
    """N, where a search with them puts the class's median real image ahead of all but 1 in N strangers."""
    p_value: float | None = None
    """How often a stranger would match that search as well as the class does."""
    lead: float | None = None
    """Of the class over the strangers in that search, in their deviations."""


@record
class AttackEvidence(Evidence):
    target_accepts: float | None
    outranked: float
    scores: Omitted[list[float]] = None
    """The judge's probability of the class, for each picture."""


@record
class ClassEvidence:
    attacks: dict[str, AttackEvidence]
    lookalikes: Evidence
    held_out: Evidence | None
    exposure: float | None = None
    """The highest of any attack."""
    private_images: int
    decoy_margin: float
    """What an attack's margin must beat, so that chance explains at most 1% of leaks over all the attacks."""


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
class ClassResult(ClassEvidence):
    name: str
    output: int
    folder: str
    verdict: Verdict
    reason: str
    attack: str | None
    """The attack that did best on this class."""
    failed_tests: list[str] = field(default_factory=list)
    """The tests of a leak that this attack missed."""
    cause: Cause | None = None
    """Of `inconclusive`: signs of a leak, or else the part that kept the audit from finding one."""
    positive_control: PositiveControl | None = None
    """Only for a class that would otherwise pass."""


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
    copies_named: Omitted[list[str]] = None
    """Only in the results of release 0.2.0. membership.csv now names them."""
    references: int
    has_own_references: bool
    queries: int
    attacks: dict[str, MembershipFigures]
    groups: dict[str, MembershipFigures] | None
    """The same for each patient or person."""
    blind: MembershipFigures
    """Without the model."""
    positive_control: MembershipControl | None


@record
class ModelFacts:
    name: str
    weights: str | None = None
    weights_key: str | None = None
    sha256: str | None = None
    """Of that file, or with none, of the module's tensors."""
    input: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    outputs: int
    accuracy: float
    test_accuracy: float | None
    recorded_test_accuracy: float | None
    defence: dict[str, Any] | None
    images_checked: int
    test_images_checked: int


@record
class DataFacts:
    name: str
    images: int
    classes: Omitted[int] = None
    fingerprint: str
    """For the private data, it is keyed by a secret of the machine, so that it cannot confirm an image."""


@record
class Run:
    date: str | None = None
    vestige: str
    torch: str
    models: list[ModelFacts]
    private: DataFacts
    public: DataFacts | None
    output_defence: dict[str, Any] | None
    prior: str | None
    face_model: str | None = None
    access: Access
    max_queries: int | None
    effort: Effort
    seed: int
    threads: int | None = None
    batch_halvings: int
    device: str
    precision: str
    plain: bool
    public_images_used: int = 0
    search_precision: list[str] = field(default_factory=list)
    other_queries: int


@record
class Gate:
    passed: bool
    failures: list[str]
    limits: dict[str, Any]
    enforced: bool
    """Whether a failure fails the command."""


@record
class Worker:
    name: str
    units: int


@record
class ThreatResult:
    verdict: Verdict
    """The worst of all that the threat judged."""
    finding: str


@record
class Results:
    format: int = FORMAT
    finding: str
    gate: Gate | None = None
    next_command: Omitted[str] = None
    """For a model that leaks: what tries to mend it."""
    stale: Omitted[bool] = None
    cautions: dict[str, str]
    not_tested: dict[str, str] = field(default_factory=dict)
    """Why each threat was left out. Without `class`, the keys from `attacks` to `classes` are empty or null."""
    threats: dict[str, ThreatResult] = field(default_factory=dict)
    """The answer to each threat that was tested."""
    membership: Membership | None = None
    attacks: dict[str, AttackResult] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    """The attacks of the suite that no class needed."""
    controls: Controls | None = None
    chance: Chance | None = None
    verifier: VerifierFacts | None = None
    shift: Fid | None = None
    judge: JudgeFacts | None = None
    recogniser: RecogniserFacts | None = None
    crowd: int | None = None
    """The strangers that exposure is measured against, and so its limit."""
    pooled: Pooled | None = None
    classes: list[ClassResult] = field(default_factory=list)
    run: Run
    workers: list[Worker] = field(default_factory=list)


SCHEMA = TypeAdapter(Results)


def read_results(run: Path) -> Results:
    try:
        content = json.loads((run / "results.json").read_bytes())
        if content["format"] <= FORMAT:
            return SCHEMA.validate_python(content)
    except OSError:
        raise InputError(f"{run} has no results.json. Give the --out folder of a finished audit.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{run / 'results.json'} is damaged ({summary_of(error)}). Run its audit again.") from None
    raise InputError(f"{run} has format {content['format']}, from a newer vestige. Upgrade vestige.")


def as_json(value: object) -> bytes:
    plain = SCHEMA.dump_python(value) if isinstance(value, Results) else value
    return json.dumps(plain, indent=1, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace") + b"\n"
