"""Adds up the threats' estimates into the forecast of one audit."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import psutil

from vestige.catalogue import THREATS
from vestige.core.progress import console, counting_down
from vestige.forecast.estimate import GIB, Forecast, Part
from vestige.forecast.pace import Pace
from vestige.ops.views import shrunk
from vestige.priors.pca import MOST_IMAGES
from vestige.threat import Audit

SECONDS_TO_REPORT = 3
PIXELS_WORTH_A_FORECAST = 5_000_000
BYTES_PER_PRINCIPAL_VALUE = 6
"""Fitting the principal components holds each public pixel once and a half, in fp32."""


def forecast_of(audit: Audit, plans: Mapping[str, Any], seconds_spent: float) -> Forecast:
    pace = Pace(audit.compute)
    parts = [Part("Loading, checks and the report", seconds_spent + SECONDS_TO_REPORT)]
    for name, plan in plans.items():
        parts += THREATS[name].estimate(plan, pace)
    private = audit.inputs.private
    public = audit.inputs.public
    principal_values = min(len(public), MOST_IMAGES) * private.channels * math.prod(shrunk(private.size, 64))
    memory = psutil.Process().memory_info().rss + BYTES_PER_PRINCIPAL_VALUE * principal_values
    images = len(audit.inputs.every_private) + 2 * len(public)
    return Forecast(parts, memory, images * private.channels * math.prod(private.size) + GIB // 10)


@contextmanager
def showing_time_left(audit: Audit, plans: Mapping[str, Any], seconds_spent: float) -> Iterator[None]:
    """Prints the forecast, and has the progress lines count it down. A tiny audit is over before that would help."""
    inputs = audit.inputs
    if (len(inputs.private) + len(inputs.public)) * math.prod(inputs.private.size) < PIXELS_WORTH_A_FORECAST:
        yield
        return
    forecast = forecast_of(audit, plans, seconds_spent)
    console.print(forecast.summary)
    end = time.perf_counter() + forecast.seconds - seconds_spent
    with counting_down(lambda: end - time.perf_counter() - sum(audit.store.ledger.spared.values())):
        yield
