"""The chart of a comparison."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vestige.results.classes import Figures

ATTACK_COLOUR, CONTROL_COLOUR = "#b3382c", "#8894a0"
PANELS = {"top1": "Recognised by the judge", "verified": "Passed the strict verifier"}
# The salt fixes the SVG's identifiers, so that the same results give the same bytes.
STYLE: Any = {"svg.hashsalt": "vestige", "text.parse_math": False, "font.size": 10}


def trade_off_chart(points: Sequence[tuple[int, float, Mapping[str, Figures], Figures | None]], accuracy: str) -> bytes:
    """A point is a run's number, its accuracy, its worst attacks by figure, and its look-alikes' figures."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 4.2), layout="constrained")
        for axes, (key, heading) in zip(figure.subplots(1, 2, sharey=True), PANELS.items(), strict=True):
            for number, x, worst, lookalikes in points:
                axes.plot((x, x), getattr(worst[key], f"{key}_interval"), color=ATTACK_COLOUR, alpha=0.3)
                (control,) = axes.plot(x, getattr(lookalikes, key, math.nan), "x", color=CONTROL_COLOUR)
                (attack,) = axes.plot(x, getattr(worst[key], key), "o", color=ATTACK_COLOUR, markersize=13)
                axes.text(x, getattr(worst[key], key), str(number), color="white", ha="center", va="center", fontsize=8)
            axes.set_title(heading, loc="left", fontsize=10)
            axes.set(xlabel=accuracy, ylim=(-0.05, 1.05))
            axes.margins(x=0.1)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.spines[["top", "right"]].set_visible(False)
        labels = "Strongest attack, with its interval", "Public look-alikes"
        figure.legend((attack, control), labels, loc="outside lower center", ncols=2, frameon=False)
        return _svg(figure)


def _svg(figure: Figure) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return output.getvalue()
