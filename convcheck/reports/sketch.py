"""The window in dispute, as cells that any format can draw."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from convcheck.geometry import Axis, Kind, Windows
from convcheck.geometry.windows import AXIS_NAMES, telling_windows

_NEARBY = 2  # cells shown around each edge; a longer stretch between two edges is left out


class Cell(StrEnum):
    READ = "read"
    PADDING = "padding"
    UNREAD = "unread"
    OUTSIDE = "outside"


class Row(NamedTuple):
    cells: list[Cell]
    remark: str


class Sketch(NamedTuple):
    caption: str
    columns: list[int | None]  # None stands for cells that are left out
    rows: tuple[Row, Row]  # as written, and as ported
    legend: tuple[str, str]  # what READ and PADDING mean


def sketch(ours: Windows, theirs: Windows) -> Sketch | None:
    dispute = next(_disputes(ours, theirs), None)
    if dispute is None:
        return None
    at, window = dispute
    sides = [(layer, layer.axes[at]) for layer in (ours, theirs)]
    starts = [window * axis.stride - axis.before for _, axis in sides]
    low, high = min(starts) - 1, max(starts) + ours.axes[at].extent
    edges = {
        *starts,
        *(start + ours.axes[at].extent for start in starts),
        0,
        *(_reach(*side) for side in sides),
    }
    shown = sorted(
        {n for edge in edges for n in range(edge - _NEARBY, edge + _NEARBY) if low <= n <= high}
    )
    columns: list[int | None] = []
    for previous, n in zip([shown[0] - 1, *shown], shown, strict=False):
        columns += [*range(previous + 1, n), n] if n - previous <= 4 else [None, n]
    name = AXIS_NAMES.get(len(ours.axes), [f"axis {at}"] * (at + 1))[at]
    first, second = (_row(layer, axis, window, columns) for layer, axis in sides)
    if ours.kind is Kind.DECONV:
        return Sketch(f"{name}, input {window}", columns, (first, second), ("written", "cropped"))
    return Sketch(f"{name}, output {window}", columns, (first, second), ("read", "padding"))


def _reach(layer: Windows, axis: Axis) -> int:
    return axis.output if layer.kind is Kind.DECONV else axis.size


def _disputes(ours: Windows, theirs: Windows) -> Iterator[tuple[int, int]]:
    for at, (a, b) in enumerate(zip(ours.axes, theirs.axes, strict=True)):
        for window in telling_windows(ours.kind, a, b):
            divides = ours.kind is Kind.AVERAGE and ours.divisor(a, window) != theirs.divisor(
                b, window
            )
            if divides or ours.reads(a, window) != theirs.reads(b, window):
                yield at, window
        if a.output != b.output:
            yield at, a.size - 1 if ours.kind is Kind.DECONV else max(0, min(a.output, b.output))


def _row(layer: Windows, axis: Axis, window: int, columns: list[int | None]) -> Row:
    exists = layer.kind is Kind.DECONV or window < axis.output
    start = window * axis.stride - axis.before
    taps = range(start, start + axis.extent * exists, axis.dilation)
    cells = []
    for column in columns:
        inside = column is not None and 0 <= column < _reach(layer, axis)
        if column in taps:
            cells.append(Cell.READ if inside else Cell.PADDING)
        else:
            cells.append(Cell.UNREAD if inside else Cell.OUTSIDE)
    if not exists:
        return Row(cells, "no such output")
    return Row(
        cells, f"divides by {layer.divisor(axis, window)}" if layer.kind is Kind.AVERAGE else ""
    )
