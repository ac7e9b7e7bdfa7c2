"""The guide's plug-in works everywhere, and the contract catches one that does not."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import vestige
from vestige import InputError, plugin
from vestige.attacks.suites import ATTACKS

pytestmark = pytest.mark.slow
GUIDE = (Path(__file__).parents[2] / "docs/plugins.md").read_text(encoding="utf-8")
SOURCE, SUBCLASSING, CHECKING = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
FEW = {"sparse.steps": 3}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "mine.py").write_text(SOURCE)
    return file


def test_the_guide(mine, command, digits):
    shutil.copy(digits.few_private, "private.npz")
    shutil.copy(digits.few_public, "public.npz")
    listing, training, auditing = (shlex.split(line)[1:] for line in re.findall(r"^vestige .*", GUIDE, re.MULTILINE))
    assert all(name in command(*listing).out for name in ("sparse", "l1 penalty", "smoothed", "brightness_gap"))
    assert "sparse.sparsity" in command(*listing, "--settings").out
    assert command(*training, "--epochs", 15).code == command(*auditing, "--set=judge.steps=3").code == 0
    results = json.loads(Path("run/results.json").read_text())
    assert results["attacks"]["sparse"]["target_accepts"] > 0.9
    gaps = [
        each["metrics"]["brightness_gap"] for each in (results["controls"]["held_out"], results["attacks"]["sparse"])
    ]
    assert 0 < gaps[0] < gaps[1]
    assert "<th>brightness_gap</th>" in Path("run/report.html").read_text()
    assert "sparse" not in command("list").out


def test_the_guides_check(mine, capsys):
    exec(CHECKING)
    assert len(capsys.readouterr().out.splitlines()) == 8


def test_a_plug_in_in_a_bench_table(mine, command, digits):
    Path("recipe.toml").write_text("""
        plugins = "mine.py"
        effort = "quick"
        settings = { judge.steps = 3, sparse.steps = 3 }
        data.digits = { private = "few-private.npz", public = "few-public.npz", target = "small" }
        models.small = { arch = "cnn3", epochs = 2 }
        tables.mine = { data = "digits", defence = "smoothed", attack = "sparse", columns = "brightness_gap" }
    """)
    ended = command("bench", "recipe.toml", "--data", digits.few_private.parent, "--out", "out")
    assert re.search(r"\| Attack \| brightness_gap \|.*\| sparse [^|]+\| 0\.\d\d \|", ended.out, re.DOTALL), ended.err
    assert json.loads(next(Path("out/models").glob("*/model.json")).read_text())["defence"]["name"] == "smoothed"


def test_an_installed_package_needs_no_flag(mine, command, monkeypatch, tmp_path):
    mine.rename("installed_plug_in.py")
    (described := tmp_path / "mine-1.dist-info").mkdir()
    (described / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (described / "entry_points.txt").write_text("[vestige.plugins]\nmine = installed_plug_in\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "l1 penalty" in command("list").out
    (described / "entry_points.txt").write_text("[vestige.plugins]\nmine = not_there\n")
    assert "plug-in mine failed with ModuleNotFoundError" in command("list").err


@pytest.mark.parametrize("access", ["white-box", "labels"])
def test_edited_code_never_finds_old_work(mine, tiny_audit, access):
    def picture():
        settings = FEW | ({"shadow.steps": 2, "shadow.queries": 100} if access == "labels" else {})
        result = tiny_audit(attack="sparse", plugins=mine, settings=settings, access=access)
        return (result.folder / "reconstructions/sparse/0/0.png").read_bytes()

    before = picture()
    mine.write_text(SOURCE.replace("adam(0.1)", "adam(0.9)"))
    assert picture() != before


@pytest.mark.parametrize(
    ("old", "new", "breach"),
    [
        ("sum(1) - logit", "sum(1) + logit", "no better than unoptimised"),
        ("start = 0.3 *", "start = __import__('random').random() *", "two runs with one seed differ"),
        ("render, z)", "render, z)[1:]", "must give 10 images"),
        ("    def prepare", "    def within(self, budget):\n        return self\n\n    def prepare", "OverBudget"),
        (", label_smoothing=self.alpha", "", "a model with no defence"),
        ("return F.cross", "return -F.cross", "of its ten digits right"),
        ("made.images.mean()", "made.images.mean((1, 2, 3)).std()", "it is nan for 1 made"),
    ],
)
def test_check_names_each_breach(mine, old, new, breach):
    kind = "METRICS" if "made" in old else "DEFENCES" if "smoothing" in old or "cross" in old else "ATTACKS"
    others = {"ATTACKS", "DEFENCES", "METRICS"} - {kind}
    mine.write_text(f"{SOURCE.replace(old, new)}\ndel {', '.join(others)}")
    changes = {"sparse.steps": 200 if breach == "OverBudget" else 20} if kind == "ATTACKS" else {}
    with pytest.raises(InputError, match=breach):
        plugin.check(mine, changes)


@pytest.mark.parametrize(
    ("addition", "cause"),
    [
        ("ATTACKS = {'kedmi': Sparse}", "is taken"),
        ("ATTACKS = {'judge': Sparse}", "is taken"),
        ("ATTACKS = {'../up': Sparse}", "needs a name"),
        ("ATTACKS = {'a': SearchAttack}", "lacks prepare"),
        ("class Bare(Sparse): steps = 3\nATTACKS = {'a': Bare}", "under @settings"),
        ("DEFENCES = {'a': Sparse}", "inherit from Defence"),
        ("METRICS = {'a': 1}", "must be a function"),
        ("ATTACKS = [Sparse]", "must define ATTACKS"),
        ("raise SystemExit", "failed with SystemExit"),
    ],
)
def test_a_bad_plug_in_is_refused_and_leaves_nothing(mine, command, addition, cause):
    before = dict(ATTACKS)
    mine.write_text(f"{SOURCE}\n{addition}")
    ended = command("list", "--plugin", mine)
    assert (ended.code, cause in ended.err, dict(ATTACKS)) == (2, True, before)


def test_the_guides_subclass_runs(patterns):
    vestige.train("private.npz", arch="resnet-small", epochs=1, out="model")
    names = {"vestige": vestige, "__name__": "notebook"}
    exec(SUBCLASSING.replace("steps=100", "steps=2, gan={'steps': 1}"), names)
    assert names["found"].attack == "logit_kedmi" and len(names["found"].images) == 15
