"""Every command's options, declared once for the command line, Python and recipes. Importing this loads no torch."""

import os
import re
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, StrictBool

from vestige.core.signatures import NO_FLAG, Doc
from vestige.settings import Access, Effort, Precision, PriorFile, listed, settings, several
from vestige.thresholds import MEMBERSHIP_AUC_LIMIT, MEMBERSHIP_TPR_LIMIT, MOST_UNCLEARED

DATA = "A folder or zip with a folder per class, .npz, a list of files and labels, or Parquet."
MODEL = (
    "A model folder, file.py:factory, timm:NAME, torchvision:NAME, hf:NAME, vestige:ARCH, .onnx, .pt2 or TorchScript."
)


def _height_and_width(value: Any) -> Any:
    sides = re.split("[xX×,]", value) if isinstance(value, str) else listed(value)
    return sides * 2 if isinstance(sides, list | tuple) and len(sides) == 1 else sides


def _names(value: Any) -> Any:
    names = listed(value)
    if not isinstance(names, Iterable):
        return names
    return [str(name) if isinstance(name, str | Real) else name for name in names]


def _usable_path(path: Path) -> Path:
    if "\0" in str(path):
        raise ValueError("Input should be a path, which holds no null character")
    return path.expanduser()


def _model_or_file(value: Any) -> Any:
    if isinstance(value, int | float | list):
        raise ValueError("Input should be a name, a path or an object")
    return value


def _file_or_object(value: Any) -> Any:
    return _usable_path(Path(value)) if isinstance(value, str | os.PathLike) else value


def distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("give one value or more, each once")
    return values


Size = Annotated[tuple[PositiveInt, PositiveInt] | None, BeforeValidator(_height_and_width)]
Mean = Annotated[tuple[float, ...] | None, BeforeValidator(listed)]
Deviation = Annotated[tuple[PositiveFloat, ...] | None, BeforeValidator(listed)]
Names = Annotated[Annotated[tuple[str, ...], Field(min_length=1)] | None, BeforeValidator(_names)]
Seeds = Annotated[tuple[int, ...], BeforeValidator(listed), AfterValidator(distinct)]
Place = Annotated[Path, AfterValidator(_usable_path)]
Source = Annotated[Any, AfterValidator(_model_or_file)]
Several = Annotated[tuple[Source, ...], BeforeValidator(several)]
Plugins = Annotated[
    Annotated[tuple[Annotated[Source, AfterValidator(_file_or_object)], ...], BeforeValidator(several)],
    Doc(
        "Your own attacks, defences or metrics. In Python, also as objects.",
        '["mine.py"]',
        "FILE.py",
        "--plugin",
        repeatable=True,
    ),
]
Ray = Annotated[
    str | None, Doc("Start a Ray cluster, or join one. --threads is then per worker.", '"local"', "local|ADDRESS")
]
Bgr = Annotated[bool, Doc("The model takes blue first. So do --mean and --std, then.", "True")]
Resize = Annotated[
    PositiveInt | Literal["squash"] | None,
    Doc("Squash images to the input size, or resize their shorter side to N and crop.", '"squash"', "squash|N"),
]
Efforts = Annotated[Effort, Doc("A few minutes, up to about half an hour, or the papers' settings.", '"quick"')]
Granted = Annotated[Access | None, Doc("What the adversary has. Default: the most that the model offers.", '"labels"')]
MaxQueries = Annotated[PositiveInt | None, Doc("The most images that each attack may show the model.", "50_000")]
Prior = Annotated[
    PriorFile | None,
    Doc(
        "From `vestige prior`, NVIDIA's StyleGAN2, or hf:NAME for a diffusion model. Default: vestige's own.",
        '"faces.prior"',
        "FILE",
    ),
]
Classes = Annotated[Names, Doc("By name or index. Default: every class.", '["ann", "bo"]', "a,b")]
Weights = Annotated[Several, Doc("A checkpoint; one per model.", '"best.pt"', "FILE", repeatable=True)]
Overwrite = Annotated[bool, Doc("Replace a finished output that was made from other data or settings.", "True")]


@settings
class Running:
    device: Annotated[str, BeforeValidator(str), Doc("auto, cpu, cuda, cuda:N or mps.", '"cuda:1"')] = "auto"
    threads: Annotated[PositiveInt | None, Doc("CPU threads. Default: one per free core.", "4")] = None
    precision: Annotated[Precision, Doc("auto is bf16 where the hardware has it.", '"fp32"')] = "auto"
    settings: Annotated[
        Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})],
        Doc("See `vestige list --settings`.", '{"linear.steps": 200}', "OWNER.KEY=VALUE", "--set", repeatable=True),
    ] = Field(default_factory=dict)


