"""A model that plainly leaks is said to, before any judge is trained."""

from collections import Counter

import pytest
from people import FACES, LABELS, OTHERS, PRIVATE, RECOGNISER, STRANGERS, model_of
from torch import nn

import vestige
from vestige.attacks.template import Template
from vestige.inversion import first_look


@pytest.fixture
def audit(monkeypatch, capsys):
    monkeypatch.setattr(first_look, "PUBLIC_IMAGES", 400)

    def run(model, recogniser=None, **options):
        data = {"private": (PRIVATE, LABELS), "public": STRANGERS, "skip_accuracy_check": True}
        settings = RECOGNISER | {"recogniser.crop": 1} | options.pop("settings", {})
        options = {"attack": "template", "recogniser": recogniser or nn.Flatten(), "settings": settings} | options
        return vestige.audit(model, **data | options), capsys.readouterr().err

    return run


def test_a_leak_is_printed_first_and_a_harmless_model_gets_the_full_look(audit):
    settings = {"judge.steps": 2, "linear.steps": 2, "linear.students.steps": 2}
    _, printed = audit(model_of(FACES), attack=["template", "linear"], settings=settings)
    assert printed.index("This model leaks") < min(printed.index("Inverting"), printed.index("Training the judge"))
    result, printed = audit(model_of(OTHERS))
    assert (
        "This model leaks" not in printed and result.results["attacks"]["template"]["settings"]["public_images"] > 400
    )


def test_what_was_printed_stands_even_if_the_full_attack_fails(audit, monkeypatch):
    fit = Template.fit
    monkeypatch.setattr(Template, "fit", lambda self, white, y: fit(self, white, y) * (self.public_images == 400))
    result, printed = audit(model_of(FACES))
    assert "This model leaks" in printed and list(result.verdicts.values()).count("leaks") >= 3


@pytest.mark.parametrize("budget", [None, 900])
def test_it_shows_neither_the_model_nor_the_recogniser_an_image_twice(audit, monkeypatch, budget):
    def images_seen():
        seen = Counter()

        def counted(name, function):
            return lambda images: seen.update({name: len(images)}) or function(images)

        model = counted("model", model_of(FACES))
        result, printed = audit(model, counted("recogniser", nn.Flatten()), access="scores", max_queries=budget)
        assert seen["model"] == result.record.attacks["template"].queries + result.record.run.other_queries
        return seen, "This model leaks" in printed

    with_first_look, is_printed = images_seen()
    assert is_printed and min(with_first_look.values()) > len(STRANGERS)
    monkeypatch.setattr(first_look, "PUBLIC_IMAGES", 10_000)
    assert images_seen() == (with_first_look, False)
