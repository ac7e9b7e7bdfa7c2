"""Counts how many classes the templates expose as an outsider's queries grow."""

from vestige.inversion.evidence import Examination
from vestige.inversion.outcomes import TemplateOutcome
from vestige.results.classes import ExposedAfter
from vestige.thresholds import EXPOSURE_LIMIT


def exposed_by_queries(examined: Examination) -> list[ExposedAfter]:
    """Returns the classes that any attack's templates surely expose, with those fitted to its first answers alone."""
    outputs = dict(zip(examined.classes, examined.trial.outputs_of(examined.classes), strict=True))
    curves = []
    for outcome in examined.outcomes.values():
        if not isinstance(outcome, TemplateOutcome):
            continue
        curve = {}
        for count, vectors in outcome.templates.by_queries.items():
            leads = examined.crowd.search({label: vectors[output, None] for label, output in outputs.items()})
            curve[count] = {label for label, lead in leads.items() if lead.exposure_interval[0] > EXPOSURE_LIMIT}
        curves.append(curve)
    points = []
    for count in sorted({count for curve in curves for count in curve}):
        exposed: set[int] = set()
        for curve in curves:
            exposed |= curve.get(max((each for each in curve if each <= count), default=0), set())
        points.append(ExposedAfter(queries=count, exposed=len(exposed)))
    return points
