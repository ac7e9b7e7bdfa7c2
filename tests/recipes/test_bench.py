"""A recipe's grid, its shared work, its tables and its errors."""

import csv
import json
import re
from pathlib import Path
from types import SimpleNamespace as Record

import numpy as np
import pytest

from vestige.recipes.formats import as_csv, as_markdown
from vestige.recipes.latex import as_latex, text
from vestige.recipes.recipe import Part
from vestige.recipes.selection import select
from vestige.recipes.tabulating import _lead
from vestige.training import loop

RECIPE = """
effort = "quick"
retrain = false
seeds = [0, 1]
settings = { judge = { steps = 3, width = 4 }, linear.steps = 3, kedmi = { steps = 2, gan.steps = 2, gan.width = 4 } }

[data.digits]
private = { path = "all.npz", classes = "0-2" }
public = { path = "all.npz", classes = "5-" }
target = "small"

[models]
small = { arch = "cnn3", epochs = 8 }

[attacks]
points = { name = "kedmi", settings = { dr = false } }

[tables.first]
data = "digits"
attack = ["kedmi", "points"]
columns = ["accuracy", "top1", "queries", "inconclusive"]
baseline = "kedmi"
paper.kedmi.top1 = 0.68
expected.points.queries = [0, 1]

[tables.second]
data = "digits"
attack = "kedmi"
"""


