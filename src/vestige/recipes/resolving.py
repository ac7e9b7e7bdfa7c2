"""Turns a recipe's names into data, models and priors, checking each once."""

import dataclasses
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from vestige.commands.prior import prior_settings
from vestige.commands.train import defence_of
from vestige.core.keyed_hash import keyed_hash
from vestige.core.rng import Seed, uniform
from vestige.core.store import key_of
from vestige.core.user_code import hashes_with_imports, running, source_hash
from vestige.errors import InputError
from vestige.nets.architectures import ARCHITECTURES
from vestige.nets.weights import Weights
from vestige.options import Options, PriorOptions, TrainOptions
from vestige.priors.files import require_prior
from vestige.recipes.recipe import Defence, Model, Part, Recipe
from vestige.recipes.selection import Selection, absent, located, select
from vestige.recipes.units import Network, PriorTraining, Running, Training
from vestige.runs.folder import WORK
from vestige.settings import Changes, HashedFile, configure
from vestige.targets.classifier import build_helper
from vestige.targets.fingerprint import weights_digest
from vestige.targets.loading import LIBRARIES, load_model
from vestige.targets.model import Metadata

T = TypeVar("T")

NONE, OWN, DATA_FOLDER = "none", "own", "{data}"
Swept = tuple[tuple[str, Any], ...]
"""Settings of a defence, by key."""
SALT = "salt"


def _salt_of(out: Path) -> str:
    """Returns the secret that keys the names of a bench's folders, which its tables show.

    Those names depend on the private data. The bench keeps the secret, so that it resumes on any machine.
    """
    try:
        return (out / WORK / SALT).read_text("ascii")
    except OSError:
        return keyed_hash(SALT)


def named(entries: Mapping[str, T], name: str, kind: str) -> T:
    if name not in entries:
        raise InputError(f"There is no [{kind}.{name}]. The recipe has: {', '.join(entries) or 'none'}.")
    return entries[name]


