"""A model that plainly leaks is said to, before any judge is trained."""

import numpy as np
import pytest
from people import FACES, LABELS, OTHERS, PRIVATE, RECOGNISER, STRANGERS, model_of
from torch import nn

import vestige
from vestige.attacks.template import Template
from vestige.inversion import first_look


@pytest.fixture
def audit(monkeypatch, capsys):
    monkeypatch.setattr(first_look, "PUBLIC_IMAGES", 400)

    def run(faces, recogniser=None, **options):
        data = {"private": (PRIVATE, LABELS), "public": STRANGERS, "skip_accuracy_check": True}
        settings = RECOGNISER | {"recogniser.crop": 1} | options.pop("settings", {})
        options = {"attack": "template", "recogniser": recogniser or nn.Flatten(), "settings": settings} | options
        return vestige.audit(model_of(faces), **data | options), capsys.readouterr().err

    return run


def test_a_leak_is_printed_first_and_a_harmless_model_gets_the_full_look(audit):
    _, printed = audit(FACES, attack=["template", "linear"], settings={"judge.steps": 2, "linear.steps": 2})
    assert printed.index("This model leaks") < min(printed.index("Inverting"), printed.index("Training the judge"))
    result, printed = audit(OTHERS)
    assert (
        "This model leaks" not in printed and result.results["attacks"]["template"]["settings"]["public_images"] > 400
    )


def test_what_was_printed_stands_even_if_the_full_attack_fails(audit, monkeypatch):
    fit = Template.fit
    monkeypatch.setattr(Template, "fit", lambda self, white, y: fit(self, white, y) * (self.public_images == 400))
    result, printed = audit(FACES)
    assert "This model leaks" in printed and list(result.verdicts.values()).count("leaks") >= 3


def test_it_shows_the_recogniser_no_image_twice(audit, monkeypatch):
    seen = []

    def counted(images):
        seen.append(len(images))
        return images.flatten(1)

    audit(FACES, counted)
    with_first_look = np.sum(seen)
    seen.clear()
    monkeypatch.setattr(first_look, "PUBLIC_IMAGES", 10_000)
    audit(FACES, counted)
    assert with_first_look == np.sum(seen) > len(STRANGERS)
