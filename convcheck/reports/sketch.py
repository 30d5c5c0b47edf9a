"""The first window that a layer and its port place differently, as cells for any format."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from convcheck.geometry import Axis, Kind, Windows
from convcheck.geometry.windows import AXIS_NAMES, telling_windows

_CELLS_AROUND_EDGE = 2  # enough to see what lies on each side, however large the kernel
_LONGEST_FILLED_GAP = 3  # leaving out so few cells would save next to no room


class Cell(StrEnum):
    """What one position along an axis is to the window. The values are CSS classes too."""

    READ = "read"  # in the input, and under the kernel
    PADDING = "padding"  # beyond the input, and under the kernel
    UNREAD = "unread"  # in the input only
    OUTSIDE = "outside"  # neither


class Row(NamedTuple):
    """The window as one of the two layers places it."""

    cells: list[Cell]
    remark: str  # such as "divides by 9"


class Sketch(NamedTuple):
    """One window along one axis, placed both ways."""

    caption: str
    columns: list[int | None]  # positions along the axis; None stands for cells that are left out
    rows: tuple[Row, Row]  # as written, and as ported
    legend: tuple[str, str]  # what READ and PADDING mean


def sketch(ours: Windows, theirs: Windows) -> Sketch | None:
    """The first window that differs, if any does."""
    difference = next(_differing_windows(ours, theirs), None)
    if difference is None:
        return None
    at, window = difference
    columns = _columns(ours, theirs, at, window)
    rows = (_row(ours, at, window, columns), _row(theirs, at, window, columns))
    names = AXIS_NAMES.get(len(ours.axes))
    name = names[at] if names else f"axis {at}"
    if ours.kind is Kind.DECONV:
        caption, legend = f"{name}, input {window}", ("written", "cropped")
    else:
        caption, legend = f"{name}, output {window}", ("read", "padding")
    return Sketch(caption=caption, columns=columns, rows=rows, legend=legend)


def _differing_windows(ours: Windows, theirs: Windows) -> Iterator[tuple[int, int]]:
    """The axis and number of windows that read other cells, divide otherwise, or are missing."""
    for at, (our_axis, their_axis) in enumerate(zip(ours.axes, theirs.axes, strict=True)):
        for window in telling_windows(ours.kind, our_axis, their_axis):
            other_divisor = ours.kind is Kind.AVERAGE and (
                ours.divisor(our_axis, window) != theirs.divisor(their_axis, window)
            )
            if other_divisor or ours.reads(our_axis, window) != theirs.reads(their_axis, window):
                yield at, window
        if our_axis.output != their_axis.output:
            if ours.kind is Kind.DECONV:
                yield at, our_axis.size - 1
            else:
                yield at, max(0, min(our_axis.output, their_axis.output))


def _columns(ours: Windows, theirs: Windows, at: int, window: int) -> list[int | None]:
    """The positions to draw: those near an end of either window, or of the tensor under it."""
    starts = [_start(layer.axes[at], window) for layer in (ours, theirs)]
    stops = [start + ours.axes[at].extent for start in starts]
    edges = {*starts, *stops, 0, _length(ours, at), _length(theirs, at)}
    first, last = min(starts) - 1, max(stops)
    near_edges = {
        position
        for edge in edges
        for position in range(edge - _CELLS_AROUND_EDGE, edge + _CELLS_AROUND_EDGE)
        if first <= position <= last
    }
    shown = sorted(near_edges)
    columns: list[int | None] = [shown[0]]
    for previous, position in pairwise(shown):
        gap = range(previous + 1, position)
        columns += gap if len(gap) <= _LONGEST_FILLED_GAP else [None]
        columns.append(position)
    return columns


def _start(axis: Axis, window: int) -> int:
    """The position of a window's first cell, which is negative in the padding."""
    return window * axis.stride - axis.before


def _length(layer: Windows, at: int) -> int:
    """The size of the tensor that windows lie on: the input, or a transposed layer's output."""
    axis = layer.axes[at]
    return axis.output if layer.kind is Kind.DECONV else axis.size


def _row(layer: Windows, at: int, window: int, columns: list[int | None]) -> Row:
    axis = layer.axes[at]
    if layer.kind is Kind.DECONV or window < axis.output:
        start = _start(axis, window)
        under_kernel = range(start, start + axis.extent, axis.dilation)
        remark = f"divides by {layer.divisor(axis, window)}" if layer.kind is Kind.AVERAGE else ""
    else:
        under_kernel, remark = range(0), "no such output"
    cells = []
    for column in columns:
        inside = column is not None and 0 <= column < _length(layer, at)
        if column in under_kernel:
            cells.append(Cell.READ if inside else Cell.PADDING)
        else:
            cells.append(Cell.UNREAD if inside else Cell.OUTSIDE)
    return Row(cells=cells, remark=remark)
