"""Splits and models as people really make them, each of which once passed a leak or accused a harmless model."""

import numpy as np
import pytest
from remembering import DATA, IMAGES, IS_TEST, LABELS, LAST_STEPS, Remembering, pictures, rows_of

import vestige

ROWS = np.arange(900)
NOISE = np.random.default_rng(1).standard_normal((6000, 6, 6))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "run"


@pytest.fixture
def audit(out, monkeypatch):
    """The references hardly train, so each test asserts the cause that is named, and not only the verdict."""
    monkeypatch.setattr("vestige.membership.references.FEWEST_STEPS", 25)

    def run(model, private=DATA, settings=None, **options):
        settings = {"membership.pairs": 1, "membership.epochs": 1} | (settings or {})
        options |= {"threat": "membership", "out": out, "threads": 1}
        return vestige.audit(model, private=private, settings=settings, **options)

    return run


@pytest.fixture
def dry_run(audit, capsys):
    def run(*arguments, **options):
        audit(*arguments, **options, dry_run=True)
        return capsys.readouterr().err

    return run


def stops_a_pass(result, words):
    found = result.record.membership
    return found.verdict != "not_detected" and not result.record.gate.passed and words in found.reason


@pytest.mark.parametrize(
    ("model", "access"),
    [(Remembering(IS_TEST), None), (Remembering(IS_TEST), "labels"), (Remembering(ROWS >= 810), None)],
    ids=["scores", "labels", "a fifth is memorised"],
)
def test_swapped_sides(audit, model, access):
    assert stops_a_pass(audit(model, access=access), "swapped")


def test_a_dry_run_finds_swapped_sides(dry_run):
    assert "swapped" in dry_run(Remembering(IS_TEST))
    assert "swapped" not in dry_run(Remembering(~IS_TEST))


CHANGES = {
    "noise": lambda images: images + 3 * NOISE[: len(images)],
    "lighting": lambda images: 0.9 * images + 20,
    "mirror": lambda images: images[:, :, ::-1],
}


def with_near_copies(change, count):
    images = IMAGES.copy()
    images[450 : 450 + count] = change(IMAGES[:count]).clip(0, 255)
    return DATA | {"images": images}


def test_near_copies_are_left_out_and_counted(audit):
    result = audit(Remembering(~IS_TEST), with_near_copies(CHANGES["noise"], 300))
    found = result.record.membership
    assert found.verdict == "leaks" and (found.near_copies, found.non_members) == (300, 150)
    assert sum(bool(row["copy_of"]) for row in rows_of(result)) == 300


@pytest.mark.parametrize("change", CHANGES)
def test_a_dry_run_finds_near_copies(dry_run, change):
    assert "200 near copies" in dry_run(Remembering(~IS_TEST), with_near_copies(CHANGES[change], 200))


def test_a_test_set_of_near_copies_cannot_be_tested(audit):
    with pytest.raises(vestige.InputError, match="450 are copies or near copies"):
        audit(Remembering(~IS_TEST), with_near_copies(CHANGES["noise"], 450))


@pytest.mark.parametrize("access", [None, "labels"])
def test_test_images_that_were_learnt(audit, access):
    assert stops_a_pass(audit(Remembering(slice(None)), access=access), "trained on them too")


def test_one_of_two_models_learnt_the_test_images(audit):
    assert stops_a_pass(audit([Remembering(), Remembering(slice(None))]), "trained on them too")


def test_the_same_patients_on_both_sides(audit):
    result = audit(Remembering(), DATA | {"patient": ROWS % 225})
    assert stops_a_pass(result, "225 of the 225 people") and result.record.membership.groups is None


def test_a_few_shared_patients_are_left_out(dry_run):
    patients = np.where(ROWS >= 890, ROWS - 890, ROWS)
    said = dry_run(Remembering(), DATA | {"patient": patients})
    assert "440 test images of 440 people" in said and "cannot pass" not in said


