"""A third threat is one folder and one line of the registry."""

import importlib
from pathlib import Path

import pytest

import vestige
from vestige.catalogue import THREATS

THREAT = """
from pathlib import Path

from vestige.forecast.estimate import Part
from vestige.threat import Findings, Section, Threat


class Brightness(Threat):
    title = "Brightness"

    def plan(self, audit):
        return audit

    def estimate(self, plan, pace):
        return [Part("Measuring brightness", 1000)]

    def run(self, audit, earlier):
        brightness = float(audit.inputs.probe.mean())
        verdict = "leaks" if brightness > 0.3 else "not_detected"
        section = Section(Path(__file__).with_name("section.html.jinja"), {"brightness": brightness})
        return Findings(verdict=verdict, finding=f"Brightness is {verdict}.", section=section)
"""


@pytest.fixture
def toy(patterns, monkeypatch):
    Path("brightness").mkdir()
    Path("brightness/threat.py").write_text(THREAT)
    Path("brightness/section.html.jinja").write_text("<h2>It is {{ brightness | percent }} bright</h2>")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(importlib.sys.modules, "brightness.threat", raising=False)
    monkeypatch.setitem(THREATS, "brightness", importlib.import_module("brightness.threat").Brightness())


def test_a_third_threat_reaches_the_forecast_the_report_and_the_gate(patterns, toy):
    assert "Measuring brightness" in patterns.audit(dry_run=True).text
    with pytest.raises(vestige.GateFailed) as failure:
        patterns.audit(threat="brightness", public=None, fail_on="leaks")
    result = failure.value.result
    assert result.finding == "Brightness is leaks."
    assert result.results["threats"]["brightness"]["verdict"] == "leaks"
    assert "% bright</h2>" in result.report.read_text()
    assert "Brightness" in " ".join(result.record.gate.failures)

    dark = patterns.images // 4, patterns.labels
    assert patterns.audit(threat="brightness", private=dark, skip_accuracy_check=True).record.gate.passed


def test_the_audit_command_names_no_threat():
    source = Path(importlib.import_module("vestige.commands.audit").__file__).read_text()
    assert not any(word in source.lower() for word in ("membership", "inversion", '"class"'))
