"""Explicit padding, with a Pad node or by concatenation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from convcheck.geometry import Ints
from convcheck.geometry.margins import Pair
from convcheck.onnx_graph.builder import END, Builder, CannotWrite

Fill = float | str  # a number, or the name of a scalar tensor
_MOST_STRIPS = 1024  # each cell of padding is an input of the Concat


def lowest(dtype: np.dtype[Any]) -> float:
    """A type's least finite value; some converters and every quantiser choke on infinity."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min
    bfloat16_lowest = -3.3895313892515355e38
    return float(np.finfo(dtype).min) if dtype.kind == "f" else bfloat16_lowest


def pad_node(
    builder: Builder, x: str, dtype: np.dtype[Any], pads: Mapping[int, Pair], rank: int, fill: Fill
) -> str:
    """Add a Pad node that fills the given axes with a constant."""
    flat = [pads.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank)]
    if dtype.kind in "iu" or isinstance(fill, str) or abs(fill) > -lowest(np.dtype("f")):
        builder.require(11)  # before it, Pad took only floats, and its fill as a float32 attribute
    if builder.opset < 11:
        return builder.op("Pad", x, pads=flat, mode="constant", value=float(fill))
    value = fill if isinstance(fill, str) else builder.constant(fill, dtype)
    return builder.op("Pad", x, builder.constant(flat), value, mode="constant")


def pad_by_constants(
    builder: Builder,
    x: str,
    dtype: np.dtype[Any],
    shape: Ints,
    pads: Mapping[int, Pair],
    fill: float,
) -> str:
    """Add nodes that pad a tensor of that shape, by joining constant strips to it."""
    sizes = list(shape)
    for axis, sides in pads.items():
        head, tail = (
            [builder.constant(np.full([*sizes[:axis], n, *sizes[axis + 1 :]], fill), dtype)]
            if n > 0
            else []
            for n in sides
        )
        x = builder.concat([*head, x, *tail], axis)
        sizes[axis] += sum(max(n, 0) for n in sides)
    return _cut_negative(builder, x, pads)


def pad_by_slices(
    builder: Builder,
    x: str,
    dtype: np.dtype[Any],
    pads: Mapping[int, Pair],
    fill: Fill,
    mode: str = "constant",
) -> str:
    """Add nodes that pad as Pad would, by joining strips one cell wide to the tensor."""
    if max(map(max, pads.values()), default=0) > _MOST_STRIPS or mode not in _BORDERS:
        raise CannotWrite("its padding is too wide, or of an unknown mode, to build from slices")
    for axis, (before, after) in pads.items():
        if mode == "constant" and max(before, after) > 0:
            strip = _filled_like(builder, _cell(builder, x, axis, 0), dtype, fill)
            head, tail = [strip] * before, [strip] * after
        else:
            first, last = _BORDERS[mode](before, after)
            cells = {at: _cell(builder, x, axis, at) for at in dict.fromkeys([*first, *last])}
            head, tail = [cells[at] for at in first], [cells[at] for at in last]
        x = builder.concat([*head, x, *tail], axis)
    return _cut_negative(builder, x, pads)


def _cut_negative(builder: Builder, x: str, pads: Mapping[int, Pair]) -> str:
    kept = {
        axis: (max(0, -before), after if after < 0 else END)
        for axis, (before, after) in pads.items()
    }
    return builder.slice(x, kept)


# The cells that each mode repeats before and after the input.
_BORDERS: dict[str, Callable[[int, int], tuple[Sequence[int], Sequence[int]]]] = {
    "constant": lambda before, after: ([], []),
    "edge": lambda before, after: ([0] * before, [-1] * after),
    "reflect": lambda before, after: (range(before, 0, -1), range(-2, -2 - after, -1)),
    "wrap": lambda before, after: (range(-before, 0), range(after)),
}


def _cell(builder: Builder, x: str, axis: int, at: int) -> str:
    """The strip one cell wide at a position, which may count from the end."""
    return builder.slice(x, {axis: (at, at + 1 or END)})


def _filled_like(builder: Builder, x: str, dtype: np.dtype[Any], fill: Fill) -> str:
    """A tensor of `x`'s shape, filled by clipping, since infinity times zero is not zero."""
    if dtype.kind in "iu":
        builder.require(12)
    if builder.opset < 11 and not isinstance(fill, str):
        return builder.op("Clip", x, min=float(fill), max=float(fill))
    value = fill if isinstance(fill, str) else builder.constant(fill, dtype)
    return builder.op("Clip", x, value, value)
