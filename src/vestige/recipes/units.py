"""A bench's units of work. Each is named by a key of all that it depends on, so equal ones run once."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from torch import nn

from vestige.commands.audit import audit_into, claim_run
from vestige.commands.prior import make_prior
from vestige.commands.train import train_model
from vestige.core.rng import Seed
from vestige.core.user_code import running
from vestige.data.decoding import decode
from vestige.data.source import Source
from vestige.data.survey import survey
from vestige.errors import InputError
from vestige.extensions import plugged_in
from vestige.options import AuditArguments, Options, PriorOptions, TrainOptions
from vestige.priors.files import header_of
from vestige.recipes.selection import Selection
from vestige.results import read_results
from vestige.settings import HashedFile, configure
from vestige.targets.loading import load_model
from vestige.targets.model import Metadata, Model
from vestige.targets.model_folder import WEIGHTS, read_description

Running = dict[str, Any]
"""The device, threads and precision."""


@dataclass(frozen=True, eq=False)
class Training:
    path: Path
    data: Selection
    options: TrainOptions
    start: "Training | None"

    @property
    def needs(self) -> list["Unit"]:
        return [self.start] if self.start else []

    @property
    def is_done(self) -> bool:
        try:
            read_description(self.path)
            with safetensors.safe_open(self.path / WEIGHTS, "pt"):
                return True
        except (InputError, OSError, safetensors.SafetensorError):
            return False

    def run(self, how: Running, parent_work: Path) -> None:
        start = {"pretrained": str(self.start.path)} if self.start else {}
        train_model(self.data.open(), self.path, replace(self.options, **{**start, **how}, overwrite=True))


@dataclass(frozen=True, eq=False)
class PriorTraining:
    path: Path
    data: Selection
    options: PriorOptions
    needs: Sequence["Unit"] = ()

    @property
    def is_done(self) -> bool:
        return header_of(self.path) is not None

    def run(self, how: Running, parent_work: Path) -> None:
        self.path.unlink(missing_ok=True)  # What is left of a cut file.
        make_prior(self.data.open(), self.path, replace(self.options, **how))


@dataclass(frozen=True)
class Setting:
    """What a recipe's `wrap` function is given beside the network."""

    classes: int
    seed: int
    folder: Path
    """For its own files."""
    _public: Source

    def public_images(self) -> list[np.ndarray]:
        """As uint8, HW or HWC."""
        levels = survey(self._public).levels
        return [np.asarray(decode(item, levels)) for item in self._public.items()]


@dataclass(frozen=True, eq=False)
class Network:
    """A target or a judge."""

    name: str
    key: str
    source: Training | str
    weights: Path | None
    given: Metadata
    wrap: tuple[Path, str] | None

    def load(self, setting: Setting) -> Model:
        source = self.source.path if isinstance(self.source, Training) else self.source
        model = replace(load_model(source, self.weights, self.given), name=self.name)
        if self.wrap is None:
            return model
        file, function = self.wrap
        network: Callable[..., Any] = model.network.eval() if isinstance(model.network, nn.Module) else model.network
        with running(file, f"{file}:{function}") as module, Seed(setting.seed).as_global():
            network = getattr(module, function)(network, setting)
        if not callable(network):
            raise InputError(f"{file}:{function} returned {type(network).__name__}. It must return a model.")
        # What the folder recorded was true of another network.
        return Model(self.name, network, replace(model.metadata, labels=None, accuracy=None, test_accuracy=None))


@dataclass(frozen=True, eq=False)
class Cell:
    """One audit."""

    path: Path
    title: str
    private: Selection
    public: Selection
    targets: Sequence[Network]
    judge: Network | None
    prior: PriorTraining | HashedFile | Path | None
    options: Options
    recogniser: str | None

    @property
    def needs(self) -> list["Unit"]:
        sources = [self.prior, *(network.source for network in (*self.targets, self.judge) if network)]
        return [source for source in sources if isinstance(source, Training | PriorTraining)]

    @property
    def is_done(self) -> bool:
        try:
            return not read_results(self.path).stale
        except InputError:
            return False

    def run(self, how: Running, parent_work: Path) -> None:
        seed, public = self.options.seed, self.public.open()
        how = {**how, "precision": "fp32"} if self.options.plain else how

        def load(network: Network) -> Model:
            own = parent_work / f"wrap-{network.key}-{self.public.key}-{seed}"
            return network.load(Setting(len(self.private.class_names), seed, own, public))

        prior = self.prior.path if isinstance(self.prior, PriorTraining) else self.prior
        given = {"model": list(map(load, self.targets)), "judge": self.judge and load(self.judge), "prior": prior}
        arguments = (
            vars(self.options)
            | how
            | given
            | {"private": self.private.open(), "public": public, "recogniser": self.recogniser}
        )
        with claim_run(self.path) as work:
            audit_into(work, configure(AuditArguments, arguments, ""), parent_work, skips_nothing=True)
        shutil.rmtree(work)


Unit = Training | PriorTraining | Cell


def attempt(how: Running, parent_work: Path, plugins: Sequence[Path], unit: Unit) -> Sequence[str]:
    """Gives what went wrong, so that one bad cell does not stop the rest."""
    try:
        with plugged_in(plugins):
            if not unit.is_done:  # A worker may die between its last file and its reply.
                unit.run(how, parent_work)
    except InputError as error:
        return error.problems
    return ()
