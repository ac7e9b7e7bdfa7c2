import itertools
import platform
import re
import subprocess
import sys

import pytest

from vestige import demo
from vestige.attacks.suites import ATTACKS
from vestige.core import progress
from vestige.data.digits import read_digits
from vestige.membership.settings import MembershipSettings
from vestige.nets.architectures import ARCHITECTURES

TINY = ["--effort", "quick", "--set", "judge.steps=2", "--set", "linear.steps=2"]


def test_help_does_not_wait_for_torch():
    code = "import sys, vestige.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_list(command):
    assert all(name in command("list").out for name in (*ATTACKS, *ARCHITECTURES))
    assert re.search(r"kedmi\.steps +\d+ +\d+ +1500", command("list", "--settings").out)


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--fail-on", "leaks"], 3)])
def test_an_inconclusive_audit_does_not_pass_a_release(command, digits, tmp_path, flags, code):
    data = ["--private", digits.few_private, "--public", digits.few_public, "--out", tmp_path / "run"]
    done = command("audit", digits.model, *data, *TINY, *flags)
    assert done.code == code and "inconclusive" in done.out


def test_a_badly_trained_model_folder_is_audited_as_recorded(command, digits, tmp_path):
    trained = command("train", digits.few_private, "--epochs", "0.1", "--rate", "1e-9", "--out", tmp_path / "model")
    assert float(re.search(r"([\d.]+)% right", trained.out)[1]) < 50
    data = ["--private", digits.few_private, "--public", digits.few_public, "--out", tmp_path / "run"]
    assert command("audit", tmp_path / "model", *data, *TINY).code == 0


@pytest.mark.parametrize(("flags", "words"), [("--arch vit", "no architecture"), ("--arch vgg11", "larger --size")])
def test_train_refuses_an_unfit_architecture(command, digits, tmp_path, flags, words):
    done = command("train", digits.few_private, *flags.split(), "--out", tmp_path / "model")
    assert done.code == 2 and words in done.err


def test_the_demo_runs_kedmi(command, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "CLASS_EPOCHS", 2)
    monkeypatch.setattr(demo, "read_digits", lambda: [part[::10] for part in read_digits()])
    monkeypatch.setattr(demo, "IMAGES_ON_EACH_SIDE", 200)
    monkeypatch.setattr(demo, "MEMORISING_EPOCHS", 10)
    monkeypatch.setattr("vestige.membership.references.FEWEST_STEPS", 2)
    monkeypatch.setitem(MembershipSettings.presets, "quick", {"pairs": 1, "epochs": 1})
    steps = [*demo.CLASS_SETTINGS, "kedmi.gan.steps", "kedmi.steps", "linear.steps"]
    monkeypatch.setattr(demo, "CLASS_SETTINGS", dict.fromkeys(steps, 2) | {"judge.steps": 2})
    done = command("demo", "--out", tmp_path / "demo")
    assert done.code == 0 and "Digits are harmless" in done.err
    assert all((tmp_path / "demo" / part / "report.html").is_file() for part in ("", "membership", "hardened"))
    assert len(list(tmp_path.glob("demo/reconstructions/kedmi/[0-4]/*.png"))) == 25


def test_a_log_gets_the_time_left(monkeypatch, capsys):
    clock = itertools.count(0, 60)
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    with progress.progress("Working", total=100, done=10) as advance:
        advance(10)
    assert "Working: 20%, 8 min left" in capsys.readouterr().err


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_for_the_next_step():
    program = """
import resource, sys
from vestige.core.allocator import keep_freed_memory
if sys.argv[1] == "keep":
    keep_freed_memory()
for step in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    len([b"x" * 2**20 for _ in range(100)])
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    usual, kept = (int(subprocess.check_output([sys.executable, "-c", program, mode])) for mode in ("usual", "keep"))
    assert kept < usual / 10
