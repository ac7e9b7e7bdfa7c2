"""`report.html`: one file that loads nothing and runs nothing."""

import base64
import io
from collections import Counter
from collections.abc import Mapping
from functools import cache

import jinja2
import numpy as np
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid

from vestige.data.images import ImageSet, to_pixels
from vestige.ops.views import conform, shrunk
from vestige.report.wording import (
    VERDICT_TITLES,
    compared_rows,
    defences_of,
    gate_details,
    gate_sentence,
    input_rows,
    untested,
    worst_first,
)
from vestige.results import Results
from vestige.threat import Findings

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
    sections = [each.section for each in findings.values() if each.section]
    ordered = worst_first(results.classes)
    return (
        environment()
        .get_template("report.html.jinja")
        .render(
            {key: value for section in sections for key, value in section.context.items()},
            **vars(results),
            threat_sections=[environment().from_string(each.template.read_text("utf-8")) for each in sections],
            picture_of=_strip,
            of_class=lambda images, n: images.subset(images.labels == np.unique(images.labels)[n]),
            shown=ordered[:MOST_CLASSES_IN_FULL],
            rest=ordered[MOST_CLASSES_IN_FULL:],
            gate_sentence=gate_sentence(results),
            gate_details=gate_details(results),
            counts=Counter(described.verdict for described in results.classes),
            titles=VERDICT_TITLES,
            rows=compared_rows(results),
            input_rows=input_rows(results),
            defences=defences_of(results.run),
            untested=untested(results),
            private_images=private_images,
        )
    )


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
