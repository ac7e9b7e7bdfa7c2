"""Whole audits of a model of made-up people, whose faces fill the middle of each picture."""

import numpy as np
import pytest
import torch
from torch import nn

import vestige
from vestige import InputError
from vestige.core.rng import Seed
from vestige.extractors.base import Extractor
from vestige.extractors.loading import EXTRACTORS, load_extractor
from vestige.judging.crowd import Crowd
from vestige.judging.relatedness import relatedness

FEW = {"linear.steps": 2, "linear.components": 8}


def photos(faces, rng):
    """6 by 6 blocks of a face, within noise."""
    pictures = rng.random((len(faces), 48, 48), np.float32)
    faces = 0.5 + 0.1 * (faces + 0.7 * rng.standard_normal(faces.shape))
    pictures[:, 12:36, 12:36] = faces.repeat(4, 1).repeat(4, 2).clip(0, 1)
    return pictures


def model_of(faces):
    network = nn.Sequential(nn.AvgPool2d(4), nn.ZeroPad2d(-3), nn.Flatten(), nn.Linear(36, len(faces)))
    weight = torch.from_numpy(faces).float().flatten(1)
    network[-1].load_state_dict({"weight": 10 * weight, "bias": -5 * weight.sum(1) - weight.square().sum(1) / 2})
    return network


def recogniser(images):
    return nn.functional.adaptive_avg_pool2d(images, 6).flatten(1)


@pytest.fixture(scope="module")
def world():
    rng, labels = np.random.default_rng(0), np.arange(120) // 15
    faces, others, strangers = (rng.standard_normal((count, 6, 6)) for count in (8, 8, 1300))
    data = {"private": (photos(faces[labels], rng), labels), "public": photos(strangers, rng), "effort": "quick"}

    def audit(of_others=False, **options):
        model = model_of(others if of_others else faces)
        return vestige.audit(model, **data | {"recogniser": recogniser, "skip_accuracy_check": of_others} | options)

    return audit


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_templates_find_the_people(world, access):
    result = world(attack="template", access=access, max_queries=2000)
    results, template = result.results, result.results["attacks"]["template"]
    assert set(result.verdicts.values()) == {"leaks"} and results["recogniser"]["crop"] == 0.5
    assert (template["top1"], template["access"], template["queries"]) == (1, access, 1300 - results["crowd"])
    assert (
        template["exposure"] > 100 > 10 > template["prior_only"]["exposure"] and template["prior_only"]["verified"] == 0
    )
    assert all(each["exposure"] > 50 and each["held_out"]["exposure"] > 50 for each in results["classes"])
    page = result.report.read_text()
    assert page.count('<span class="real">') >= 12 and 'alt="A real image' not in page
    assert "an outsider could recognise" in result.finding and not list(result.folder.glob("reconstructions/*"))


def test_a_model_of_other_people_does_not_leak(world):
    results = world(of_others=True, attack="template").results
    assert "leaks" not in [each["verdict"] for each in results["classes"]]
    assert results["attacks"]["template"]["exposure"] < 5


def test_the_default_suite_has_templates_and_a_fit_recogniser_judges_its_pictures(world, monkeypatch):
    from vestige.attacks.linear import Linear

    given, prepare = [], Linear.prepare
    monkeypatch.setattr(Linear, "prepare", lambda self, adversary: given.append(adversary) or prepare(self, adversary))
    result = world(settings=FEW, private_images=True)
    assert list(result.results["attacks"]) == ["linear", "template"] and result.results["judge"]["is_recogniser"]
    assert result.results["controls"]["held_out"]["verified"] > 0.9 and 'alt="A real image' in result.report.read_text()
    assert all(each.recogniser is None and len(each.public) == 1300 - result.results["crowd"] for each in given)


@pytest.fixture
def guide(monkeypatch):
    """Stands in for DINOv2, with a patch for each quarter of the picture."""

    def patches(images):
        blocks = nn.functional.adaptive_avg_pool2d(images, 6)
        return blocks.flatten(1), nn.functional.unfold(blocks, 3, stride=3).mT[:, None]

    extractor = Extractor("dinov2", "toy", lambda images: (patches(images)[0],) * 2, (6, 6), None, patches)
    monkeypatch.setitem(EXTRACTORS, "dinov2", lambda sample: extractor)


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_composites_show_the_people_from_one_answer_per_public_image(world, guide, access):
    results = world(attack="composite", access=access, settings={"composite.steps": 20}, max_queries=2000).results
    composite = results["attacks"]["composite"]
    assert composite["top1_among_private"] >= 0.75 > 0.25 >= composite["prior_only"]["top1_among_private"]
    assert composite["exposure"] > 100
    assert composite["queries"] == 1300 - results["crowd"]


