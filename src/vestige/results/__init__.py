"""What `results.json` holds.

The types of each threat are beside this file. docs/results.schema.json is made from these types.
"""

import json
from dataclasses import field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from vestige.errors import InputError, summary_of
from vestige.results.base import Omitted, Retired, Verdict, record
from vestige.results.classes import (
    AttackResult,
    Chance,
    ClassResult,
    Controls,
    ExposedAfter,
    Fid,
    JudgeFacts,
    Pooled,
    RecogniserFacts,
    VerifierFacts,
)
from vestige.results.membership import Membership
from vestige.settings import Access, Effort

FORMAT = 1
LEFT_OUT = "--threat left it out."
"""The reason in `not_tested` for a threat that the user did not ask for."""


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
    accepted: list[str] = field(default_factory=list)
    """What would have failed, had the user's limits, waivers or baseline not accepted it."""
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
    finding: str
    shown: str = ""
    """Where nothing leaks: how large a leak could still have been missed."""
    harm: str = ""
    next_step: str = ""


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
    """The attacks of the suite that no class needed, or that could not start within the query budget."""
    by_queries: list[ExposedAfter] = field(default_factory=list)
    """The leak against the queries. It is empty if no template was made."""
    controls: Controls | None = None
    chance: Chance | None = None
    verifier: VerifierFacts | None = None
    shift: Fid | None = None
    judge: JudgeFacts | None = None
    recogniser: RecogniserFacts | None = None
    crowd: int | None = None
    """The strangers that exposure is measured against, and so its limit."""
    pooled: Retired[Pooled] = None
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
