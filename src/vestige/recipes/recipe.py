"""A recipe as its TOML file has it. docs/recipes.md explains each key."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from vestige.core.config import read_toml
from vestige.errors import InputError
from vestige.options import Deviation, Mean, Seeds, Size, distinct
from vestige.settings import Access, Effort, dotted

FORMAT = 1


def _positions(text: Any) -> Any:
    if not (found := re.fullmatch(r"([0-9]+)(-?)([0-9]*)", str(text).replace(" ", ""))):
        raise ValueError('write a range of positions, such as "0-4" or "62-"')
    first, dash, last = found.groups()
    return int(first), (int(last) if last else None) if dash else int(first)


def _label(name: str) -> str:
    if not name.strip() or re.search(r"[/+:\x00-\x1f]", name):
        raise ValueError("a name must not be empty, or hold /, +, : or a line break")
    return name


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Dotted = Annotated[dict[str, Any], BeforeValidator(dotted)]
Positions = Annotated[tuple[int, int | None], BeforeValidator(_positions)]
Names = Annotated[tuple[str, ...], BeforeValidator(_one_or_more), AfterValidator(distinct)]
Values = Annotated[tuple[bool | int | float | str, ...], AfterValidator(distinct)]
Label = Annotated[str, AfterValidator(_label)]
FileName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,59}$")]


class Entry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Subjects(Entry):
    """Chooses by the last digit of a number that each image has, such as its patient's."""

    array: str
    ending: tuple[Annotated[int, Field(ge=0, le=9)], ...]
    test_ending: tuple[Annotated[int, Field(ge=0, le=9)], ...] = ()


class Part(Entry):
    path: str
    classes: Positions | None = None
    most: PositiveInt | None = None
    test: PositiveInt | None = None
    subjects: Subjects | None = None


PartOrPath = Annotated[Part, BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)]


class Data(Entry):
    private: PartOrPath
    public: PartOrPath
    target: str | None = None
    judge: str = "own"
    recogniser: str | None = None
    prior: str = "own"
    settings: Dotted = {}


class Model(Entry):
    size: Size = None
    channels: PositiveInt | None = None
    wrap: str | None = None

    arch: str | None = None
    data: PartOrPath | None = None
    defence: str = "none"
    pretrained: str | None = None
    epochs: PositiveFloat | None = None
    rate: PositiveFloat | None = None
    augment: bool | None = None
    seed: int | None = None

    model: str | None = None
    weights: str | None = None
    mean: Mean = None
    std: Deviation = None

    @pydantic.model_validator(mode="after")
    def _is_trained_or_given(self) -> "Model":
        of_training = self.model_fields_set & {
            "arch",
            "data",
            "defence",
            "pretrained",
            "epochs",
            "rate",
            "augment",
            "seed",
        }
        of_loading = self.model_fields_set & {"model", "weights", "mean", "std"}
        if (of_training and of_loading) or not (self.arch or self.model):
            raise ValueError("give either `arch` and how to train it, or `model` and how to load it")
        return self


class Defence(Entry):
    name: str | None = None
    settings: Dotted = {}
    pretrained: str | None = None
    access: Access | None = None
    outputs: Dotted = {}


class Prior(Entry):
    file: str | None = None
    data: PartOrPath | None = None
    arch: str = "stylegan2"
    size: Size = None
    settings: Dotted = {}

    @pydantic.model_validator(mode="after")
    def _is_trained_or_given(self) -> "Prior":
        if self.model_fields_set != {"file"} if self.file else self.data is None:
            raise ValueError("give either `file` alone, or `data` to train on")
        return self


class Attack(Entry):
    name: str
    settings: Dotted = {}
    max_queries: PositiveInt | None = None
    plain: bool = False


class Table(Entry):
    title: str = ""
    note: str = ""
    data: Names
    target: Names | None = None
    defence: Names = ("none",)
    prior: Names | None = None
    judge: Names | None = None
    attack: Names = ("suite",)
    seeds: Seeds | None = None
    effort: Effort | None = None
    access: Access | None = None
    classes: Positions | None = None
    skip_accuracy_check: bool = False
    settings: Dotted = {}
    columns: Names = ("top1", "top1_among_private", "verified")
    sweep: Annotated[dict[str, Values], BeforeValidator(dotted), Field(max_length=1)] = {}
    figures: Annotated[
        tuple[Literal["pictures", "scores", "adversarial", "trade-off", "sweep"], ...], BeforeValidator(_one_or_more)
    ] = ()
    baseline: str | None = None
    paper: dict[str, Annotated[dict[str, float], BeforeValidator(dotted)]] = {}
    expected: dict[str, Annotated[dict[str, tuple[float, float]], BeforeValidator(dotted)]] = {}


class File(Entry):
    """Where to get one that is missing, and about how large it is."""

    source: str
    images: PositiveInt | None = None
    classes: PositiveInt = 2
    size: PositiveInt = 64


class Recipe(Entry):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    title: str = ""
    plugins: Annotated[tuple[str, ...], BeforeValidator(_one_or_more)] = ()
    seeds: Seeds = (0,)
    retrain: bool = True
    files: dict[str, File] = {}
    effort: Effort = "standard"
    settings: Dotted = {}
    data: dict[Label, Data]
    models: dict[Label, Model]
    defences: dict[Label, Defence] = {}
    priors: dict[Label, Prior] = {}
    attacks: dict[Label, Attack] = {}
    tables: Annotated[dict[FileName, Table], Field(min_length=1)]


def read_recipe(path: Path) -> Recipe:
    try:
        return Recipe.model_validate(_without_retired(read_toml(path)))
    except pydantic.ValidationError as error:
        raise InputError(*(f"{path}: {_explain(detail)}." for detail in error.errors())) from None


def _without_retired(table: dict[str, Any], owner: str = "") -> dict[str, Any]:
    """Returns a recipe without the setting `judge.second` and the column `lookalikes_only`, which 0.2.0 had."""
    retired = ".judge.second", ".lookalikes_only"
    kept = {key: value for key, value in table.items() if not f".{owner}.{key}".endswith(retired)}
    if isinstance(kept.get("columns"), list):
        kept["columns"] = [column for column in kept["columns"] if column != "lookalikes_only"]
    return {key: _without_retired(value, key) if isinstance(value, dict) else value for key, value in kept.items()}


def _explain(detail: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in detail["loc"] if part != "[key]")
    plain = {
        "extra_forbidden": "is not a key of recipes",
        "missing": "is missing",
        "string_pattern_mismatch": "names files, so it must be small letters, digits, - and _",
    }
    if detail["type"] in plain:
        return f"{key} {plain[detail['type']]}"
    return f"{key}: {detail['msg'].removeprefix('Value error, ')}"
