"""Where to draw each layer's own and accumulated error, in `diff`'s HTML report.

An x is a percentage of the chart's width and a y is in pixels, so that text keeps its size on a
narrow screen. Each label has a row to itself above the plot, so that none can cover another.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from convcheck.reports.diff_phrases import error_cell, magnitude, shorten
from convcheck.reports.phrases import printable
from convcheck.results.diff import LayerError

_PLOT_HEIGHT, _ROW_HEIGHT = 160, 16
_FEWEST_DECADES, _MOST_DECADES = 2, 9  # nine reach from 1 to well below float32 rounding
_HIGHEST_EXPONENT = 3  # a larger error goes above the scale, or it would flatten all the others
_MOST_TICKS = 6
_MOST_FAULTY_LABELS, _WORST_LABELS = 6, 2  # more rows would dwarf the plot
_NARROW_CHARACTERS, _WIDE_CHARACTERS = 36, 96  # across the chart, on a phone and on a desktop

Accumulated = Sequence[tuple[str, float | None]]


class Dot(NamedTuple):
    """One error of one layer."""

    x: float
    y: float
    tooltip: str
    on_scale: bool  # false for another shape, NaN and the like, which are drawn above it
    faulty: bool = False


class Label(NamedTuple):
    """A layer's name, in a row above the plot, with a line down to its dot."""

    dot: Dot
    y: float
    text: str
    narrow_text: str  # shown instead on a narrow screen
    leftwards: bool  # whether the text ends at the line, rather than starts there


class ErrorChart(NamedTuple):
    """Error against depth, ready to draw. The plot's top is at y = 0, and labels are above it."""

    own: list[Dot]
    accumulated: list[Dot]
    labels: list[Label]
    ticks: list[tuple[float, str]]  # each grid line's y and label
    headroom: float  # what the labels take
    height: float  # of the plot


class _Scale(NamedTuple):
    """A log scale between two powers of ten, the lower of which stands for zero."""

    low: int
    high: int

    def y(self, exponent: float) -> float:
        depth = (self.high - max(exponent, self.low)) / (self.high - self.low)
        return round(_PLOT_HEIGHT * depth, 1)

    def ticks(self) -> list[tuple[float, str]]:
        step = math.ceil((self.high - self.low) / _MOST_TICKS)
        powers = range(self.high, self.low, -step)
        ticks = [(self.y(power), f"1e{power}" if power else "1") for power in powers]
        return [*ticks, (self.y(self.low), "0")]

    def dot(self, x: float, name: str, kind: str, error: float | None) -> Dot:
        tooltip = f"{name}: {kind} error {error_cell(error)}"
        size = magnitude(error)
        if size > 10**self.high:
            return Dot(x=x, y=-_ROW_HEIGHT, tooltip=tooltip, on_scale=False)
        y = self.y(math.log10(size) if size else self.low)
        return Dot(x=x, y=y, tooltip=tooltip, on_scale=True)


def error_chart(layers: Sequence[LayerError], accumulated: Accumulated) -> ErrorChart | None:
    """Both series on one scale; None if there is nothing to draw."""
    if not layers and not accumulated:
        return None
    scale = _scale([layer.own_error for layer in layers] + [error for _, error in accumulated])
    own_names, other_names = [layer.source_layer for layer in layers], [n for n, _ in accumulated]
    axis = max(own_names, other_names, key=len)
    own_dots = [
        scale.dot(x, layer.source_layer, "own", layer.own_error)._replace(faulty=not layer.equal)
        for x, layer in zip(_places(own_names, axis), layers, strict=True)
    ]
    other_dots = [
        scale.dot(x, name, "accumulated", error)
        for x, (name, error) in zip(_places(other_names, axis), accumulated, strict=True)
    ]
    if layers:
        chosen = _worth_a_label(own_dots, [layer.own_error for layer in layers])
        named = [(own_names[at], own_dots[at]) for at in chosen]
    else:
        chosen = _worth_a_label(other_dots, [error for _, error in accumulated])
        named = [(other_names[at], other_dots[at]) for at in chosen]
    free_rows = 1 if all(dot.on_scale for dot in own_dots + other_dots) else 2
    return ErrorChart(
        own=own_dots,
        accumulated=other_dots,
        labels=_labels(named, free_rows),
        ticks=scale.ticks(),
        headroom=_ROW_HEIGHT * (len(named) + free_rows),
        height=_PLOT_HEIGHT,
    )


def _scale(errors: Sequence[float | None]) -> _Scale:
    """From just below the smallest error up to 1, or to the largest."""
    sizes = (size for size in map(magnitude, errors) if 0 < size <= 10**_HIGHEST_EXPONENT)
    exponents = [0, *map(math.log10, sizes)]
    high, below_all = math.ceil(max(exponents)), math.floor(min(exponents)) - 1
    return _Scale(low=min(max(below_all, -_MOST_DECADES), high - _FEWEST_DECADES), high=high)


def _places(names: Sequence[str], axis: Sequence[str]) -> list[float]:
    """Each name's x: its place on the axis, or evenly between the neighbours that have one."""
    on_axis = {key: place for place, key in enumerate(_numbered(axis))}
    known = [(at, on_axis[key]) for at, key in enumerate(_numbered(names)) if key in on_axis]
    places = []
    for (start, left), (stop, right) in pairwise([(-1, -1), *known, (len(names), len(axis))]):
        steps = stop - start
        places += [left + (right - left) * step / steps for step in range(1, steps + 1)]
    return [round(100 * (place + 0.5) / len(axis), 2) for place in places[:-1]]


def _numbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Each name with how often it has come so far, since layers may share one."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        seen[name] += 1
        keys.append((name, seen[name]))
    return keys


def _worth_a_label(dots: Sequence[Dot], errors: Sequence[float | None]) -> set[int]:
    """The indices of the first faulty layers, and of the largest errors that are not zero."""
    faulty = [at for at, dot in enumerate(dots) if dot.faulty]
    inexact = [at for at, error in enumerate(errors) if error != 0]
    worst_first = sorted(inexact, key=lambda at: -magnitude(errors[at]))
    return {*faulty[:_MOST_FAULTY_LABELS], *worst_first[:_WORST_LABELS]}


def _labels(named: Sequence[tuple[str, Dot]], free_rows: int) -> list[Label]:
    """Text runs towards the middle, and the outermost is highest, so few lines cross a name."""
    labels = []
    middle_first = sorted(named, key=lambda pair: abs(pair[1].x - 50))
    for row, (name, dot) in enumerate(middle_first, start=free_rows):
        text, room = printable(name), max(dot.x, 100 - dot.x) / 100
        if not text.isascii():
            room /= 2  # Chinese characters, for one, are twice as wide
        labels.append(
            Label(
                dot=dot,
                y=-_ROW_HEIGHT * row,
                text=shorten(text, int(room * _WIDE_CHARACTERS)),
                narrow_text=shorten(text, int(room * _NARROW_CHARACTERS)),
                leftwards=dot.x > 50,
            )
        )
    return labels