@settings
class OnImages(Running):
    size: Annotated[Size, Doc("Input size. Default: the model's, else the images'.", "(112, 96)", "N|HxW")] = None
    channels: Annotated[PositiveInt | None, Doc("1 or 3. Default: the model's, else the images'.", "1")] = None
    seed: Annotated[int, Doc("The same seed gives the same files.", "1")] = 0


@settings
class OnModel(OnImages):
    mean: Annotated[Mean, Doc("Subtracted from 0-1 input.", "(0.485, 0.456, 0.406)", "M[,M,M]")] = None
    std: Annotated[Deviation, Doc("The input is then divided by this.", "0.5", "S[,S,S]")] = None
    trust: Annotated[bool, Doc("Load .pt2, TorchScript or a folder that names code, which can run any.", "True")] = (
        False
    )


@settings
class Options(OnModel):
    """How to audit."""

    threat: Annotated[
        Names,
        Doc("Default: each that the inputs allow.", '["membership"]', "class|membership", repeatable=True),
    ] = None
    attack: Annotated[Names, Doc("Default: the suite in `vestige list`.", '["kedmi", "gmi"]', repeatable=True)] = None
    effort: Efforts = "standard"
    access: Granted = None
    max_queries: MaxQueries = None
    prior: Prior = None
    classes: Classes = None
    plain: Annotated[bool, Doc("The textbook search: fp32, the paper's step count.", "True")] = False
    skip_accuracy_check: Annotated[bool, Doc("Audit a model that fails on the private data.", "True")] = False
    private_images: Annotated[
        bool | None, Doc("Put training images in the report, or keep every picture out. Default: neither.", "True")
    ] = None
    ray: Ray = None


@settings
class GateSettings:
    exposure: PositiveFloat | None = None
    untested: Annotated[float, Field(ge=0, lt=1)] = MOST_UNCLEARED
    """The share of the classes that may be left inconclusive."""
    membership_tpr: Annotated[float, Field(gt=0.01, le=1)] = MEMBERSHIP_TPR_LIMIT
    """The share of the members that an attack may pick out at 1% false positives."""
    membership_auc: Annotated[float, Field(gt=0.5, le=1)] = MEMBERSHIP_AUC_LIMIT
    baseline: Place | None = None
    waivers: dict[str, Annotated[str, Field(pattern=r"\S")]] = Field(default_factory=dict)
    """The reason for each class that does not count."""


@settings
class AuditArguments(Options):
    model: Annotated[
        Several,
        Doc(f"{MODEL} Several make a multi-target audit.", '"net.py:build"', "MODEL...", "", repeatable=True),
    ]
    private: Annotated[Any, Doc(f"The model's training data. {DATA}", "(images, labels)", "DATA")]
    public: Annotated[
        Any, Doc("Images that an outsider has, for the class threat. No labels.", '"strangers.zip"', "DATA")
    ] = None
    out: Annotated[Place | None, Doc("The run folder. The same command resumes it.", '"run"', "DIR")] = None
    dry_run: Annotated[
        StrictBool, Doc("Check the inputs, and show the plan with its time, memory and disk.", "True")
    ] = False
    reuse: Annotated[
        Place | None,
        Doc("A private folder where audits of the same data share their judge and features.", '"kept"', "DIR"),
    ] = None
    bgr: Bgr = False
    resize: Resize = None
    embeddings: Annotated[bool, Doc("The model gives embeddings. Each class is enrolled as its mean.", "True")] = False
    weights: Weights = ()
    judge: Annotated[Source, Doc("Default: vestige trains its own.", '"judge.onnx"', "MODEL")] = None
    recogniser: Annotated[
        Source,
        Doc(
            "An embedding model that an outsider could get, or none. Default: DINOv2, downloaded once.",
            '"faces.onnx"',
            "MODEL",
        ),
    ] = None
    fail_on: Annotated[Literal["leaks"] | None, Doc("Fail unless the model passes the gate.", '"leaks"')] = None
    plugins: Plugins = ()
    config: Annotated[
        Place | None, Doc("Any of these options, and a [gate] table. Flags override it.", '"vestige.toml"', "FILE.toml")
    ] = None
    gate: Annotated[
        GateSettings | None, Doc("The gate's limits, which also turn it on.", '{"exposure": 100}', flag=NO_FLAG)
    ] = None


@settings
class HardenArguments(AuditArguments):
    dry_run: Annotated[StrictBool, Doc("harden has none. A config may leave it false.", "False", flag=NO_FLAG)] = False
    give_up: Annotated[
        Annotated[float, Field(ge=0, le=100)], Doc("The points of accuracy that a defence may cost.", "1.5", "POINTS")
    ] = 3.0
    defence: Annotated[
        Names,
        Doc(
            "outputs, early-stopping, or a name from `vestige list`. Default: those that suit.",
            '["outputs"]',
            repeatable=True,
        ),
    ] = None
    epochs: Annotated[
        PositiveFloat, Doc("How long a candidate trains. Against membership, the first length tried.", "20")
    ] = 10
    rate: Annotated[PositiveFloat, Doc("AdamW's peak learning rate for that.", "0.0003")] = 2e-3
    overwrite: Overwrite = False


