"""`report.html`: one file that loads nothing and runs nothing."""

import base64
import io
from collections import Counter
from functools import cache

import jinja2
import numpy as np
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid

from vestige.data.images import ImageSet, to_pixels
from vestige.inversion.exposure import PLANTED
from vestige.inversion.outcomes import GALLERY_WIDTH, Findings
from vestige.membership.table import most_exposed, polyline
from vestige.membership.threat import MembershipFindings
from vestige.ops.views import conform, shrunk
from vestige.report.wording import (
    VERDICT_TITLES,
    compared_rows,
    defences_of,
    gate_sentence,
    input_rows,
    untested,
    worst_first,
)
from vestige.results import Results

LARGE_PICTURE, SMALL_PICTURE, LARGEST_PNG = 160, 96, 32
MOST_CLASSES_IN_FULL = 64


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vestige.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": _percent, "count": "{:,.0f}".format}
    return environment.get_template(name)


def render_report(
    results: Results, findings: Findings, members: MembershipFindings | None, private_images: bool | None
) -> str:
    """It holds private images only if `private_images` is true, and no picture at all if it is false."""
    classes, galleries = results.classes, {} if private_images is False else findings.galleries
    ordered = worst_first(classes)
    return template("report.html.jinja").render(
        **vars(results),
        picture_of=_strip,
        line_ups={} if private_images is False else findings.line_ups,
        planted=PLANTED,
        of_class=lambda images, n: images.subset(images.labels == np.unique(images.labels)[n]),
        sections=[(described, galleries.get(described.name)) for described in ordered[:MOST_CLASSES_IN_FULL]],
        rest=ordered[MOST_CLASSES_IN_FULL:],
        gate_sentence=gate_sentence(results),
        counts=Counter(described.verdict for described in classes),
        titles=VERDICT_TITLES,
        rows=compared_rows(results),
        input_rows=input_rows(results),
        defences=defences_of(results.run),
        pairs=findings.pairs,
        untested=untested(results),
        polyline=polyline,
        most_exposed=most_exposed(members) if members and private_images else None,
        private_images=private_images,
        gallery_width=GALLERY_WIDTH,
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
