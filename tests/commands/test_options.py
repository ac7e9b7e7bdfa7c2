"""Options are checked first and once, and each interface's errors and commands use its own words."""

import inspect
import shlex
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pytest

import vestige
from vestige import keywords
from vestige.core.config import audit_options
from vestige.options import AuditArguments, GateSettings
from vestige.report.next_step import FROM_PYTHON, harden_command
from vestige.settings import parse_assignments

TYPED = {
    "audit": keywords.AuditKeywords,
    "harden": keywords.HardenKeywords,
    "train": keywords.TrainKeywords,
    "train_prior": keywords.PriorKeywords,
    "compare": keywords.CompareKeywords,
    "bench": keywords.BenchKeywords,
}
USUAL = {"model": "net.py:build", "private": "private.npz"}


@pytest.mark.parametrize(
    "text",
    [
        'dry_run = "false"',
        "dry_run = 1",
        "out = 3",
        "out = ['a']",
        "weights = 3",
        "judge = [1]",
        'reuse = "a\\u0000b"',
        "threat = 'secrets'",
        "a = " + "[" * 5000 + "]" * 5000,
    ],
    ids=lambda text: text[:20],
)
def test_a_value_of_the_wrong_type_is_refused(patterns, text):
    Path("vestige.toml").write_text(text)
    with pytest.raises(vestige.InputError):
        vestige.audit("net.py:build", private="private.npz", config="vestige.toml", fail_on="leaks")


@pytest.mark.parametrize(
    "mistake",
    ["--out run --set judge.steps", "--efort quick --out=run", "--effort some --config out.toml", "--out run"],
)
def test_a_command_line_that_cannot_be_read_marks_the_old_summary_stale(patterns, command, mistake):
    patterns.audit()
    Path("out.toml").write_text('out = "run"')
    assert command(f"audit new.onnx {mistake} --dry-run").code == 2
    assert "stale" not in Path("run/summary.md").read_text()
    assert command(f"audit new.onnx {mistake}").code == 2
    assert "stale" in Path("run/summary.md").read_text()


def test_the_next_command_keeps_every_option(patterns, monkeypatch, command):
    Path("gate.toml").write_text("[gate]\nwaivers = { 0 = 'Consented' }")
    given = USUAL | {"weights": "weights.pt", "private_images": False, "seed": 3, "size": (8, 6), "effort": "quick"}
    given |= {"config": "gate.toml", "classes": ["0", "a b"], "mean": 0.5, "threads": 1, "skip_accuracy_check": True}
    given |= {"settings": {"membership.attacks": ["loss"], "judge.steps": 3, "linear.anneal": False, "a.b": "c d"}}
    line = harden_command(audit_options(AuditArguments, given), "white-box")

    received = {}
    monkeypatch.setattr(vestige, "harden", lambda **given: received.update(given) or sys.exit(), raising=False)
    command(*shlex.split(line)[1:])
    expected = audit_options(AuditArguments, given | {"access": "white-box", "out": "hardened"})
    assert audit_options(AuditArguments, received) == expected
    assert expected.gate.waivers == {"0": "Consented"}


def test_the_next_command_says_so_where_flags_cannot_repeat_the_audit(patterns):
    for given in (
        {"gate": GateSettings(exposure=50)},
        {"model": patterns.network},
        {"private": (patterns.images,) * 2},
    ):
        assert harden_command(audit_options(AuditArguments, USUAL | given), "scores") == FROM_PYTHON
    references = {"membership.references": [{"data": "half.npz"}]}
    line = harden_command(audit_options(AuditArguments, USUAL | {"settings": references}), "scores")
    assert parse_assignments([each for each in shlex.split(line) if "=" in each]) == references


def test_errors_name_keywords_in_python_and_flags_on_the_command_line(patterns, command):
    with pytest.raises(vestige.InputError, match='Leave out access="white-box"'):
        patterns.audit(access="white-box", settings={"outputs.top": 1})
    with pytest.raises(vestige.InputError, match="`max_queries`: Input should be greater"):
        patterns.audit(max_queries=0)
    with pytest.raises(vestige.InputError, match="`attack`"):
        patterns.audit(attack=object())
    assert "--max-queries: Input should be greater" in command(f"{patterns.auditing} --out run --max-queries 0").err


def test_a_terminal_obeys_no_escape_code_in_a_name(patterns, command):
    done = command(*f"{patterns.auditing} --out run --classes".split(), "\x1b[2J")
    assert "\x1b" not in done.err and "\\x1b[2J" in done.err


@pytest.mark.parametrize("name", TYPED)
def test_every_keyword_has_a_type(name):
    function = getattr(vestige, name)
    _, *names = inspect.signature(function).parameters
    assert set(names) - {"dry_run"} == set(get_type_hints(TYPED[name])) - {"dry_run"}
    assert all(heading in function.__doc__ for heading in ("Args:", "Returns:", "Raises:", "Example:"))


def test_help_does_not_wait_for_torch():
    code = "import sys, vestige.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
