"""A table says what its audits said."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def extend(table, *lines):
    with Path("recipe.toml").open("a") as recipe:
        recipe.write("\n".join([*lines, f'tables.more = {{ data = "patterns", {table} }}']))


def test_the_accuracy_under_an_output_defence_is_the_served_one(patterns, command):
    extend(
        'target = "trained", defence = ["none", "noisy"], columns = "accuracy", skip_accuracy_check = true',
        "defences.noisy.outputs.noise = 5",
    )
    assert command(f"{patterns.bench} --out bench --table more").code == 0
    plain, noisy = (
        row["figures"]["accuracy"]["mean"] for row in json.loads(Path("bench/tables/more.json").read_text())["rows"]
    )
    assert plain > 0.9 and noisy < 0.75


def test_cautions_and_input_recovery_are_footnoted(patterns, command):
    extend('attack = ["linear", "yang"], settings.yang.steps = 2')
    assert command(f"{patterns.bench} --out bench --table more").code == 0
    for suffix in ("md", "tex", "csv", "json"):
        table = Path(f"bench/tables/more.{suffix}").read_text()
        assert "This was a quick audit" in table and "recovers single inputs" in table
    table = Path("bench/tables/more.md").read_text()
    assert "| linear (1) |" in table and "| yang (2, 3, 1) |" in table and "(2) This attack recovers" in table


def test_input_recovery_has_a_lead_in_each_top_1_but_none_over_a_class_attack(patterns, command):
    extend(
        'attack = ["untrained", "yang", "linear"], baseline = "untrained", settings.yang.steps = 40',
        'attacks.untrained = { name = "yang", settings.steps = 1 }',
    )
    assert command(f"{patterns.bench} --out bench --table more").code == 0
    untrained, trained, linear = json.loads(Path("bench/tables/more.json").read_text())["rows"][:3]
    closed, floor = (row["figures"]["top1_among_private"] for row in (trained, untrained))
    low, high = closed["lead"]["interval"]
    assert low <= closed["lead"]["mean"] == pytest.approx(closed["mean"] - floor["mean"]) and high > 0.2
    assert trained["lead"] is not None and linear["lead"] is None
    assert all("Closed top-1, lead" in Path(f"bench/tables/more.{kind}").read_text() for kind in ("md", "tex"))
    assert ",lead,lead_low,lead_high,top1_among_private_lead," in Path("bench/tables/more.csv").read_text()


def test_three_classes_that_fare_alike_leave_a_wide_interval(patterns, command):
    extend('attack = ["linear", "twin"], baseline = "linear"', 'attacks.twin.name = "linear"')
    assert command(f"{patterns.bench} --out bench --table more").code == 0
    lead = json.loads(Path("bench/tables/more.json").read_text())["rows"][1]["lead"]
    assert lead["mean"] == 0 and lead["interval"] == pytest.approx([-0.632, 0.632], abs=1e-3)


def test_a_missed_expectation_fails_the_command(patterns, command):
    extend('expected."suite:linear".top1 = [2, 3]')
    done = command(f"{patterns.bench} --out bench --table more")
    assert done.code == 3 and "outside the expected" in done.out


def test_a_plug_in_defence_is_swept_and_goes_into_a_table_and_figures(patterns, command):
    Path("mine.py").write_text(
        "import torch.nn.functional as F\nfrom vestige.plugin import Defence, settings\n"
        "@settings\nclass Soft(Defence):\n    by: float = 0.1\n"
        "    def loss(self, job, images, labels, progress):\n"
        "        return F.cross_entropy(job.logits(images), labels, label_smoothing=self.by)\n"
        "DEFENCES = {'soft': Soft}"
    )
    extend(
        'target = "brief", defence = ["none", "soft"], sweep.soft.by = [0.1, 0.5], baseline = "none", seeds = [0, 1], '
        'attack = "linear", figures = ["pictures", "trade-off", "sweep"], skip_accuracy_check = true',
        'models.brief = { arch = "cnn", epochs = 2 }',
    )
    assert command(f"{patterns.bench} --out bench --table more --plugin mine.py").code == 0
    trained = [json.loads(file.read_text()) for file in Path("bench/models").glob("*/model.json")]
    assert sorted((x["training"]["seed"], x["defence"]["settings"]["by"] if x["defence"] else 0) for x in trained) == [
        (seed, by) for seed in (0, 1) for by in (0, 0.1, 0.5)
    ]
    plain, weak, _ = (row for row in json.loads(Path("bench/tables/more.json").read_text())["rows"] if row["runs"])
    assert plain["labels"]["soft.by"] == "any"
    assert plain["lead"] is None and weak["labels"] == {"defence": "soft", "soft.by": "0.1", "attack": "linear"}
    assert weak["lead"]["mean"] == pytest.approx(weak["figures"]["top1"]["mean"] - plain["figures"]["top1"]["mean"])
    assert "Each trains its own model" in Path("bench/tables/more.tex").read_text()
    assert len(list(Path("bench/tables").glob("more.*.p??"))) == 6


def test_the_papers_figures_show_scores_and_adversarial_examples(patterns, command):
    extend(
        'attack = ["zhou", "linear"], figures = ["scores", "adversarial"], '
        "settings.zhou = { steps = 2, shadow.steps = 2, simba.rounds = 20, simba.epsilon = 2 }"
    )
    assert command(f"{patterns.bench} --out bench --table more").code == 0
    zhou, linear = (
        json.loads(next(Path("bench/runs").glob(f"{x}-*/results.json")).read_text()) for x in ("zhou", "linear")
    )
    pairs = zhou["attacks"]["zhou"]["simba"]["examples"]
    assert len(pairs) == 6 and any(clean["pseudo_label"] != changed["pseudo_label"] for clean, changed in pairs)
    assert all(len(each["attacks"]["linear"]["scores"]) == 5 for each in linear["classes"])
    for kind in ("scores", "adversarial"):
        assert (np.asarray(Image.open(f"bench/tables/more.{kind}.png").convert("L")) < 250).mean() > 0.15
