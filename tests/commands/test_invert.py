"""`vestige invert`: a model in, and pictures out."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import vestige
from vestige.plugin import IfGmi, Kedmi, OnAnyPrior, Prepared, SearchAttack, adam, settings

TINY_GAN = {"gan.steps": 2, "gan.width": 4, "steps": 3}


def invert(patterns, attack="linear", changes=None, name=None, **options):
    changes = {f"{name or attack}.{key}": value for key, value in (changes or {}).items()}
    usual = {"public": "public.npz", "effort": "quick", "settings": changes}
    return vestige.invert(patterns.network, attack=attack, **usual | options)


def test_the_pictures_show_their_classes_and_differ(patterns):
    found = invert(patterns, classes=[2, 0])
    assert found.labels.tolist() == [0] * 5 + [2] * 5 and found.images.shape == (10, 1, 8, 8)
    means = torch.stack([torch.from_numpy(patterns.images[patterns.labels == k]).float().mean(0) for k in range(3)])
    means = F.normalize(means.flatten(1) - means.mean())
    assert ((found.images.flatten(1) - 0.5) @ means.T).argmax(1).tolist() == found.labels.tolist()
    alike = invert(patterns, classes=[2, 0], changes={"variety": 0})
    assert found.images[:5].std(0).mean() > 1.5 * alike.images[:5].std(0).mean()
    assert found._repr_png_().startswith(b"\x89PNG") and not Path("pictures").exists()


def test_it_counts_its_queries_and_keeps_to_a_budget(patterns):
    # It standardises on 40 images. Each of three classes then takes 60 steps as one picture, and 20 as five.
    assert invert(patterns).queries == 40 + 3 * (60 + 5 * 20)
    assert 300 < invert(patterns, max_queries=400).queries <= 400


def test_the_command_writes_a_grid_and_each_picture(patterns, command):
    line = "invert net.py:build --weights weights.pt --public public.npz --attack linear --effort quick --out pictures"
    assert "pictures/linear.png" in command(line).out
    Path("pictures/reconstructions/linear/1/mine.png").write_text("mine")
    Path("pictures/reconstructions/linear/2/2024.png").write_text("mine")
    assert command(f"{line} --set linear.images=2").code == 0
    assert Path("pictures/reconstructions/linear/2/2024.png").read_text() == "mine"
    assert {file.name for file in Path("pictures/reconstructions/linear/1").iterdir()} == {"0.png", "1.png", "mine.png"}
    assert Image.open("pictures/linear.png").width > 3 * 56


def test_a_prior_takes_the_place_of_the_public_images(patterns):
    vestige.train_prior("public.npz", out="prior", settings={"stylegan2.steps": 2, "stylegan2.width": 4})
    assert len(invert(patterns, "ifgmi", {"steps": 4, "pool": 20}, public=None, prior="prior").images) == 15
    with pytest.raises(vestige.InputError, match="cannot search"):
        invert(patterns, public=None, prior="prior")
    with pytest.raises(vestige.InputError, match="Give `public`"):
        invert(patterns, "ifgmi", public=None, prior="prior", access="scores")


def test_a_decoder_takes_probabilities_or_logits(patterns):
    found = invert(patterns, "yang", {"steps": 20})
    logits = patterns.network(torch.from_numpy(patterns.images[:4, None]) / 255)
    assert found.queries == 40 and found.decode(logits).shape == (4, 1, 8, 8)
    torch.testing.assert_close(
        found.decode(logits.softmax(1).detach().numpy()), found.decode(logits), atol=0.005, rtol=0
    )
    assert not torch.equal(found.decode(10 * logits), found.decode(-10 * logits))
    with pytest.raises(vestige.InputError, match="rows of 3"):
        found.decode(np.ones((2, 4)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attack": "template"}, "draws no picture"),
        ({"attack": "kedmy"}, "There is no attack"),
        ({"classes": [7]}, "has no class"),
        ({"public": None}, "Give `public`"),
        ({"settings": {"judge.steps": 2}}, "has settings only for linear"),
    ],
)
def test_bad_input_leaves_no_folder(patterns, options, message):
    with pytest.raises(vestige.InputError, match=message):
        invert(patterns, out="pictures", **options)
    assert not Path("pictures").exists()


@pytest.mark.parametrize("base", [Kedmi, IfGmi])
def test_a_subclass_changes_one_part_and_its_edit_is_never_taken_for_the_old(patterns, base):
    def pictures_of(sign):
        class Mine(base):
            def identity_loss(self, logits, classes):
                return sign * logits.gather(1, classes[:, None])[:, 0]

        changes = TINY_GAN | {"steps": 20, "penalty": 0} | ({"prior": "pca"} if base is IfGmi else {})
        found = invert(patterns, Mine, changes, "mine", out="pictures")
        return patterns.network(found.images).gather(1, found.labels[:, None]).mean()

    assert pictures_of(-1) > pictures_of(1)


def test_an_instance_keeps_its_settings_at_any_effort(patterns):
    attack = Kedmi(steps=7, images=2, gan={"steps": 1, "width": 4})
    assert invert(patterns, attack).queries == 40 + 40 + 7 * 3
    assert patterns.audit(attack=["linear", attack]).results["attacks"]["kedmi"]["settings"]["steps"] == 7


def test_an_attack_of_ones_own_searches_any_prior(patterns):
    @settings
    class Plain(SearchAttack, OnAnyPrior):
        def prepare(self, adversary):
            return Prepared(self.prior_of(adversary), adversary.target)

        def invert(self, prepared, search):
            def loss(classes, z):
                return prepared.target.average(lambda o: F.cross_entropy(o, classes), prepared.prior.render(z))

            classes = search.classes.repeat_interleave(self.images)
            (z,) = search.descend([prepared.prior.sample(len(classes), search.rng)], classes, loss, 3, adam(0.1))
            return search.evaluate(prepared.prior.render, z)

    vestige.train_prior("public.npz", out="prior", arch="dcgan", settings={"dcgan.steps": 1, "dcgan.width": 4})
    assert not torch.equal(invert(patterns, Plain).images, invert(patterns, Plain, prior="prior").images)
