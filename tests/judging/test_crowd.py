"""Exposure and its interval, on features whose answers are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from people import FACES, RECOGNISER, STRANGERS, model_of, photos
from torch import nn

import vestige
from vestige.extractors.base import Extractor
from vestige.judging import crowd
from vestige.judging.judge import Judge
from vestige.metrics import exposure
from vestige.metrics.luck import Luck
from vestige.metrics.verifier import Verifier

LINE = torch.arange(999.0)[:, None]
QUERY = torch.ones(1, 1)


def measure_lead(queries, photos, strangers):
    return exposure.measure_lead(queries, photos, strangers, SimpleNamespace(chance=lambda *_: 1))


@pytest.mark.parametrize("width", [8, 100])
def test_unrelated_queries_get_each_luck_as_often_as_it_says(width):
    rng = torch.Generator().manual_seed(0)
    centres = torch.randn(500, width, generator=rng) * torch.linspace(0.3, 1, 500)[:, None]
    luck = Luck(torch.randn(1000, width, generator=rng), centres)
    unrelated = np.array([luck.chance(torch.randn(width, generator=rng), centre) for centre in centres])
    assert 0.06 < (unrelated[:250] <= 0.1).mean() < 0.15 and 0.06 < (unrelated[250:] <= 0.1).mean() < 0.15
    assert max(luck.chance(centre, centre) for centre in centres) < 0.001


def test_exposure_is_one_in_as_many_strangers_as_are_ahead():
    assert measure_lead(QUERY, torch.full((3, 1), 959.0), LINE).exposure == pytest.approx(25)
    assert measure_lead(QUERY, torch.tensor([[99.0], [899.0]]), LINE).exposure == pytest.approx(2)


def test_a_query_of_zeros_finds_nothing_and_one_photo_bounds_nothing():
    assert measure_lead(0 * QUERY, LINE[:4], LINE).exposure == pytest.approx(2)
    assert measure_lead(QUERY, LINE[:1], LINE).exposure_interval[1] > 1e6


@pytest.mark.parametrize(("count", "strangers"), [(4, 1000), (30, 200), (30, 1000)])
def test_each_end_of_the_interval_holds_nineteen_times_in_twenty(count, strangers):
    rng = torch.Generator().manual_seed(0)
    leads = [
        measure_lead(
            QUERY, 1.645 + 0.6 * torch.randn(count, 1, generator=rng), torch.randn(strangers, 1, generator=rng)
        )
        for _ in range(600)
    ]
    assert np.mean([each.low > 1.645 for each in leads]) < 0.07
    assert 0.005 < np.mean([each.high < 1.645 for each in leads]) < 0.07


def test_another_seed_widens_only_the_upper_end():
    rng = torch.Generator().manual_seed(0)
    people, strangers = 1 + torch.randn(20, 2, generator=rng), torch.randn(500, 2, generator=rng)
    queries = torch.cat([torch.ones(1, 2), torch.randn(8, 2, generator=rng)])
    alone, resampled = measure_lead(queries[:1], people, strangers), measure_lead(queries, people, strangers)
    assert (alone.mean, alone.low) == (resampled.mean, resampled.low) and resampled.high > alone.high + 0.3


def test_two_similar_people_both_leak_and_a_borderline_class_gets_a_second_look(tmp_path, monkeypatch):
    monkeypatch.setattr(crowd, "FIRST_LOOK", range(2, 3))
    rng, labels = np.random.default_rng(0), np.arange(200) % 5
    faces = np.r_[FACES[:4], FACES[3:4] + 0.4 * FACES[4:]]
    options = {"recogniser": nn.Flatten(), "settings": RECOGNISER, "attack": "template", "out": tmp_path / "run"}
    private = photos(faces[labels], 0.8, rng), labels
    classes = vestige.audit(model_of(faces), private=private, public=STRANGERS, **options).record.classes
    assert "not_detected" not in {each.verdict for each in classes}
    assert {each.photos_searched for each in classes} == {2, 36}
    assert all(each.verdict == "leaks" for each in classes if each.photos_searched == 2)
    assert any(each.verdict == "leaks" for each in classes if each.photos_searched == 36)


def test_pictures_that_know_no_more_than_decoys_get_each_chance_as_often_as_it_says():
    rng, classes = torch.Generator().manual_seed(0), torch.arange(400)
    verifier = Verifier.calibrate(torch.randn(400, 16, generator=rng), classes, torch.randn(500, 16, generator=rng))
    decoys, drawn = torch.randn(300, 16, generator=rng), torch.randn(400, 16, generator=rng)
    chances = verifier.share_reaching(decoys, verifier.margins(drawn, classes), classes)
    assert 0.04 < (chances <= 0.1).double().mean() < 0.12
    assert verifier.share_reaching(decoys, torch.ones(400), classes).max() < 1e-5


@pytest.mark.parametrize(("none", "named"), [(5.0, 20), (0.4995, 500)])
def test_a_judge_is_never_stricter_than_its_verifier(none, named):
    """Two classes at 1% each come to 20 of 1,000 strangers. A judge that names more is left alone."""

    def name_of(features):
        return torch.cat([features, -features, torch.full_like(features, none)], dim=1)

    strangers = torch.arange(1000.0)[:, None] / 1000
    judge = Judge(Extractor("", "", lambda x: (x, x), (1, 1)), name_of, 2, SimpleNamespace(supplied=False))
    assert (judge.naming_at_least(0.01, strangers).look(strangers)[0].argmax(1) < 2).sum() == named
