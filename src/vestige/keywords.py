"""The types of the public functions' keywords, for editors and type checkers. `options.py` describes each."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from vestige.settings import Access, Effort, Precision

StrPath = str | os.PathLike[str]
OneModel = StrPath | Callable[..., Any]
"""A model's name or file, a torch module, or a function of images."""
Model = OneModel | Sequence[OneModel]
Data = Any
"""A path, `(images, labels)`, an array, a mapping of arrays, or a torch dataset or loader."""
Names = str | int | Sequence[str | int]
Paths = StrPath | Sequence[StrPath]
Choice = object
"""An attack or a defence: its name, its class, or an instance of that."""
Plugins = object
"""A file, a module, the class of an attack or a defence, a `MembershipAttack` or a metric's function; or a list."""


class RunningKeywords(TypedDict, total=False):
    device: str
    threads: int | None
    precision: Precision
    settings: Mapping[str, Any] | None


class ImageKeywords(RunningKeywords, total=False):
    size: int | tuple[int, int] | None
    channels: int | None
    seed: int


class ModelKeywords(ImageKeywords, total=False):
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    bgr: bool
    resize: int | Literal["squash"] | None
    weights: Paths | None
    trust: bool
    plugins: Plugins


class GateKeywords(TypedDict, total=False):
    exposure: float | None
    untested: float
    membership_tpr: float
    membership_auc: float
    baseline: StrPath | None
    waivers: Mapping[str, str]


class AuditKeywords(ModelKeywords, total=False):
    private: Data
    public: Data
    out: StrPath | None
    reuse: StrPath | None
    embeddings: bool
    judge: OneModel | None
    recogniser: OneModel | None
    fail_on: Literal["leaks"] | None
    config: StrPath | None
    gate: GateKeywords | None
    threat: Names | None
    attack: Choice | Sequence[Choice]
    effort: Effort
    access: Access | None
    max_queries: int | None
    prior: StrPath | None
    classes: Names | None
    plain: bool
    skip_accuracy_check: bool
    private_images: bool | None
    ray: str | None


class HardenKeywords(AuditKeywords, total=False):
    dry_run: Literal[False]
    give_up: float
    defence: Choice | Sequence[Choice]
    epochs: float
    rate: float
    overwrite: bool


class InvertKeywords(ModelKeywords, total=False):
    public: Data
    attack: Choice
    out: StrPath | None
    classes: Names | None
    effort: Effort
    access: Access | None
    max_queries: int | None
    prior: StrPath | None


class TrainKeywords(ModelKeywords, total=False):
    out: StrPath
    arch: OneModel
    defence: Choice
    pretrained: StrPath | None
    epochs: float | None
    rate: float
    augment: bool
    overwrite: bool


class PriorKeywords(ImageKeywords, total=False):
    out: StrPath
    arch: str
    overwrite: bool


class CompareKeywords(TypedDict, total=False):
    out: StrPath
    private: Data
    public: Data


class BenchKeywords(RunningKeywords, total=False):
    data: StrPath
    out: StrPath
    table: Names | None
    seeds: int | Sequence[int] | None
    dry_run: bool
    ray: str | None
    plugins: Plugins