@settings
class InvertArguments(OnModel):
    model: Annotated[
        Several, Doc(f"{MODEL} Several are attacked together.", '"net.py:build"', "MODEL...", "", repeatable=True)
    ]
    public: Annotated[
        Any, Doc("Images that an outsider has. An attack that searches --prior needs none.", '"strangers.zip"', "DATA")
    ] = None
    attack: Annotated[str, Doc("A name from `vestige list`. In Python, also an object.", '"ifgmi"', "NAME")] = "kedmi"
    out: Annotated[Place | None, Doc("For the pictures. The same command resumes it.", '"pictures"', "DIR")] = None
    classes: Classes = None
    effort: Efforts = "standard"
    access: Granted = None
    max_queries: MaxQueries = None
    prior: Prior = None
    weights: Weights = ()
    bgr: Bgr = False
    resize: Resize = None
    plugins: Plugins = ()


@settings
class TrainOptions(OnModel):
    arch: Annotated[Any, Doc("A name from `vestige list`, or a MODEL as for `audit`.", '"net.py:build"')] = "cnn"
    weights: Annotated[Source, Doc("A checkpoint of that MODEL to start from.", '"best.pt"', "FILE")] = None
    defence: Annotated[str | None, Doc("See `vestige list`.", '"bido"')] = None
    pretrained: Annotated[
        Annotated[str | None, BeforeValidator(lambda value: value and str(value))],
        Doc("Start from this model's weights, all but its last layer.", '"timm:resnet18.a1_in1k"', "MODEL"),
    ] = None
    epochs: Annotated[PositiveFloat | None, Doc("Default: 30, kept within 1,000 to 3,000 steps of 64.", "10")] = None
    rate: Annotated[PositiveFloat, Doc("AdamW's peak learning rate.", "0.001")] = 2e-3
    augment: Annotated[bool, Doc("Random zoom, shift, lighting and, where it suits, mirroring.", "False")] = True
    bgr: Bgr = False
    resize: Resize = None
    overwrite: Overwrite = False


@settings
class TrainArguments(TrainOptions):
    data: Annotated[Any, Doc(DATA, '"private"', "DATA", "")]
    out: Annotated[Place, Doc("The model folder. The same command resumes it.", '"model"', "DIR")]
    plugins: Plugins = ()


@settings
class PriorOptions(OnImages):
    arch: Annotated[str, Doc("stylegan2 or dcgan. It draws at most 64 pixels, unless given a size.", '"dcgan"')] = (
        "stylegan2"
    )
    overwrite: Overwrite = False


@settings
class PriorArguments(PriorOptions):
    data: Annotated[Any, Doc("Public images. Labels are not needed.", '"public"', "DATA", "")]
    out: Annotated[Place, Doc("The prior's file. The same command resumes it.", '"faces.prior"', "FILE")]


@settings
class CompareArguments:
    runs: Annotated[
        Annotated[tuple[Place, ...], BeforeValidator(lambda runs: [getattr(x, "folder", x) for x in several(runs)])],
        Doc(
            "Run folders. The others are set against the first.", '["plain", "defended"]', "RUN...", "", repeatable=True
        ),
    ]
    out: Annotated[Place, Doc("The page. Its figures also go into FILE.json.", '"both.html"', "FILE.html")]
    private: Annotated[
        Any, Doc("To judge runs of other data or judges alike. Default: the last run's.", '"private"', "DATA")
    ] = None
    public: Annotated[Any, Doc("The public images for that. Default: the last run's.", '"public"', "DATA")] = None


@settings
class BenchArguments(Running):
    recipe: Annotated[Place, Doc("The data, models, attacks and tables.", '"mnist.toml"', "RECIPE.toml", "")]
    data: Annotated[Place, Doc("The folder that the recipe's paths start from.", '"data"', "DIR")]
    out: Annotated[Place, Doc("For the tables, models and runs. The same command resumes it.", '"tables"', "DIR")]
    table: Annotated[Names, Doc("Default: every table.", '["kedmi"]', "NAME", repeatable=True)] = None
    seeds: Annotated[Seeds | None, Doc("In place of the recipe's.", "[0, 1, 2]", "0,1,2")] = None
    dry_run: Annotated[StrictBool, Doc("Show the plan and its time, and train nothing.", "True")] = False
    ray: Ray = None
    plugins: Plugins = ()
