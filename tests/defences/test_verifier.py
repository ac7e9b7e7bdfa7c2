"""A model that answers only what a recogniser confirms, the attack on it, and the leak against the queries."""

import numpy as np
import pytest
import torch
from people import FACES, LABELS, RECOGNISER, STRANGERS, model_of, photos
from torch import nn

import vestige
from vestige.attacks.base import Adversary
from vestige.attacks.cost import Scale
from vestige.attacks.template import query_counts
from vestige.defences.regularising import erased
from vestige.defences.relax_loss import flattened
from vestige.defences.verifier import Tail, Window
from vestige.extractors.base import Extractor
from vestige.inputs import access
from vestige.inputs.enrolling import best_window
from vestige.inversion.plan import make_plan
from vestige.options import Options
from vestige.report.page import environment

PRIVATE = {
    "images": photos(FACES[LABELS], 0.3, np.random.default_rng(1)),
    "labels": LABELS,
    "split": np.arange(100) % 2,
}


def audit(settings=None, **options):
    usual = {"private": PRIVATE, "public": STRANGERS, "recogniser": nn.Flatten(), "effort": "quick", "threat": "class"}
    usual |= {"access": "labels", "attack": "template", "settings": RECOGNISER | (settings or {})}
    return vestige.audit(model_of(FACES).eval(), **usual | options).record


def test_the_tail_reaches_a_rate_that_its_sample_cannot_count():
    rng = np.random.default_rng(0)
    bars = [Tail.fit(torch.from_numpy(rng.exponential(size=2000))).bar_for(1e-5) for _ in range(50)]
    assert np.mean(bars) == pytest.approx(np.log(1e5), rel=0.03)


def test_a_verifier_hides_the_classes_and_no_attack_sees_the_images_that_set_its_bar(monkeypatch):
    verifiers = []
    seen = []
    enrol = access.enrol_verifier
    ask = Adversary.ask
    monkeypatch.setattr(access, "enrol_verifier", lambda *given: verifiers.append(enrol(*given)) or verifiers[-1])
    monkeypatch.setattr(Adversary, "ask", lambda self, images: seen.extend(self.public.digests) or ask(self, images))
    results = audit({"outputs.verify": 1e-4}, max_queries=1000)
    assert not any(each.verdict == "leaks" for each in results.classes) and results.run.models[0].test_accuracy > 0.9
    assert {each.positive_control.model for each in results.classes if each.is_cleared} == {access.UNDEFENDED}
    assert len(verifiers[0].withheld) == 220 and seen and not set(seen) & set(verifiers[0].withheld)


def test_climbing_beats_the_one_image_that_it_starts_from():
    rng = np.random.default_rng(3)
    public = np.r_[STRANGERS, photos(np.repeat(FACES[:1], 3, 0), 0.9, rng)]
    settings = {"outputs.verify": 1e-3, "climb.queries": 2000}
    results = audit(settings, public=public, attack=["template", "climb"])
    leads = results.classes[0].attacks
    assert results.attacks["climb"].queries == 2000 and results.classes[0].verdict == "leaks"
    assert leads["climb"].lead >= leads["template"].lead - 0.01 and leads["climb"].exposure > 100


@pytest.mark.parametrize(
    ("rate", "options", "words"),
    [
        (0.01, {}, "leaks more than none"),
        (1e-4, {"recogniser": None}, "needs a --recogniser|needs a `recogniser"),
        (1e-4, {"public": STRANGERS[:500]}, "1,000 public images"),
    ],
)
def test_a_verifier_that_would_not_protect_is_refused(rate, options, words):
    with pytest.raises(vestige.InputError, match=words):
        audit({"outputs.verify": rate}, **options)


def test_the_wrapper_has_no_verifier():
    with pytest.raises(vestige.InputError, match="harden"):
        vestige.defend(model_of(FACES), "outputs", verify=1e-4)


def test_the_leak_against_the_queries_costs_no_query():
    results = audit()
    points = results.by_queries
    assert [each.queries for each in points] == [100, 300, 1000, results.attacks["template"].queries]
    assert points[-1].exposed == 5 == round(5 * results.attacks["template"].verified)
    assert not any(each.exposed for each in audit({"outputs.verify": 1e-6}).by_queries)
    plot = environment().get_template("by_queries.html.jinja").render(vars(results))
    assert plot.count("<circle") == 4 and ">1,000<" in plot
    assert query_counts(1000) == [100, 300, 1000] and query_counts(50) == [50]


def test_a_slow_attack_that_cannot_start_within_the_budget_is_left_out():
    scale = Scale(size=(8, 8), channels=1, outputs=62, classes=62, public_images=5000)
    plan = make_plan(Options(max_queries=2000), scale, "labels", 1, has_verifier=True)
    assert plan.over_budget == ["brep"] and set(plan.attacks) == {"linear", "template", "climb"}
    assert plan.attacks["climb"].public_images == plan.attacks["template"].public_images


def test_relaxloss_holds_the_loss_at_alpha():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(36, 5))
    images = (torch.from_numpy(PRIVATE["images"])[:, None] - 0.5) * 10
    defence = vestige.defend(network, "relaxloss", alpha=0.7)
    optimiser = torch.optim.SGD(network.parameters(), 0.02)
    for step in range(300):
        optimiser.zero_grad()
        defence.loss(images, torch.from_numpy(LABELS), progress=step / 300).backward()
        optimiser.step()
    assert nn.functional.cross_entropy(network(images), torch.from_numpy(LABELS)).item() == pytest.approx(0.7, abs=0.1)
    assert flattened(torch.tensor([[0.1, 0.6, 0.3]]), torch.tensor([1]))[0].tolist() == pytest.approx([0.2, 0.6, 0.2])


def test_erasing_changes_another_rectangle_of_each_image():
    torch.manual_seed(0)
    images = torch.rand(50, 1, 16, 16)
    changed = erased(images, 0.5) != images
    assert 16 <= changed.sum((1, 2, 3)).min() <= changed.sum((1, 2, 3)).max() == 64
    assert len(changed.unique(dim=0)) > 25


def test_the_window_moves_to_where_the_recogniser_does_best():
    window = best_window(Window(1.0), lambda each: -9 * abs(each.down + 0.06) - 9 * abs(each.scale - 1.12))
    assert window == Window(1.12, -0.06)
    images = torch.arange(16.0).view(1, 1, 4, 4)
    pixels = Extractor("pixels", "pixels", lambda each: (each, each), (4, 4))
    assert Window(1.0, down=0.25).applied_to(pixels).look(images)[1][0, 0, :, 0].tolist() == [4, 8, 12, 12]


def test_climb_runs_alone():
    assert audit({"outputs.verify": 1e-4, "climb.queries": 200}, attack="climb").attacks["climb"].queries == 200
