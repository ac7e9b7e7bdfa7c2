"""The lines of `vestige list`."""

import dataclasses
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

from vestige.attacks.suites import ATTACKS, BESIDE_COMPOSITE, LARGEST_UNGUIDED, SUITES, Suite
from vestige.catalogue import setting_owners
from vestige.commands.prior import prior_settings
from vestige.data.layouts import LAYOUTS
from vestige.defences.catalogue import DEFENCES
from vestige.membership.catalogue import MEMBERSHIP_ATTACKS
from vestige.metrics.catalogue import METRICS
from vestige.nets.architectures import ARCHITECTURES
from vestige.options import PriorOptions
from vestige.priors.catalogue import generators
from vestige.settings import configure_owner


def choices() -> Iterator[str]:
    yield "Attacks, and the access that each needs. With less, a white-box attack runs on shadows."
    for name, attack in ATTACKS.items():
        yield f"  {name:<9} {attack.access:<11}{_summary(attack)}"
    yield "\nDefences of `vestige train`. For a served model, see `outputs` in `vestige list --settings`."
    yield from (f"  {name:<12} {_summary(defence)}" for name, defence in DEFENCES.items())
    yield "\nMembership attacks, for --set membership.attacks"
    yield from (f"  {name:<12} needs {attack.access}" for name, attack in MEMBERSHIP_ATTACKS.items())
    if METRICS:
        yield "\nMetrics of plug-ins"
        yield from (f"  {name:<12} {_summary(metric)}" for name, metric in METRICS.items())
    yield "\nDefault suites, lead attack first"
    for access, suites in SUITES.items():
        yield from (_suite(access, effort, suite) for effort, suite in suites.items())
    yield f"\nAbove {LARGEST_UNGUIDED} pixels, composite leads every suite, and these replace the usual ones"
    yield from (_suite(access, effort, suite) for (access, effort), suite in BESIDE_COMPOSITE.items())
    for title, names in (("Architectures", ARCHITECTURES), ("Data set layouts, as NAME:PATH", LAYOUTS)):
        yield "\n  ".join([f"\n{title}", *textwrap.wrap(", ".join(names), 100, break_on_hyphens=False)])


def settings() -> Iterator[str]:
    efforts = SUITES["white-box"]
    yield f"{'':<32}" + "".join(f"{effort:<16}" for effort in efforts)
    owners: dict[str, Any] = setting_owners()
    for name, kind in owners.items():
        columns = [_flat(name, dataclasses.asdict(configure_owner(kind, name, effort, {}))) for effort in efforts]
        yield from (f"{key:<31} " + "".join(f"{column[key]:<16}" for column in columns) for key in columns[0])
    commands: dict[str, Any] = {
        "train": {name: kind() for name, kind in DEFENCES.items()},
        "prior": {name: prior_settings(PriorOptions(arch=name)) for name in generators()},
    }
    for command, owners in commands.items():
        yield f"\nvestige {command}"
        for name, chosen in owners.items():
            yield from (f"{key:<31} {value}" for key, value in _flat(name, dataclasses.asdict(chosen)).items())


def _suite(access: str, effort: str, suite: Suite) -> str:
    variants = [" ".join([name, *(f"{k}={v}" for k, v in changes.items())]) for name, changes in suite.items()]
    return f"  {access:<11}{effort:<10}{'; '.join(variants)}"


def _summary(described: object) -> str:
    return inspect.cleandoc(described.__doc__ or "").partition("\n")[0]


def _flat(key: str, value: Any) -> dict[str, str]:
    if isinstance(value, tuple):
        return {key: ",".join(map(str, value)) or "none"}
    if not isinstance(value, dict):
        return {key: f"{value:.4g}" if isinstance(value, float) else str(value).lower()}
    return {k: v for name, inner in value.items() for k, v in _flat(f"{key}.{name}", inner).items()}
