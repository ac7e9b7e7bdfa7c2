"""Whole audits of membership."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from remembering import DATA, IMAGES, IS_TEST, LABELS, Remembering, rows_of
from torch import nn

import vestige
from vestige import InputError
from vestige.membership.catalogue import MEMBERSHIP_ATTACKS, MembershipAttack
from vestige.membership.threat import MembershipThreat
from vestige.results import as_json, read_results
from vestige.targets.loading import load_model


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    """The audits share a folder, and so their references."""
    out = tmp_path_factory.mktemp("membership") / "run"

    def run(model, private=DATA, **options):
        options["settings"] = {"membership.pairs": 1} | options.get("settings", {})
        return vestige.audit(model, private=private, **{"threat": "membership", "out": out, "threads": 1} | options)

    return run


@pytest.mark.parametrize("access", ["white-box", "scores", "labels"])
def test_a_model_that_memorises_leaks(audit, access):
    model = Remembering(~IS_TEST)
    model.weight[:, :18] = 0  # Labels tell only where a model is often wrong on new images.
    result = audit(model, access=access)
    results = result.record
    found = results.membership
    assert found.verdict == "leaks" and not results.gate.passed and found.positive_control.found
    assert ("label_only" in found.attacks) == ("rmia" not in found.attacks) == (access == "labels")
    assert not list(result.folder.rglob("*.pixels"))
    assert found.queries == 900 * (8 if access == "labels" else 1) and results.classes == []


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_a_model_that_only_generalises_earns_a_pass(audit, access):
    found = audit(Remembering(), access=access, fail_on="leaks").record.membership
    assert found.verdict == "not_detected" and found.positive_control.found and found.epsilon_lower_bound == 0


def test_a_leak_is_put_in_plain_words(audit):
    result = audit(Remembering(~IS_TEST))
    found = result.record.membership
    assert "about 450 of the 450 images" in found.meaning and "92% of their claims" in found.meaning
    assert "1 in 10" in found.meaning and "AUC" not in found.meaning + found.advice
    assert found.meaning in result.report.read_text() and found.advice in result.report.read_text()
    assert found.examined == 1 and set(found.by_class) == {"0", "1", "2"}


def test_training_and_test_accuracy_are_given_apart(audit):
    result = audit(Remembering(~IS_TEST, bonus=50))
    found = result.record.membership
    assert found.training_accuracy == 1
    assert found.test_accuracy == pytest.approx(result.record.run.models[0].test_accuracy)
    assert f"100% of the training images, and on {found.test_accuracy:.0%} of the test" in result.report.read_text()


def test_noise_that_a_server_adds_is_averaged_out(audit):
    def with_queries(views):
        settings = {"outputs.noise": 0.3, "membership.views": views}
        return audit(Remembering(~IS_TEST, bonus=3), settings=settings).record.membership

    once, often = with_queries(1), with_queries(8)
    assert often.queries == 8 * once.queries and often.auc > once.auc + 0.03


@pytest.mark.slow
def test_references_of_the_models_own_architecture_never_start_from_its_weights(audit, tmp_path):
    def linear(scale):
        network = nn.Sequential(nn.Flatten(), nn.Linear(36, 3))
        weight = Remembering().weight
        bias = -weight.sum(1) * 128 / 255 - weight.square().sum(1) * 0.007
        network[1].load_state_dict({"weight": scale * weight, "bias": scale * bias})
        return network

    options = {"settings": {"membership.architecture": "own"}, "out": tmp_path / "run"}
    assert audit(linear(1), **options).record.membership.reference_kind == "own"
    trained = set(tmp_path.rglob("reference-*"))
    audit(linear(2), **options)
    assert len(trained) == 3 and set(tmp_path.rglob("reference-*")) == trained

    with_table = nn.Sequential(Remembering(~IS_TEST), nn.BatchNorm1d(3))
    for model, fault in ((Remembering(), "with weights to train"), (with_table, "0.known")):
        with pytest.raises(InputError, match=fault):
            audit(model, **options)


def test_a_claim_that_assumes_a_public_start_says_so(audit, monkeypatch):
    claim = {"name": "dp-sgd", "settings": {}, "measured": {"epsilon_spent": 2.0, "assumes_public_start": True}}

    def claiming(*arguments):
        model = load_model(*arguments)
        return replace(model, metadata=replace(model.metadata, defence=claim))

    monkeypatch.setattr("vestige.inputs.loading.load_model", claiming)
    assert "at most 2.00, which holds only if the weights" in audit(Remembering()).report.read_text()


def test_a_weak_attack_earns_no_pass(audit, monkeypatch):
    monkeypatch.setitem(MEMBERSHIP_ATTACKS, "weak", MembershipAttack(lambda signals: signals.references[0]))
    found = audit(Remembering(), settings={"membership.attacks": "weak"}).record.membership
    assert found.verdict == "inconclusive" and not found.positive_control.found and "known to leak" in found.reason


def test_test_images_of_another_kind_are_inconclusive(audit):
    brighter = np.where(IS_TEST[:, None, None], IMAGES.clip(0, 245) + 10, IMAGES)
    found = audit(Remembering(~IS_TEST), DATA | {"images": brighter}).record.membership
    assert found.verdict == "inconclusive" and found.blind.auc > 0.7 and "without the model" in found.reason


def test_another_mix_of_classes_is_no_leak(audit):
    is_test = np.random.default_rng(1).random(900) < np.array([0.15, 0.5, 0.85])[LABELS]
    found = audit(Remembering(LABELS == 0), DATA | {"split": is_test}).record.membership
    assert found.verdict != "leaks" and found.attacks["loss"].auc == pytest.approx(0.5, abs=0.07)


def test_patients_are_scored_as_wholes(audit):
    result = audit(Remembering(~IS_TEST, bonus=1), DATA | {"patient": np.arange(900) // 3})
    found = result.record.membership
    most_exposed = [row for row in rows_of(result) if float(row["group_fpr"]) < 0.02]
    assert len(most_exposed) > 30 and np.mean([row["member"] == "1" for row in most_exposed]) > 0.8
    assert found.groups["lira_offline"].auc > found.attacks["lira_offline"].auc + 0.05 > 0.6


def test_the_budget_is_kept(audit):
    found = audit(Remembering(~IS_TEST), access="labels", max_queries=300).record.membership
    assert (found.queries, found.members, found.non_members) == (300, 150, 150)
    with pytest.raises(InputError, match="max_queries=100"):
        audit(Remembering(), max_queries=99)


def test_a_multi_label_model(audit):
    flags = np.eye(3, dtype=int)[LABELS] | (np.arange(900) % 7 == 0)[:, None]
    (model := Remembering(~IS_TEST)).answers = torch.from_numpy(flags[~IS_TEST]) * 2.0 - 1
    assert audit(model, DATA | {"labels": flags}).record.membership.verdict == "leaks"


@pytest.mark.slow
def test_the_table_traces_each_score_to_its_file(audit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [*range(100), *range(450, 550)]
    files = {f"={row}.png": (row, "test" if IS_TEST[row] else "train") for row in rows} | {"copy.png": (7, "test")}
    for file, (row, _) in files.items():
        Image.fromarray(IMAGES[row]).save(file)
    lines = [f"{file},{['-a', '@b', 'c'][LABELS[row]]},{split}" for file, (row, split) in files.items()]
    Path("list.csv").write_text("\n".join(["file,label,split", *lines]))
    result = audit(Remembering([3, 4], bonus=50), "list.csv", private_images=True)
    table = rows_of(result)
    assert len(table) == 201 and {row["class"] for row in table} == {"'-a", "'@b", "c"}
    surest = sorted(table[:200], key=lambda row: -float(row["loss"]))[:2]
    assert {(row["file"], row["member"]) for row in surest} == {("'=3.png", "1"), ("'=4.png", "1")}
    assert [table[-1][key] for key in ("file", "copy_of", "loss")] == ["copy.png", "'=7.png", ""]
    assert result.record.membership.copies == 1 and "most exposed" in result.report.read_text()
    assert "data:image" not in audit(Remembering(), "list.csv").report.read_text()


def test_the_users_own_references(audit, tmp_path):
    def references(*halves):
        for number, half in enumerate(halves):
            np.savez(tmp_path / f"{number}.npz", images=IMAGES[half])
            torch.save(Remembering(half).state_dict(), tmp_path / f"{number}.pt")
        own = [{"data": f"{tmp_path}/{n}.npz", "weights": f"{tmp_path}/{n}.pt"} for n in range(len(halves))]
        return {"membership.references": own}

    even = np.arange(900) % 2 == 0
    found = audit(Remembering(~IS_TEST), settings=references(even, ~even)).record.membership
    assert found.has_own_references and found.attacks["lira_online"].tpr_at_1_percent_fpr > 0.99
    with pytest.raises(InputError, match="0% of the members and 100% of the non-members"):
        audit(Remembering(~IS_TEST), settings=references(IS_TEST))


def gate_of(audit, model, private=DATA, **gate):
    try:
        return audit(model, private, gate=gate).record
    except vestige.GateFailed as failure:
        return failure.result.record


@pytest.mark.slow
def test_limits_decide_the_gate_and_never_the_finding(audit):
    leaky = Remembering(~IS_TEST, bonus=1)
    usual = audit(leaky).record
    wide = gate_of(audit, leaky, membership_auc=0.999, membership_tpr=0.999)
    assert wide.membership == usual.membership and wide.finding == usual.finding
    assert wide.gate.passed and wide.gate.accepted == ["Membership: leaks, within your limits."]
    assert not gate_of(audit, leaky, membership_auc=0.999).gate.passed
    strict = gate_of(audit, Remembering(), membership_auc=0.51)
    assert strict.membership.verdict == "not_detected" and not strict.gate.passed


def test_no_limit_accepts_a_failed_check(audit):
    assert not gate_of(audit, Remembering(slice(None)), membership_auc=1, membership_tpr=1).gate.passed


@pytest.mark.slow
def test_a_baseline_excuses_the_same_leak_and_no_larger_one(audit, tmp_path):
    baseline = audit(Remembering(~IS_TEST, bonus=1), out=tmp_path / "baseline").folder
    same = gate_of(audit, Remembering(~IS_TEST, bonus=1.01), baseline=baseline)
    assert same.gate.passed and same.gate.accepted == ["Membership: leaks, no more than in the baseline."]
    assert not gate_of(audit, Remembering(~IS_TEST), baseline=baseline).gate.passed


def test_results_of_the_second_release_give_the_gate_their_figures(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/saved-by-0.2.0.zip").extractall(tmp_path)
    results = read_results(tmp_path / "run")
    saved = json.loads((tmp_path / "run/results.json").read_text())["membership"]
    assert saved.items() <= json.loads(as_json(results))["membership"].items()
    (subject,) = MembershipThreat().subjects(results)
    assert subject.verdict == results.membership.verdict and not subject.is_bounded
    assert subject.measures["membership_auc"].value == results.membership.auc


@pytest.mark.slow
def test_both_threats_run_by_default_and_each_says_what_it_lacks(patterns, command, audit):
    done = command(f"{patterns.auditing} --out run")
    for text in (done.out, Path("run/summary.md").read_text(), Path("run/report.html").read_text()):
        assert "It takes 50 training images and 50 test images" in " ".join(text.split())
    assert "cannot be tested" in command(f"{patterns.auditing} --out run --threat membership").err
    with pytest.raises(InputError, match="Give `public`"):
        audit(Remembering(), threat=None)

    options = {"public": IMAGES[:40] // 2, "effort": "quick", "settings": {"judge.steps": 2, "linear.steps": 2}}
    both = audit(Remembering(~IS_TEST), threat=None, **options)
    assert both.record.membership.verdict == "leaks" and len(both.verdicts) == 3 and not both.record.not_tested
    assert 3 <= sum(bool(row["nearness"]) for row in rows_of(both)) <= 15
    assert not (audit(Remembering(), threat="class", **options).folder / "membership.csv").exists()


@pytest.mark.slow
def test_compare_and_recipes_show_membership(audit, patterns, command):
    runs = [audit(model, out=name) for name, model in (("a", Remembering(~IS_TEST)), ("b", Remembering()))]
    done = command("compare a b --out both.html")
    assert "b: better" in done.out
    assert f"{runs[1].record.membership.auc:.3f}" in done.out and "<td>Leaks</td>" in Path("both.html").read_text()

    np.savez(
        "private",
        images=np.pad(IMAGES[350:550], ((0, 0), (1, 1), (1, 1))),
        labels=LABELS[350:550],
        split=IS_TEST[350:550],
    )
    recipe = Path("recipe.toml").read_text().replace('"accuracy"]', '"membership.auc"], skip_accuracy_check = true')
    Path("recipe.toml").write_text(recipe)
    tables = vestige.bench("recipe.toml", data=".", out="bench", settings={"membership.pairs": 1}).tables
    assert 0.4 < tables["only"]["rows"][0]["figures"]["membership.auc"]["mean"] < 0.7
