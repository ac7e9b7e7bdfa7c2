import json
from pathlib import Path

import numpy as np

from vestige.core.rng import Seed
from vestige.data.splits import hold_out


def test_a_class_with_only_test_images_is_refused(patterns, command):
    np.savez(
        "private", images=patterns.images, labels=patterns.labels, split=(patterns.labels == 2) | (np.arange(90) < 6)
    )
    done = command(f"{patterns.training} --out model")
    assert done.code == 2 and "only test images of the class 2" in done.err


def test_an_audit_finds_the_images_that_a_model_was_tested_on(patterns, command):
    assert command(f"{patterns.training} --out model").code == 0
    recorded = json.loads(Path("model/model.json").read_text())
    (model,) = patterns.audit("model").results["run"]["models"]
    assert model["test_images_checked"] == recorded["training"]["test_images"] > 0
    assert model["test_accuracy"] == recorded["test_accuracy"]


def test_what_is_held_out_from_the_judge(read):
    """A tenth of class 0, the fewest of class 1, half of class 2, the test rows of class 3, and no copy in class 4."""
    labels = np.repeat(range(5), [100, 20, 5, 30, 10])
    images = np.random.default_rng(0).integers(256, size=(165, 4, 4), dtype=np.uint8)
    images[156:] = images[155]
    whole = read({"images": images, "labels": labels, "split": np.isin(np.arange(165), range(125, 132))}).images
    kept, withheld = hold_out(whole, 0.1, 4, Seed(0))
    assert np.bincount(withheld.labels, minlength=5).tolist() == [10, 4, 2, 7, 0]
    assert withheld.is_test.sum() == 7 and sorted([*kept.rows, *withheld.rows]) == list(range(165))
    assert set(withheld.rows) != set(hold_out(whole, 0.1, 4, Seed(1))[1].rows)
