"""The threats by name, and the check of the options that they take."""

from typing import Any

from vestige.core.registry import Registry
from vestige.defences.outputs import OutputDefence
from vestige.errors import InputError, Problems
from vestige.inversion.threat import ClassThreat
from vestige.membership.threat import MembershipThreat
from vestige.options import Options
from vestige.settings import changes_for, configure_owner, require_owners
from vestige.threat import Threat

THREATS: Registry[Threat[Any]] = Registry("threat", {"class": ClassThreat(), "membership": MembershipThreat()})


def threats_of(options: Options) -> dict[str, Threat[Any]]:
    """Returns the threats that the user asked for, in the order in which they run."""
    asked = {name: THREATS[name] for name in options.threat or THREATS}
    return {name: asked[name] for name in THREATS if name in asked}


def setting_owners() -> dict[str, Any]:
    """Returns every class of settings that an audit's `--set` may change, by its owner's name."""
    owners = {name: kind for threat in THREATS.values() for name, kind in threat.settings.items()}
    return owners | {"outputs": OutputDefence}


def check_options(options: Options) -> None:
    """Raises `InputError` with every fault that can be found before the model is loaded."""
    tested = threats_of(options)
    if changes_for("outputs", options.settings) and options.access == "white-box":
        raise InputError("--set outputs.* guards a served model, and not its weights. Leave out --access white-box.")
    problems = Problems()
    with problems.gather():
        require_owners(options.settings, list(setting_owners()), "an audit")
    with problems.gather():
        configure_owner(OutputDefence, "outputs", options.effort, options.settings)
    for name, threat in THREATS.items():
        with problems.gather():
            threat.check(options, name in tested)
    problems.raise_if_any()