class Resolver:
    """Files that are not there are noted in `missing`, so that a dry run can still show its plan."""

    def __init__(self, recipe: Recipe, home: Path, data: Path, out: Path, how: Running) -> None:
        self.recipe, self.out, self.missing = recipe, out, dict[Path, None]()
        self.salt = _salt_of(out)
        self.scope = how["device"], how["precision"], self.salt
        self._home, self._data, self._trainings = home, data, dict[str, Training]()
        self.selection, self.network, self.prior = cache(self._selection), cache(self._network), cache(self._prior)
        self.given_key = cache(self._key_of_given)

    def defence(self, name: str) -> Defence:
        if name == NONE or name in self.recipe.defences:
            return self.recipe.defences.get(name, Defence())
        return Defence(name=name)

    def with_paths(self, changes: Changes) -> dict[str, Any]:
        """Without the settings whose file is missing."""
        placed = {}
        for key, value in changes.items():
            if isinstance(value, str) and value.startswith(DATA_FOLDER):
                value = f"{self._data}{value.removeprefix(DATA_FOLDER)}"
                if not self._has(Path(file if (file := value.rpartition(":")[0]).endswith(".py") else value)):
                    continue
            placed[key] = value
        return placed

    def sources(self) -> dict[Path, str]:
        """Of the files that are missing, as far as the recipe says."""
        known = {located(text, self._data)[1]: each.source for text, each in self.recipe.files.items()}
        return {path: known.get(path, "") for path in self.missing}

    def _has(self, path: Path) -> bool:
        if not path.exists():
            self.missing[path] = None
        return path.exists()

    def _selection(self, part: Part, needs_labels: bool) -> Selection:
        text, path = located(part.path, self._data)
        return (
            select(part, text, needs_labels)
            if self._has(path)
            else absent(text, part, self.recipe.files.get(part.path))
        )

    def _network(self, name: str, private: Part, defence: str = NONE, seed: int = 0, swept: Swept = ()) -> Network:
        entry = named(self.recipe.models, name, "models")
        wrap = None if entry.wrap is None else self._function(entry.wrap)
        code = wrap and (hashes_with_imports([wrap[0]]), wrap[1])
        if entry.model is None:
            training = self._training(name, private, defence, seed=seed, swept=swept)
            return Network(name, key_of(training.path.name, code), training, None, Metadata(), wrap)
        if self.defence(defence).name is not None:
            raise InputError(f"The defence {defence} acts in training, and models.{name} is trained already.")
        source, given = self.model_source(entry.model), Metadata(entry.size, entry.channels, entry.mean, entry.std)
        weights = None if entry.weights is None else self._data / Path(entry.weights).expanduser()
        key = key_of(self.given_key(source, weights, given, self.selection(private, True)), code)
        return Network(name, key, source, weights, given, wrap)

    def _training(
        self,
        name: str,
        private: Part,
        defence_name: str,
        parents: tuple[str, ...] = (),
        seed: int = 0,
        swept: Swept = (),
    ) -> Training:
        if name in parents:
            raise InputError(f"models.{name} is pretrained from itself.")
        entry: Model = self.recipe.models[name]
        defence = self.defence(defence_name)
        defence = defence if defence.name else self.defence(entry.defence)
        options: dict[str, Any] = {"seed": seed, "defence": defence.name}
        options |= entry.model_dump(exclude={"data", "defence", "wrap"}, exclude_none=True)
        start, pretrained = None, defence.pretrained or entry.pretrained
        if pretrained in self.recipe.models:
            if self.recipe.models[pretrained].model is not None:
                raise InputError(f"models.{name}: `pretrained` takes a model that the recipe trains, or a MODEL.")
            start = self._training(pretrained, private, NONE, (*parents, name) * (defence.pretrained is None))
            options.pop("pretrained", None)
        elif pretrained is not None:
            options["pretrained"] = self.model_source(pretrained)
        ARCHITECTURES[entry.arch or ""]
        options["settings"] = {f"{defence.name}.{key}": value for key, value in defence.settings.items()}
        options["settings"] |= {key: value for key, value in swept if key.partition(".")[0] == defence.name}
        chosen, data = defence_of(defence.name, options["settings"]), self.selection(entry.data or private, True)
        recipe = configure(TrainOptions, options, f"models.{name}.")
        origin = (
            start.path.name
            if start
            else recipe.pretrained and self.given_key(recipe.pretrained, None, Metadata(), None)
        )
        key = key_of(
            data.key, dataclasses.replace(recipe, settings={}), chosen, source_hash(chosen), origin, self.scope
        )
        return self._trainings.setdefault(
            key, Training(self.out / "models" / f"{entry.arch}-{key[:12]}", data, recipe, start)
        )

    def _prior(self, name: str) -> PriorTraining | HashedFile | Path | None:
        """A bare path is of a file that is missing."""
        if name == OWN and name not in self.recipe.priors:
            return None
        entry = named(self.recipe.priors, name, "priors")
        if entry.data is None:
            file = entry.file or ""
            path = self._data / Path(file.removeprefix("hf:")).expanduser()
            if not (file.startswith("hf:") or self._has(path)):
                return path
            source = (f"hf:{path}" if path.is_dir() else file) if file.startswith("hf:") else path
            given = configure(Options, {"prior": source}, f"priors.{name}.").prior
            assert given is not None
            require_prior(given)
            return given
        changes = {f"{entry.arch}.{key}": value for key, value in entry.settings.items()}
        chosen = configure(
            PriorOptions, {"arch": entry.arch, "size": entry.size, "settings": changes}, f"priors.{name}."
        )
        data = self.selection(entry.data, False)
        key = key_of(data.key, chosen.size, prior_settings(chosen), self.scope)
        return PriorTraining(self.out / "priors" / f"{entry.arch}-{key[:12]}.prior", data, chosen)

    def _function(self, text: str) -> tuple[Path, str]:
        name, _, function = text.rpartition(":")
        if not name.endswith(".py"):
            raise InputError(f"wrap = {text!r}: write it as file.py:function.")
        with running(file := self._home / Path(name).expanduser(), text) as module:
            if not callable(getattr(module, function, None)):
                raise InputError(f"{file} has no function {function!r}.")
        return file, function

    def model_source(self, text: str) -> str:
        library, colon, name = text.partition(":")
        if colon and library in LIBRARIES:
            return f"{library}:{self._data / name}" if (self._data / name).is_dir() else text
        folder = self._home if text.rpartition(":")[0].endswith(".py") else self._data
        return str(folder / Path(text).expanduser())

    def _key_of_given(self, source: str, weights: Path | None, given: Metadata, data: Selection | None) -> object:
        """A library's published model is known by its name, since a dry run must download nothing."""
        (library, _, name), code = source.partition(":"), Path(source.rpartition(":")[0])
        files = [] if weights is None else [Weights.file_of(weights)]
        if library not in LIBRARIES:
            files.append(code if code.suffix == ".py" else Path(source))
        elif Path(name).is_absolute():
            files.append(Path(name))
        if not files or [file for file in files if not self._has(file)]:
            return source, str(weights), given
        model = load_model(source, weights, given)
        content: object = None
        if isinstance(model.network, nn.Module):
            content = weights_digest(model.network), re.sub(r"0x[0-9a-f]+", "", repr(model.network))
        if data is not None and len(data) and model.metadata.file_hash is None:
            # A callable, or a module with weights outside torch, hides them until it runs.
            sample = uniform(Seed(0).generator(), 4, data.channels, *data.size)
            content = content, build_helper(model, sample).fingerprint
        return source, content, model.metadata, hashes_with_imports([code] if code in files else [])
