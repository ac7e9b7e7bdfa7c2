"""What the readers find out reaches the audit."""

import hashlib
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from vestige import InputError


def test_the_results_name_the_weights(patterns):
    state = patterns.network.state_dict()
    torch.save({"state_dict": {key: 0 * value for key, value in state.items()}, "state_dict_ema": state}, "both.pt")
    result = patterns.audit("net.py:build", weights="both.pt")
    (model,), digest = result.results["run"]["models"], hashlib.sha256(Path("both.pt").read_bytes()).hexdigest()
    assert (model["weights"], model["weights_key"], model["sha256"]) == ("both.pt", "state_dict_ema", digest)
    assert digest in result.report.read_text()


@pytest.mark.parametrize(("numbers", "outputs"), [([1001, 1007, 2000], [0, 1, 2]), ([1, 10, 2], [0, 2, 1])])
def test_numbers_that_are_names(patterns, numbers, outputs):
    """The second model was trained with its folders sorted as text."""
    classes = patterns.audit(private=(patterns.images, np.array(numbers)[patterns.labels])).results["classes"]
    assert [each["output"] for each in classes] == outputs


def test_classes_typed_in_nfd_or_with_a_comma(patterns):
    private = {"images": patterns.images, "labels": patterns.labels, "class_names": ["a", "bé", "Doe, Jo"]}
    result = patterns.audit(private=private, classes=unicodedata.normalize("NFD", "bé,Doe, Jo"))
    assert list(result.verdicts) == ["bé", "Doe, Jo"]


def test_public_images_that_are_all_alike(patterns):
    with pytest.raises(InputError, match="only 1 different"):
        patterns.audit(public=np.zeros((40, 8, 8), np.uint8))


def test_a_dataset_that_normalises_says_how(patterns):
    from torchvision import datasets, transforms

    exif = Image.Exif()
    exif[0x0112] = 3
    for number, (image, label) in enumerate(zip(patterns.images, patterns.labels, strict=True)):
        Path(f"private/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"private/{label}/{number}.png", exif=exif if number == 0 else b"")
    steps = transforms.Compose([transforms.Grayscale(), transforms.ToTensor(), transforms.Normalize(0.25, 2.0)])
    result = patterns.audit(lambda x: patterns.network(2 * x + 0.25), private=datasets.ImageFolder("private", steps))
    (model,) = result.results["run"]["models"]
    assert (model["mean"], model["std"]) == ([0.25], [2.0]) and model["accuracy"] > 0.95
    assert "1 private images were turned" in patterns.audit(private="private").results["cautions"]["exif"]
