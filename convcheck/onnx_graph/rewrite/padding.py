"""Explicit padding, with a Pad node or, for a framework that has none, by concatenation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from convcheck.geometry.margins import Pair
from convcheck.onnx_graph.builder import END, Builder, CannotWrite

Fill = float | str  # a number, or the name of a scalar tensor
_MOST_STRIPS = 1024


def lowest(dtype: np.dtype[Any]) -> float:
    """Finite, because some converters and every quantiser choke on infinity."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min
    bfloat16_lowest = -3.3895313892515355e38
    return float(np.finfo(dtype).min) if dtype.kind == "f" else bfloat16_lowest


def pad_node(
    b: Builder, x: str, dtype: np.dtype[Any], pads: Mapping[int, Pair], rank: int, fill: Fill
) -> str:
    flat = [pads.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank)]
    if dtype.kind in "iu" or isinstance(fill, str) or abs(fill) > -lowest(np.dtype("f")):
        b.require(11)
    if b.opset < 11:
        return b.op("Pad", x, pads=flat, mode="constant", value=float(fill))
    value = fill if isinstance(fill, str) else b.constant(fill, dtype)
    return b.op("Pad", x, b.constant(flat), value, mode="constant")


def pad_by_concat(
    b: Builder,
    x: str,
    dtype: np.dtype[Any],
    pads: Mapping[int, Pair],
    fill: Fill,
    mode: str = "constant",
) -> str:
    if max(map(max, pads.values()), default=0) > _MOST_STRIPS or mode not in _BORDERS:
        raise CannotWrite("its padding is too wide, or of an unknown mode, to build from slices")
    for axis, (before, after) in pads.items():
        if mode == "constant" and max(before, after) > 0:
            strip = _filled_like(b, _cell(b, x, axis, 0), dtype, fill)
            head, tail = [strip] * before, [strip] * after
        else:
            first, last = _BORDERS[mode](before, after)
            cells = {at: _cell(b, x, axis, at) for at in dict.fromkeys([*first, *last])}
            head, tail = [cells[at] for at in first], [cells[at] for at in last]
        x = b.concat([*head, x, *tail], axis)
    return b.slice(x, {a: (max(0, -m), n if n < 0 else END) for a, (m, n) in pads.items()})


_BORDERS: dict[
    str, Callable[[int, int], tuple[Sequence[int], Sequence[int]]]
] = {  # the cells that each mode repeats before and after the input
    "constant": lambda before, after: ([], []),
    "edge": lambda before, after: ([0] * before, [-1] * after),
    "reflect": lambda before, after: (range(before, 0, -1), range(-2, -2 - after, -1)),
    "wrap": lambda before, after: (range(-before, 0), range(after)),
}


def _cell(b: Builder, x: str, axis: int, at: int) -> str:
    return b.slice(x, {axis: (at, at + 1 or END)})


def _filled_like(b: Builder, x: str, dtype: np.dtype[Any], fill: Fill) -> str:
    """By clipping, since an infinite cell times zero is not zero."""
    if dtype.kind in "iu":
        b.require(12)
    if b.opset < 11 and not isinstance(fill, str):
        return b.op("Clip", x, min=float(fill), max=float(fill))
    value = fill if isinstance(fill, str) else b.constant(fill, dtype)
    return b.op("Clip", x, value, value)
