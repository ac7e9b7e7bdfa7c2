"""The threats, by name."""

from vestige.core.registry import Registry
from vestige.inversion.class_recovery import ClassRecovery
from vestige.inversion.outcomes import Threat
from vestige.inversion.single_inputs import InputRecovery

THREATS: Registry[Threat] = Registry("threat", {"class": ClassRecovery(), "input": InputRecovery()})
