"""`report.html`: one file that loads nothing and runs nothing."""

import base64
import io
import math
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import jinja2
import numpy as np
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid

from vestige.data.images import ImageSet, to_pixels
from vestige.ops.views import conform, shrunk
from vestige.report.answers import answers_of
from vestige.report.wording import (
    VERDICT_TITLES,
    accuracy_of,
    compared_rows,
    defences_of,
    input_rows,
    untested,
    worst_first,
)
from vestige.results import Results
from vestige.results.base import VERDICTS
from vestige.threat import Findings
from vestige.thresholds import EXPOSURE_LIMIT

LARGE_PICTURE, SMALL_PICTURE, LARGEST_PNG = 160, 96, 32
MOST_CLASSES_IN_FULL = 64


@cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("vestige.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {"percent": _percent, "count": "{:,.0f}".format}
    return made


def render_report(results: Results, findings: Mapping[str, Findings], private_images: bool | None) -> str:
    """Returns the page. It holds private images only if `private_images` is true, and no picture if it is false."""
    worst_threat_first = sorted(findings.values(), key=lambda each: VERDICTS.index(each.verdict))
    glances = [each.glance for each in worst_threat_first if each.glance]
    sections = [each.section for each in worst_threat_first if each.section]
    context = {key: value for each in (*glances, *sections) for key, value in each.context.items()}
    ordered = worst_first(results.classes)
    measured = [each for each in ordered if each.exposure_interval]
    page = environment().get_template("report.html.jinja")
    return page.render(
        context | vars(results),
        answers=answers_of(results),
        glances=[_template_at(each.template) for each in glances],
        sections=[_template_at(each.template) for each in sections],
        picture_of=_strip,
        best_picture_of=lambda images: _strip(images.subset(np.arange(1)), is_large=True),
        of_class=lambda images, n: images.subset(images.labels == np.unique(images.labels)[n]),
        shown=ordered[:MOST_CLASSES_IN_FULL],
        rest=ordered[MOST_CLASSES_IN_FULL:],
        by_exposure=sorted(measured, key=lambda each: -(each.exposure or 0)),
        height_of=_height_in_plot,
        limit=EXPOSURE_LIMIT,
        counts=Counter(described.verdict for described in results.classes),
        titles=VERDICT_TITLES,
        rows=compared_rows(results),
        input_rows=input_rows(results),
        defences=defences_of(results.run),
        accuracy_of=accuracy_of,
        untested=untested(results),
        private_images=private_images,
    )


@cache
def _template_at(file: Path) -> jinja2.Template:
    return environment().from_string(file.read_text("utf-8"))


def _height_in_plot(exposure: float) -> float:
    """Returns the y of an exposure in the SVG of the first screen, whose log axis runs from 1 to 2,000."""
    return round(120 * (1 - math.log(min(max(exposure, 1), 2000), 2000)), 1)


def _percent(share: float | None) -> str:
    if share is None:
        return "unavailable"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.995 <= share < 1 else f"{share:.0%}"


def _strip(images: ImageSet, is_large: bool = False) -> str:
    side, picture_format = (
        LARGE_PICTURE if is_large else SMALL_PICTURE,
        "png" if max(images.size) <= LARGEST_PNG else "jpeg",
    )
    pictures = images.read(np.arange(len(images)))
    pictures = conform(pictures, shrunk(images.size, side), images.channels)
    output = io.BytesIO()
    to_pil_image(to_pixels(make_grid(pictures, padding=1, pad_value=1))).save(output, picture_format, quality=85)
    return data_uri(output.getvalue(), picture_format)


def data_uri(content: bytes, image_type: str) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"