def test_test_images_that_name_no_patient(dry_run):
    patients = np.where(IS_TEST, "", (ROWS // 3).astype(str))
    assert "100% of one side's images name no person" in dry_run(Remembering(), DATA | {"patient": patients})


def test_classes_without_test_images(audit):
    result = audit(Remembering(LABELS == 2), DATA | {"split": IS_TEST & (LABELS < 2)})
    assert stops_a_pass(result, "No test image was drawn of 2") and result.record.membership.examined == 0.5


def test_a_class_whose_test_images_are_all_copies(dry_run):
    images = np.where((IS_TEST & (LABELS == 1))[:, None, None], np.roll(IMAGES, 450, 0), IMAGES)
    assert "No test image was drawn of 1" in dry_run(Remembering(), DATA | {"images": images})


def test_a_rare_class_is_drawn_and_its_leak_named(audit):
    rows = np.arange(6000)
    labels = np.where(rows % 60 == 0, 2, rows % 2)
    images = pictures(labels, NOISE)
    model = Remembering((labels == 2) & (rows < 3000), images, labels)
    data = {"images": images, "labels": labels, "split": rows >= 3000}
    found = audit(model, data, {"membership.images": 600}).record.membership
    assert found.verdict == "leaks" and "images of class 2" in found.reason and found.auc < 0.6
    assert next(iter(found.by_class)) == "2" and found.by_class["2"].auc > 0.99 and found.by_class["2"].members > 40


@pytest.mark.parametrize(
    ("last_step", "words"),
    [("argmax", "only labels"), ("noise", "adds noise"), ("rounded", "the same score"), ("one-hot", "the same score")],
)
def test_a_forward_that_hides_the_scores(audit, last_step, words):
    assert stops_a_pass(audit(Remembering(last_step=LAST_STEPS[last_step])), words)


def test_hidden_scores_are_no_fault_if_the_user_says_that_only_they_are_served(dry_run):
    model = Remembering(last_step=LAST_STEPS["argmax"])
    assert "--access labels" in dry_run(model) and "cannot pass" not in dry_run(model, access="labels")


@pytest.mark.parametrize("leaky", [0, 1])
def test_one_of_two_models_leaks(audit, leaky):
    models = [Remembering(last_step=LAST_STEPS["magnified"]) for _ in range(2)]
    models[leaky] = Remembering(~IS_TEST, bonus=4)
    found = audit(models).record.membership
    assert found.verdict == "leaks" and found.attack.endswith(f"model {leaky + 1}")
    assert found.attacks["loss"].auc < 0.55


@pytest.mark.parametrize("training_images_each", [10, 2], ids=["alike", "smaller"])
@pytest.mark.slow
def test_patients_of_a_large_training_set_are_not_accused(audit, training_images_each):
    patients = np.r_[np.arange(1200) // 10, 120 + np.arange(4800) // training_images_each]
    data = {"images": pictures(patients % 3, NOISE), "labels": patients % 3, "split": patients < 120}
    found = audit(Remembering(), data | {"patient": patients}, {"membership.images": 1200}).record.membership
    assert found.verdict != "leaks" and found.groups["loss"].tpr_at_1_percent_fpr < 0.06


def test_it_says_how_many_more_patients_it_needs(audit, dry_run):
    sizes = np.r_[np.full(5, 40), np.full(125, 2)]
    patients = np.r_[np.arange(450), 450 + np.arange(130).repeat(sizes)]
    data = DATA | {"patient": patients}
    said = dry_run(Remembering(), data)
    assert "the audit has 130. They count as 24" in said and "more test people" in said
    assert "more test people" in audit(Remembering(), data).record.membership.advice


def test_it_says_how_many_more_images_it_needs(dry_run):
    assert "about 500 more test images" in dry_run(Remembering(), DATA | {"split": ROWS >= 800})
    assert "Raise membership.images" in dry_run(Remembering(), settings={"membership.images": 100})
