"""One self-contained page, with no scripts and nothing to fetch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from convcheck import __version__
from convcheck.differences import pads
from convcheck.layers import spell
from convcheck.reports import phrases
from convcheck.reports.sketch import sketch
from convcheck.results import HeatMap, Run

_SHADES = 8
_PLOT_LEFT, _PLOT_WIDTH, _PLOT_TOP, _PLOT_HEIGHT = 52, 396, 26, 120


class Point(NamedTuple):
    x: float
    y: float
    label: str
    comparable: bool


class Plot(NamedTuple):
    points: list[Point]
    ticks: list[tuple[float, str]]


def shades(heat: HeatMap) -> list[tuple[float, str]]:
    """The map as one SVG path for each opacity."""
    top = max(map(max, heat))
    paths: dict[int, list[str]] = {}
    for y, row in enumerate(heat):
        x = 0
        for shade, cells in groupby(math.ceil(_SHADES * v / top - 1e-3) if top else 0 for v in row):
            length = len(list(cells))
            paths.setdefault(shade, []).append(f"M{x} {y}h{length}v1h-{length}z")
            x += length
    return [(shade / _SHADES, "".join(parts)) for shade, parts in paths.items() if shade]


def plot(errors: Sequence[tuple[str, float | None]]) -> Plot:
    """Relative error against depth, on a log scale. Another shape is drawn above the scale."""
    high = max([0, *(math.ceil(math.log10(e)) for _, e in errors if e)])
    low = min(
        high - 2, max(high - 8, min([0, *(math.floor(math.log10(e)) for _, e in errors if e)]) - 1)
    )

    def height(exponent: float) -> float:
        return round(_PLOT_TOP + _PLOT_HEIGHT * (high - max(exponent, low)) / (high - low), 1)

    points = [
        Point(
            round(_PLOT_LEFT + _PLOT_WIDTH * (i + 0.5) / len(errors), 1),
            _PLOT_TOP - 16 if error is None else height(math.log10(error) if error else low),
            f"{name}: {'another shape' if error is None else phrases.share(error)}",
            error is not None,
        )
        for i, (name, error) in enumerate(errors)
    ]
    steps = range(high, low, -1 - (high - low > 5))
    return Plot(points, [*((height(n), phrases.share(10.0**n)) for n in steps), (height(low), "0")])


def page(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("convcheck.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else phrases.printable(value),
    )
    environment.globals |= {"phrases": phrases, "sketch": sketch, "shades": shades, "plot": plot}
    environment.globals |= {"spell": spell, "pads": pads, "version": __version__}
    return environment.get_template(template).render(values) + "\n"


def render(run: Run) -> str:
    return page("check.html", run=run)
