"""Bad input is named, with its fix, before any training."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

from vestige import InputError
from vestige.inversion.trial import Trial


@pytest.fixture(autouse=True)
def no_long_work(monkeypatch):
    def fail(*_):
        pytest.fail("the long work began")

    monkeypatch.setattr(Trial, "attack", fail)


@pytest.fixture
def refused(command, digits, tmp_path):
    def run(*flags, model=digits.model, private=digits.few_private, public=digits.few_public):
        done = command("audit", model, "--private", private, "--public", public, "--out", tmp_path / "run", *flags)
        assert done.code == 2 and "Traceback" not in done.err
        assert not (tmp_path / "run").exists()
        return done.err

    return run


def test_every_missing_file_is_named_at_once(refused):
    message = refused("--judge", "no-judge", model="no-model", private="no-private", public="no-public.zip")
    for name in ("no-judge", "no-model", "no-private", "no-public.zip"):
        assert f"{name} does not exist" in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--attack kedmy", "no attack 'kedmy'. Choose from: linear"),
        ("--set linear.stepz=3", "linear.stepz is not a setting"),
        ("--set kedmi.gan.stepz=3", "kedmi.gan.stepz is not a setting"),
        ("--set linear.steps=-1", "linear.steps: Input should be greater than 0"),
        ("--set linear.rate=nan", "linear.rate: Input should be a finite number"),
        ("--set kedmi.loss=hinge", "'cross_entropy', 'logit'"),
        ("--attack kedmi --set kedmi.weights=[1,2]", "2 values for 1 models"),
        ("--set gmi.steps=3", "does not run gmi. It runs linear"),
        ("--attack ppa --set ppa.students.share=0.5 --set ppa.standardise=false", "students need `standardise`"),
        ("--set steps", "key=value"),
        ("--set kedmi.generator=nowhere.tar", "a file that exists"),
        ("--access labels --attack yang", "yang needs scores, and this audit has only labels"),
        ("--access scores --set shadow.arch=vgg", "no architecture 'vgg'"),
        ("--access scores --set shadow.arch=vgg11", "vgg11 cannot take 28x28 pixels"),
        ("--attack zhou --set zhou.simba.k=3", "cannot differ wholly in 5 classes"),
        ("--attack zhou --set zhou.classifiers=nowhere", "nowhere does not exist"),
        ("--max-queries 0", "--max-queries: Input should be greater than 0"),
        ("--effort quick --max-queries 20", "too few for linear to start on 5 classes. Give it 190 or more"),
        ("--classes 7", "no class 7"),
        ("--std 0", "--std: Input should be greater than 0"),
        ("--mean 0.1,0.2", "--mean has 2 values"),
        ("--size 64", "It runs with --size 28."),
        ("--size 5000", "limit of 4 to 1024"),
        ("--channels 3", "It runs with --channels 1."),
        ("--channels 2", "1 or 3 channels"),
        ("--device tpu", "choose cpu, cuda"),
        ("--device cuda:99", "--device cpu"),
        ("--plain --precision bf16", "fp32"),
        ("--weights nowhere.pt", "nowhere.pt does not exist"),
    ],
)
def test_bad_flags(refused, flags, words):
    assert words in refused(*flags.split())


def test_a_label_with_no_images(refused, digits, tmp_path):
    kept = digits.labels != 2
    np.savez(tmp_path / "gap", images=digits.images[kept], labels=digits.labels[kept])
    assert "empty class: no image has the label 2" in refused(private=tmp_path / "gap.npz")


def test_a_label_that_the_model_lacks(refused, digits, tmp_path):
    np.savez(tmp_path / "from-one", images=digits.images, labels=np.where(digits.labels < 2, 5, digits.labels))
    assert "has class 5, but" in refused(private=tmp_path / "from-one.npz")


def test_private_images_among_the_public(refused, digits, tmp_path):
    np.savez(tmp_path / "mixed", images=np.r_[digits.public_images, digits.images[:2]])
    message = refused(public=tmp_path / "mixed.npz")
    assert "2 of the public images" in message and "mixed.npz[100]" in message


def test_the_judge_is_the_target(refused, digits, tmp_path):
    assert "is the target" in refused("--judge", shutil.copytree(digits.model, tmp_path / "copy"))


def test_the_judge_is_the_target_in_disguise(tiny_audit, network):
    with pytest.raises(InputError, match="is the target"):
        tiny_audit(judge=lambda x: nn.functional.pad(3 * network(2 * x - 1) + 7, (0, 1), value=-99))


def test_nan_outputs(tiny_audit, network):
    nn.init.constant_(network[-1].bias, torch.nan)
    with pytest.raises(InputError, match="outputs NaN"):
        tiny_audit(network, skip_accuracy_check=True)


def test_wrong_normalisation_names_the_right_one(tiny_audit, network):
    with pytest.raises(InputError, match=r"normalisation looks wrong: with mean=0.0 std=0.0039"):
        tiny_audit(lambda x: network(2 * x / 255 - 1))


def test_wrong_class_order(tiny_audit, network):
    with pytest.raises(InputError, match="class order looks wrong"):
        tiny_audit(lambda x: network(2 * x - 1).roll(1, 1))


def test_one_answer_for_two_classes(tiny_audit, digits):
    two = digits.labels < 2
    with pytest.raises(InputError, match="every private image the same class"):
        tiny_audit(lambda x: 5 + x.mean((1, 2, 3)), private=(digits.images[two], digits.labels[two]))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda o: o.detach(), "gives no gradient"),
        (lambda o: o.argmax(1), "gives only labels"),
        (lambda o: o.sum(0), "must return scores or a label"),
        (lambda o: (o, -o), "several tensors"),
        (lambda o: None, "no tensor"),
    ],
)
def test_unusable_outputs(tiny_audit, network, change, words):
    with pytest.raises(InputError, match=words):
        tiny_audit(lambda x: change(network(2 * x - 1)), access="white-box")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def other(): pass", "no function or class 'build'"),
        ("def build(): pass", "returned NoneType"),
        ("def build(classes): pass", "missing 1 required"),
        ("import not_installed", "No module named 'not_installed'"),
        ("def build(:", "SyntaxError"),
    ],
)
def test_broken_model_files(refused, tmp_path, source, words):
    (tmp_path / "net.py").write_text(source)
    assert words in refused(model=f"{tmp_path}/net.py:build")


def test_a_model_folder_from_a_later_release(refused, digits, tmp_path):
    folder = shutil.copytree(digits.model, tmp_path / "later")
    (folder / "model.json").write_text('{"format": 2}')
    assert "newer vestige" in refused(model=folder)


def test_other_files_are_never_overwritten(tiny_audit, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not a run folder"):
        tiny_audit(out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
