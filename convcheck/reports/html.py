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
from convcheck.reports.matrix import matrix
from convcheck.reports.sketch import sketch
from convcheck.results.check import HeatMap, Run

_SHADES = 8  # few enough that neighbouring cells merge, which keeps the page small
_SHADE_SLACK = 1e-3  # of a shade, so that rounding noise stays blank
# The area inside the axes, in the units of the `depth` figure in templates/figures.html.
_PLOT_LEFT, _PLOT_WIDTH, _PLOT_TOP, _PLOT_HEIGHT = 52, 396, 26, 120
_ABOVE_THE_SCALE = _PLOT_TOP - 16  # beside that figure's label "shape"
_FEWEST_DECADES, _MOST_DECADES = 2, 8  # eight reach from 100% to below float32 rounding
_MOST_LABELLED_DECADES = 5  # more labels would crowd, so every other one is left out


class Point(NamedTuple):
    """One layer's dot in the plot of error against depth."""

    x: float
    y: float
    label: str
    comparable: bool  # False where the two outputs differ in shape


class Plot(NamedTuple):
    """Error against depth, ready to draw."""

    points: list[Point]
    ticks: list[tuple[float, str]]  # each grid line's y and label


def render(run: Run) -> str:
    return fill_template("check.html", run=run)


def shades(heat: HeatMap) -> list[tuple[float, str]]:
    """The map as one SVG path for each opacity."""
    largest = max(map(max, heat))
    if not largest:
        return []
    paths: dict[int, list[str]] = {}
    for y, row in enumerate(heat):
        x = 0
        row_shades = (math.ceil(_SHADES * error / largest - _SHADE_SLACK) for error in row)
        for shade, cells in groupby(row_shades):
            length = len(list(cells))
            paths.setdefault(shade, []).append(f"M{x} {y}h{length}v1h-{length}z")
            x += length
    return [(shade / _SHADES, "".join(parts)) for shade, parts in paths.items() if shade]


def plot(errors: Sequence[tuple[str, float | None]]) -> Plot:
    """Relative error against depth, on a log scale. Another shape is drawn above the scale."""
    low, high = _exponent_range([error for _, error in errors if error])

    def y_of(exponent: float) -> float:
        return round(_PLOT_TOP + _PLOT_HEIGHT * (high - max(exponent, low)) / (high - low), 1)

    points = []
    for depth, (name, error) in enumerate(errors):
        x = round(_PLOT_LEFT + _PLOT_WIDTH * (depth + 0.5) / len(errors), 1)
        if error is None:
            point = Point(x=x, y=_ABOVE_THE_SCALE, label=f"{name}: another shape", comparable=False)
        else:
            y = y_of(math.log10(error) if error else low)
            point = Point(x=x, y=y, label=f"{name}: {phrases.share(error)}", comparable=True)
        points.append(point)
    step = 2 if high - low > _MOST_LABELLED_DECADES else 1
    ticks = [(y_of(power), phrases.share(10.0**power)) for power in range(high, low, -step)]
    return Plot(points=points, ticks=[*ticks, (y_of(low), "0")])


def _exponent_range(errors: list[float]) -> tuple[int, int]:
    """The powers of ten at the bottom, which stands for zero, and at the top: 100% or more."""
    exponents = [0, *map(math.log10, errors)]
    high = math.ceil(max(exponents))
    below_all = math.floor(min(exponents)) - 1
    decades = max(_FEWEST_DECADES, min(_MOST_DECADES, high - below_all))
    return high - decades, high


def fill_template(template: str, **values: Any) -> str:
    """A page from templates/, in which every value is escaped."""
    environment = Environment(
        loader=PackageLoader("convcheck.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else phrases.printable(value),
    )
    environment.globals |= {"phrases": phrases, "sketch": sketch, "shades": shades, "plot": plot}
    environment.globals |= {"spell": spell, "pads": pads, "matrix": matrix, "version": __version__}
    return environment.get_template(template).render(values) + "\n"
