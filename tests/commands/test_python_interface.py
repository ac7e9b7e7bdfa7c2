"""Every command from Python, and the types of what they give."""

import importlib
import inspect
import json
import pkgutil
from pathlib import Path

import jsonschema
import pytest
import torch

import vestige
from vestige.results import SCHEMA, read_results

COMMANDS = "audit", "invert", "train", "train_prior", "compare", "bench", "harden"
SCHEMA_FILE = Path(__file__).parents[2] / "docs/results.schema.json"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_is_documented_and_outlasts_any_import(name):
    for module in pkgutil.iter_modules(vestige.__path__):
        importlib.import_module(f"vestige.{module.name}".replace("__main__", "cli"))
    function = getattr(vestige, name)
    documented = {line.split(":")[0].strip() for line in function.__doc__.splitlines() if "Example: `" in line}
    assert inspect.isfunction(function) and documented == set(inspect.signature(function).parameters)
    with pytest.raises(TypeError):
        function(misspelt=1)


def test_from_data_to_a_comparison(patterns):
    trained = vestige.train((patterns.images, patterns.labels), out="model", arch="resnet-small", epochs=12, rate=0.01)
    answers = trained.network(torch.from_numpy(patterns.images)[:, None] / 127.5 - 1).argmax(1).numpy()
    assert trained.train_accuracy > 0.9 and (answers == patterns.labels).mean() > 0.9
    prior = vestige.train_prior("public.npz", out="prior", arch="dcgan", settings={"dcgan.steps": 1})
    assert prior.file.is_file() and prior.samples.is_file()
    runs = patterns.audit(trained.folder), patterns.audit(out="linear")
    comparison = vestige.compare(runs, out="both.html")
    assert [row.title for row in comparison.rows] == ["run", "linear"] and comparison.page.is_file()
    done = vestige.bench("recipe.toml", data=".", out="bench", seeds=[3])
    assert done.as_expected and done.tables["only"]["seeds"] == [3] and "| suite:linear" in done.text


def test_fail_on_raises_with_the_finished_result(patterns):
    with pytest.raises(vestige.GateFailed, match="not shown to be within the limits") as failure:
        patterns.audit(fail_on="leaks", out=None)
    assert failure.value.result.report.is_file()


def test_the_results_fit_their_schema_and_read_back(patterns):
    published = json.loads(SCHEMA_FILE.read_bytes())
    assert published == SCHEMA.json_schema(), "Run `make docs`."
    result = patterns.audit(attack=["linear", "yang"], settings={"yang.steps": 2})
    jsonschema.validate(result.results, published)
    assert read_results(result.folder).classes == result.record.classes
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(result.results | {"classes": [{"name": "0"}]}, published)