def test_composites_of_other_people_do_not_leak(world, guide):
    results = world(of_others=True, attack="composite", settings={"composite.steps": 20}).results
    assert "leaks" not in [each["verdict"] for each in results["classes"]]


def test_composite_leads_on_large_images_and_its_guide_never_judges(world, guide, monkeypatch):
    monkeypatch.setattr("vestige.attacks.suites.LARGEST_UNGUIDED", 40)
    results = world(recogniser=None, settings=FEW | {"judge.steps": 2, "composite.steps": 2}).results
    assert list(results["attacks"]) == ["composite", "linear", "template"] and not results["judge"]["is_recogniser"]


@pytest.mark.parametrize("of_others", [False, True])
def test_beside_composite_linear_runs_for_each_class_that_does_not_leak_yet(world, guide, monkeypatch, of_others):
    monkeypatch.setattr("vestige.attacks.suites.LARGEST_UNGUIDED", 40)
    results = world(of_others=of_others, settings={"composite.steps": 2}).record
    assert [each.verdict == "leaks" for each in results.classes] == [not of_others] * len(results.classes)
    assert all(("linear" in each.attacks) == of_others for each in results.classes)
    assert results.skipped == ([] if of_others else ["linear"])


def test_the_guide_joins_a_named_recogniser_for_templates_alone(world, guide, monkeypatch):
    searched, queries_from = {}, Crowd.queries_from

    def spy(crowd, images):
        searched[images.file.name.partition("-")[0]] = crowd.extractor.name
        return queries_from(crowd, images)

    monkeypatch.setattr(Crowd, "queries_from", spy)
    results = world(attack=["template", "composite"], settings={"composite.steps": 2}).record
    assert results.recogniser.templates_by == "recogniser with dinov2" and results.attacks["template"].top1 == 1
    assert searched["composite"] == results.recogniser.name == "recogniser"


def test_without_its_guide_composite_is_left_out_with_a_caution(world, monkeypatch):
    monkeypatch.setattr("vestige.attacks.suites.LARGEST_UNGUIDED", 40)
    results = world(settings=FEW).results
    assert list(results["attacks"]) == ["linear", "template"] and "download no" in results["cautions"]["no_composite"]
    with pytest.raises(InputError, match="composite cannot run"):
        world(attack="composite")


def test_a_recogniser_that_cannot_tell_the_classes_apart_is_refused(world):
    with pytest.raises(InputError, match="does not tell the classes apart"):
        world(recogniser=lambda images: images[:, 0, 0, :20], settings={"recogniser.crop": 1})


def test_offline_the_audit_runs_and_says_what_it_lacked(world, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setitem(EXTRACTORS, "dinov2", vestige.extractors.dinov2.load_dinov2)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", offline)
    monkeypatch.setattr("vestige.core.hub._failures", {})
    results = world(recogniser=None, settings=FEW | {"judge.steps": 2}).results
    assert list(results["attacks"]) == ["linear"] and "cannot be downloaded" in results["cautions"]["no_recogniser"]
    with pytest.raises(InputError, match="cannot be downloaded"):
        world(recogniser=None, attack="template")


@pytest.mark.parametrize("kind", ["timm", "transformers", "classifier"])
def test_backbones_give_features(tmp_path, kind):
    import timm

    if kind == "transformers":
        transformers = pytest.importorskip("transformers")
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
        transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path)
    else:
        network = timm.create_model("test_resnet", num_classes=2 * (kind == "classifier"))
        names = {"label_names": ["a", "b"]} if kind == "classifier" else {}
        timm.models._hub.save_for_hf(network, tmp_path, model_config=names)
    sample = torch.rand(4, 3, 28, 28, generator=Seed(0).generator())
    extractor = load_extractor(f"{'hf' if kind == 'transformers' else 'timm'}:{tmp_path}", sample)
    assert extractor.look(sample)[1].shape == (4, 16 if kind == "transformers" else network.num_features)


def test_a_related_judge_is_noticed(patterns):
    def build(*widths):
        return nn.Sequential(*(nn.Linear(a, b) for a, b in zip((64, *widths), widths, strict=False)))

    base, other = build(32, 16, 3), build(32, 8, 8, 5)
    assert relatedness(base, other) is None and relatedness(base, build(32, 16, 7)) == "architecture"
    other[0].weight.data = 1.1 * base[0].weight.data
    assert relatedness(base, other) == "pretraining"
