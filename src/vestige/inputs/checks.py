"""Checks before the long work, by name. Each fault would make a leaky model look private, or the reverse."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from vestige.core.compute import Compute
from vestige.core.registry import Registry
from vestige.core.rng import Seed
from vestige.data.cache import names_of
from vestige.errors import InputError, Problems, some_of
from vestige.inputs.accuracy import better_label_order, check_accuracy, check_judge_differs
from vestige.inputs.loading import FEWEST_PUBLIC_IMAGES, CheckedModel, Inputs
from vestige.inputs.preprocessing import better_preprocessing
from vestige.options import Options

Check = Callable[[Inputs, Options, Compute], Iterator[str]]
"""Yields what is wrong."""


def _public_data(inputs: Inputs, options: Options, compute: Compute) -> Iterator[str]:
    if inputs.public_survey is None:
        return
    public = inputs.public
    if (distinct := len(np.unique(public.digests))) < FEWEST_PUBLIC_IMAGES // 2:
        yield f"The public images decode to only {distinct} different pictures. Give more, and look at them."
    if (shared := np.isin(public.digests, inputs.private.digests)).any():
        yield (
            f"{shared.sum():,} of the public images are also in {inputs.private_survey.source.name}: "
            f"{some_of(names_of(inputs.public_survey, public.rows[shared]), 3)}. Remove them from the public data, "
            "which stands for what an outsider already has."
        )


def _classes(inputs: Inputs, options: Options, compute: Compute) -> Iterator[str]:
    first, *others = inputs.targets
    for other in others:
        if (other.outputs, other.classifier.outputs) != (first.outputs, first.classifier.outputs):
            yield f"{other.classifier.name} and {first.classifier.name} have different classes. Audit each alone."
    gaps = [low + 1 for low, high in itertools.pairwise(inputs.classes.indices or ()) if high > low + 1]
    if gaps and options.classes is None and first.classifier.outputs != len(first.outputs):
        yield (
            f"{inputs.private_survey.source.name} has an empty class: no image has the label {some_of(gaps)}. "
            "Add its images, or name the classes to audit with --classes."
        )


def _accuracy(inputs: Inputs, options: Options, compute: Compute) -> Iterator[str]:
    def better_input(model: CheckedModel) -> str | None:
        if model is inputs.judge:  # No option changes how the judge is fed.
            return None
        order = better_label_order(model.classifier, model.predictions, inputs.private, inputs.classes.names, compute)
        return order or better_preprocessing(
            model.classifier, model.predictions, inputs.private, inputs.private_survey, compute
        )

    problems = Problems()
    for model in filter(None, () if options.skip_accuracy_check else (*inputs.targets, inputs.judge)):
        with problems.gather():
            check_accuracy(model.classifier, model.predictions, partial(better_input, model))
    yield from problems.found


def _judge(inputs: Inputs, options: Options, compute: Compute) -> Iterator[str]:
    problems = Problems()
    for judge, target in itertools.product(
        filter(None, [inputs.judge if inputs.public_survey else None]), inputs.targets
    ):
        with problems.gather():
            check_judge_differs(
                judge.classifier, judge.outputs, target.classifier, target.outputs, inputs.public, compute
            )
    yield from problems.found


CHECKS: Registry[Check] = Registry(
    "check", {"public data": _public_data, "classes": _classes, "accuracy": _accuracy, "judge": _judge}
)


def run_checks(inputs: Inputs, options: Options, compute: Compute) -> None:
    with Seed(0).as_global(compute.device):
        found = [f"The {name} check: {fault}" for name in CHECKS for fault in CHECKS[name](inputs, options, compute)]
    if found:
        raise InputError(*found)