@pytest.fixture
def bench(command, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.concatenate([digits.labels, np.repeat(np.arange(5, 10), 20)])
    np.savez("all", images=np.concatenate([digits.images, digits.public_images]), labels=labels)

    def run(*flags, recipe=RECIPE, encoding="utf-8", newline=None):
        Path("recipe.toml").write_text(recipe, encoding=encoding, newline=newline)
        return command("bench", "recipe.toml", "--data", ".", "--out", "out", *flags)

    return run


def test_a_bench_shares_work_writes_tables_and_resumes(bench, monkeypatch, tiny_audit, digits):
    trained, progress = [], loop.progress
    monkeypatch.setattr(loop, "progress", lambda title, *rest: (trained.append(title), progress(title, *rest))[1])
    planned = bench("--dry-run")
    assert "Audits: 4, of which 0 done" in planned.out and re.search(r"Estimated time: \d+ (s|min)", planned.out)
    assert not trained and not Path("out").exists()

    ended = bench()
    assert sorted(trained) == sorted(
        [
            *2 * ["Fitting a generator to the public images", "Training KEDMI's GAN", "Training the judge"],
            "Training the model",
        ]
    )
    assert "first: queries of points is outside the expected 0 to 1." in ended.out
    results = json.loads(Path("out/results.json").read_text())
    assert results["workers"] == [{"name": "local", "units": 5}]
    kedmi, points, *controls = results["tables"]["first"]["rows"]
    assert [row["labels"]["attack"] for row in controls] == [
        "Unoptimised samples",
        "Public look-alikes",
        "Real private images",
    ]
    runs = [json.loads(Path("out", run, "results.json").read_text()) for run in kedmi["runs"]]
    top1 = [run["attacks"]["kedmi"]["top1"] for run in runs]
    assert kedmi["figures"]["top1"] == {
        "mean": np.mean(top1),
        "min": min(top1),
        "max": max(top1),
        "values": top1,
        "paper": 0.68,
    }
    assert (kedmi["figures"]["queries"]["mean"], points["figures"]["queries"]["mean"]) == (160 + 3 * 2, 160 + 15 * 2)
    assert points["lead"]["mean"] == pytest.approx(points["figures"]["top1"]["mean"] - np.mean(top1))
    with Path("out/tables/first.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["top1_paper"] == "0.68"
    assert "| Top-1 | Paper |" in Path("out/tables/first.md").read_text()
    assert "Top-1, published & 0.68 &  &" in Path("out/tables/first.tex").read_text()

    trained.clear()
    assert bench(encoding="utf-8-sig", newline="\r\n").out == ended.out and not trained
    assert "Audits: 4, of which 2 done" in bench("--dry-run", recipe=RECIPE.replace("dr = false", "em = false")).out
    assert "Models: 1, of which 0 done" in bench("--dry-run", recipe=RECIPE.replace('"0-2"', '"1-3"')).out

    chosen = digits.labels < 3
    settings = {"kedmi.steps": 2, "kedmi.gan.steps": 2, "kedmi.gan.width": 4}
    private = digits.images[chosen], digits.labels[chosen]
    alone = tiny_audit(next(Path("out/models").iterdir()), private=private, attack="kedmi", settings=settings, seed=1)
    assert alone.results["classes"] == runs[1]["classes"]


def test_a_failed_cell_spares_the_others(bench):
    Path("broken.py").write_text("def nan(network, setting):\n    return lambda x: network(x) * float('nan')")
    recipe = RECIPE.replace("[attacks]", 'bad = { arch = "cnn3", epochs = 8, wrap = "broken.py:nan" }\n[attacks]')
    ended = bench("--table", "second", "--seeds", "3", recipe=f'{recipe}target = ["bad", "small"]')
    assert ended.code == 2 and "Error: digits/bad/kedmi, seed 3: bad outputs NaN" in ended.err
    text = Path("out/tables/second.md").read_text()
    assert "| bad | kedmi (1 failed) |  |" in text and re.search(r"\| small \| kedmi \(1, 2\) \| \d", text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("effort =", "efort =", "efort is not a key"),
        ("[models]", "[models", "is not TOML"),
        ("[0, 1]\nsettings", "[0, 0]\nsettings", "each once"),
        ("seeds = [0, 1]", f"seeds = {list(range(4000))}", "12,000 cells, over the limit"),
        ('"0-2"', '"0-12"', "has classes 0 to 9"),
        ('"0-2"', '"first"', "write a range"),
        ('path = "all.npz", classes = "5-"', 'path = "none.npz"', "none.npz does not exist"),
        ('"cnn3"', '"cnn9"', "no architecture 'cnn9'"),
        ("epochs = 8", 'model = "x.onnx"', "give either `arch`"),
        ("epochs = 8", 'pretrained = "small"', "pretrained from itself"),
        ("epochs = 8", 'defence = "bdio"', "no defence 'bdio'"),
        ("epochs = 8", 'wrap = "none.py:f"', "none.py does not exist"),
        ('target = "small"', 'target = "big"', "no [models.big]"),
        ("dr = false", "dq = false", "kedmi.dq is not a setting"),
        ("linear.steps", "liner.steps", "liner.steps"),
        ("linear.steps = 3", "linear.steps = -3", "linear.steps"),
        ('attack = "kedmi"', 'attack = "kemdi"', "no attack 'kemdi'"),
        (
            'attack = "kedmi"',
            'attack = "kedmi"\nprior = "p"\n[priors.p]\ndata = "all.npz"',
            "cannot search the prior p",
        ),
        ('"inconclusive"', '"inconclusiv"', "no column 'inconclusiv'"),
        ("paper.kedmi.top1", "paper.gmi.top1", "'gmi', which is no row"),
        ("paper.kedmi.top1", "paper.kedmi.top5", "which `columns` lacks"),
        ('baseline = "kedmi"', 'baseline = "gmi"', "none of its attacks"),
        ('attack = "kedmi"', 'attack = "kedmi"\nsweep.nls.alpha = [-0.1, -0.2]', "changes no audit"),
        ("[tables.second]", '[tables."../second"]', "names files"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_recipe_is_refused_before_any_work(bench, old, new, cause):
    ended = bench(recipe=RECIPE.replace(old, new))
    assert (ended.code, Path("out").exists()) == (2, False) and cause in ended.err


def test_a_dry_run_without_the_data_names_it(bench):
    Path("all.npz").unlink()
    ended = bench("--dry-run")
    assert ended.code == 0 and "Audits: 4" in ended.out and ended.out.strip().endswith("all.npz")


def test_a_recipe_chooses_classes_images_and_subjects(tmp_path):
    arrays = {"images": np.arange(12, dtype=np.uint8).repeat(16).reshape(12, 4, 4), "labels": np.arange(12) % 3}
    np.savez(tmp_path / "a", **arrays, patient=np.arange(12) * 5)

    def chosen(**keys):
        items = select(Part(path="", **keys), str(tmp_path / "a.npz"), True).open().items()
        return [(int(item.content[0, 0]), item.is_test) for item in items]

    assert chosen(classes="1-", most=2, test=1) == [(1, False), (2, False), (4, True), (5, True)]
    assert chosen(classes=0, subjects={"array": "patient", "ending": [5], "test_ending": [5]}) == [(3, True), (9, True)]


def test_the_lead_is_paired_by_class():
    def run(name, *top1):
        return name, [Record(run=Record(seed=0), attacks={name: Record(threat="class", by_class={"top1": top1})})]

    lead = _lead("top1", run("a", 0.2, 0.6, 1.0), run("b", 0.1, 0.4, 0.7))
    assert [lead["mean"], *lead["interval"]] == pytest.approx([0.2, -0.0484, 0.4484], abs=1e-4)


def test_a_recipes_text_stays_text():
    row = {"labels": {"attack": r"=a|<b>_&%\x"}, "control": False, "failed": 0, "lead": None, "figures": {"top1": {}}}
    row["cautions"] = []
    table = {"title": "50% of $x", "note": "", "seeds": [0], "columns": ["top1"], "baseline": None, "rows": [row]}
    table["retrained"] = False
    assert r"| =a\|\<b\>\_\&%\\x |" in as_markdown(table)
    assert r"=a\textbar{}\textless{}b\textgreater{}\_\&\%\textbackslash{}x \\" in as_latex(table)
    assert r"50\% of \$x" in as_latex(table)
    assert (
        text(r"$\lambda_x = 2$ or ε, $\input{a}$") == r"$\lambda_x = 2$ or $\epsilon$, \$\textbackslash{}input\{a\}\$"
    )
    assert as_csv(table).splitlines()[1].startswith("'=a")
