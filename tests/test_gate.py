from types import SimpleNamespace as Record

import numpy as np
import pytest
from scipy import stats

from vestige.gate import Gatekeeper
from vestige.options import GateSettings


def class_of(name, lead, verdict=None, cause=None):
    p_value = stats.norm.sf(lead)
    verdict = verdict or ("leaks" if p_value <= 0.005 else "inconclusive" if p_value <= 0.025 else "not_detected")
    cause = cause or ("signs" if verdict == "inconclusive" else None)
    attacks = {"template": Record(lead=lead, p_value=p_value)}
    return Record(name=str(name), verdict=verdict, cause=cause, exposure=1 / p_value, attacks=attacks)


def passes(classes, baseline=None, pooled=False, **limits):
    known = {each.name: each.exposure for each in baseline or () if each.verdict != "not_detected"}
    return Gatekeeper(GateSettings(**limits), known).decide(classes, Record(leaks=pooled)).passed


def quiet(count):
    return [class_of(name, 0) for name in range(count)]


@pytest.mark.parametrize(("count", "models"), [(5, 300), (62, 100), (1000, 20)])
def test_false_alarms_do_not_grow_with_the_classes(count, models):
    leads = np.random.default_rng(0).standard_normal((models, count))
    assert np.mean([passes([class_of(*each) for each in enumerate(row)]) for row in leads]) >= 0.9


def test_one_class_that_just_clears_its_bar_is_chance_among_many_and_not_among_few():
    assert passes([class_of("ann", 2.7), *quiet(999)]) and not passes([class_of("ann", 2.7), *quiet(4)])
    assert not passes([class_of("ann", 5), *quiet(999)])


def test_classes_that_each_fall_short_fail_together():
    assert not passes([class_of(name, 2.2) for name in range(6)] + quiet(14)) and not passes(quiet(20), pooled=True)


def test_untested_classes_are_limited():
    untested = [class_of(name, 0, "inconclusive", "control") for name in "abcd"]
    assert passes(untested[:3] + quiet(17)) and not passes(untested + quiet(16))
    assert not passes(untested[:1] + quiet(19), untested=0) and not passes(untested[:1] + quiet(4))


def test_limits_waivers_and_a_baseline():
    known, worse = [class_of("ann", 3), *quiet(4)], [class_of("ann", 3.5), *quiet(4)]
    assert passes(known, pooled=True, waivers={"ann": "Consented"}) and not passes(known, waivers={"0": "Consented"})
    assert passes(known, known, pooled=True) and not passes(worse, known) and not passes(known, quiet(5))
    assert passes([class_of("bo", 1.5), *quiet(4)]) and not passes([class_of("bo", 1.5), *quiet(4)], exposure=10)
