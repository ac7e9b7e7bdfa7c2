"""The recipes that come with vestige are valid, and the papers' run on a tiny stand-in."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from vestige.attacks.suites import ATTACKS
from vestige.priors.files import prior_file_content
from vestige.priors.stylegan2.network import Shape, StyleGan2
from vestige.recipes import benching
from vestige.recipes.recipe import Model, Part, Prior, read_recipe

pytestmark = pytest.mark.slow
RECIPES = Path(__file__).parents[2] / "recipes"
PAPERS_TABLES = {
    "kedmi": [f"table-{n}" for n in range(1, 7)],
    "if-gmi": [*(f"table-{n}" for n in range(1, 5)), *(f"table-a{n}" for n in range(1, 9))],
    "zhou": [f"table-{n}" for n in range(1, 8)],
}
TINY = {"steps": 2, "images": 4, "pool": 4, "candidates": 1, "width": 2, "largest_side": 8, "crop": 0.8}
TINY |= {"gan.steps": 1, "gan.critic_steps": 1, "gan.width": 2, "gan.batch": 2, "gan.largest_side": 8}
TINY |= {f"{own}.{key}": value for own in ("students", "shadow") for key, value in {"steps": 1, "arch": "cnn"}.items()}
TINY |= {"simba.rounds": 1, "simba.images": 2, "simba.epsilon": 0.2, "selection_views": 1, "view_area": 0.9}
TINY |= {"feature_share": 0.5, "semantic_weight": 0.01}


@pytest.mark.parametrize("file", sorted(RECIPES.rglob("*.toml")), ids=lambda file: file.stem)
def test_every_recipe_is_valid(command, tmp_path, file):
    ended = command("bench", file, "--data", tmp_path, "--out", tmp_path / "out", "--dry-run")
    assert ended.code == 0 and all(f"\n{name}: " in ended.out for name in PAPERS_TABLES.get(file.stem, ())), ended.err
    if file.stem in PAPERS_TABLES:
        missing = [line for line in ended.out.partition("Missing:")[2].splitlines() if line.startswith("  ")]
        assert missing and all(": " in line for line in missing) and "Estimated time" in ended.out


def test_the_manuals_recipe_is_valid(command, tmp_path):
    manual = (RECIPES.parent / "docs/recipes.md").read_text(encoding="utf-8")
    (tmp_path / "recipe.toml").write_text(manual.partition("```toml")[2].partition("```")[0])
    ended = command("bench", tmp_path / "recipe.toml", "--data", tmp_path, "--out", tmp_path / "out", "--dry-run")
    assert "Models: 7, of which 0 done\nAudits: 12," in ended.out


def stand_in(recipe, folder):
    """The same tables, of 8-pixel noise. Equal stand-ins run once, so this keeps apart only what takes other code."""
    rng, attributes = np.random.default_rng(0), read_recipe(RECIPES / "papers/kedmi.toml").tables["table-2"].columns
    np.savez(folder / "private", images=rng.integers(256, size=(32, 8, 8), dtype=np.uint8), labels=np.arange(32) % 4)
    np.savez(folder / "public", images=rng.integers(256, size=(24, 8, 8), dtype=np.uint8))
    (folder / "prior").write_bytes(prior_file_content("stylegan2", StyleGan2(Shape(4, 4, 1, (2,) * 4, 1)), {}))
    (folder / "facenet.py").write_text("import torch\nbuild = torch.nn.Flatten")
    (folder / "celeba").mkdir()
    rows = [["class", *(name.partition(".")[2] for name in attributes)], *([c, *[c % 2] * 13] for c in range(4))]
    (folder / "celeba/list_attr_celeba.txt").write_text("\n".join(",".join(map(str, row)) for row in rows))

    def changed(entries, change):
        return {name: entry.model_copy(update=change(name, entry)) for name, entry in entries.items()}

    judges = {name for table in recipe.tables.values() for name in table.judge or ()}
    judges |= {data.judge for data in recipe.data.values()}
    models = {name: Model(arch="cnn", epochs=1, seed=name in judges) for name in recipe.models}
    parts = {"private": Part(path="private.npz"), "public": Part(path="public.npz")}
    return recipe.model_copy(
        update={
            "data": changed(recipe.data, lambda *_: parts),
            "models": models,
            "priors": dict.fromkeys(recipe.priors, Prior(file="prior")),
            "defences": changed(recipe.defences, lambda _, entry: {"settings": entry.settings | {"epsilon": 0.1}}),
            "attacks": changed(
                recipe.attacks,
                lambda _, entry: {"settings": entry.settings | ({"split": 2} if "split" in entry.settings else {})},
            ),
            "tables": changed(recipe.tables, lambda *_: {"skip_accuracy_check": True, "classes": None}),
        }
    )


@pytest.mark.parametrize("paper", PAPERS_TABLES)
def test_the_papers_recipes_on_a_stand_in(tmp_path, monkeypatch, paper):
    file = RECIPES / f"papers/{paper}.toml"
    monkeypatch.setattr(benching, "read_recipe", lambda file: stand_in(read_recipe(file), tmp_path))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    changes = {"metrics.attribute_steps": 1, "metrics.face_size": 8}
    for name, kind in ATTACKS.items():
        fields = {field.name for field in dataclasses.fields(kind)}
        changes |= {f"{name}.{key}": value for key, value in TINY.items() if key.split(".")[0] in fields}
    changes |= {"mirror.pool": 100}
    benching.bench(file, data=tmp_path, out=tmp_path / "out", settings=changes)
    tables = json.loads((tmp_path / "out/results.json").read_text())["tables"]
    assert list(tables) == PAPERS_TABLES[paper]
    for table in tables.values():
        compared = [(c, f) for row in table["rows"] for c, f in row["figures"].items() if "paper" in f]
        # Four classes have no top 5, and an untrained judge may see no success.
        assert compared and all("mean" in f for column, f in compared if column not in ("top5", "fid_of_successes"))
