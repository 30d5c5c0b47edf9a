"""Caffe's layers that only move numbers, as ONNX nodes."""

from __future__ import annotations

from itertools import pairwise
from math import prod
from typing import Any

from onnx import helper

from convcheck.formats.caffe.lowering import Lowering
from convcheck.layers import known, spell
from convcheck.onnx_graph.builder import END


def _axis(graph: Lowering, settings: Any, x: str, older_field: str) -> int:
    """The layer's `axis`, which older files give under another name."""
    if not settings.HasField(older_field):
        return graph.axis(x, settings.axis)
    if settings.HasField("axis"):
        raise graph.layer.error(f"it has both axis and {older_field}, which Caffe refuses")
    return graph.axis(x, getattr(settings, older_field))


def concat(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    return graph.concat(bottoms, _axis(graph, settings, bottoms[0], "concat_dim"))


def split(graph: Lowering, settings: Any, bottoms: list[str]) -> list[str]:
    return [bottoms[0] for _ in graph.layer.proto.top]


def slice_(graph: Lowering, settings: Any, bottoms: list[str]) -> list[str]:
    (x,), points, count = bottoms, list(settings.slice_point), len(graph.layer.proto.top)
    axis = _axis(graph, settings, x, "slice_dim")
    size = graph.shape(x)[axis]
    if points:
        if len(points) != count - 1 or any(a >= b for a, b in pairwise([0, *points, size or END])):
            raise graph.layer.error(
                f"slice_point {points} does not part {spell(graph.shape(x))} into {count} tops"
            )
        return [graph.slice(x, {axis: bounds}) for bounds in pairwise([0, *points, END])]
    if size and size % count:
        raise graph.layer.error(f"{size} does not divide into {count} equal tops")
    parts = [graph.fresh("part") for _ in range(count)]
    graph.add(helper.make_node("Split", [x], parts, graph.fresh("split"), axis=axis))
    return parts


def crop(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    x, like = bottoms
    axes = range(graph.axis(x, settings.axis), len(graph.shape(x)))
    offsets = list(settings.offset) or [0]
    if len(offsets) not in (1, len(axes)) or len(graph.shape(like)) != axes.stop:
        raise graph.layer.error("its bottoms and offsets do not have the same axes")
    starts = graph.constant(offsets if len(offsets) > 1 else offsets * len(axes))
    ends = graph.op("Add", starts, graph.dims(like, axes.start))
    y = graph.op("Slice", x, starts, ends, graph.constant(axes))
    graph.declare(y, (*graph.shape(x)[: axes.start], *graph.shape(like)[axes.start :]))
    sizes = [(graph.shape(y)[axis], graph.shape(like)[axis]) for axis in axes]
    if any(None not in pair and pair[0] != pair[1] for pair in sizes):
        raise graph.layer.error("the crop reaches past its input")
    return y


def flatten(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    (x,) = bottoms
    first, stop = graph.axis(x, settings.axis), graph.axis(x, settings.end_axis) + 1
    if stop < first:
        raise graph.layer.error("its end_axis comes before its axis")
    if (first, stop) == (1, len(graph.shape(x))):
        return graph.op("Flatten", x)
    y = graph.reshape(x, [0] * first + [-1], graph.dims(x, stop))
    merged = known(graph.shape(x)[first:stop])
    size = None if merged is None else prod(merged)
    return graph.declare(y, (*graph.shape(x)[:first], size, *graph.shape(x)[stop:]))


def reshape(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    (x,), count = bottoms, settings.num_axes
    rank = len(graph.shape(x))
    first = settings.axis if settings.axis >= 0 else rank + settings.axis + 1
    stop = rank if count == -1 else first + count
    if not 0 <= first <= stop <= rank:
        raise graph.layer.error(f"its axis and num_axes lie outside {spell(graph.shape(x))}")
    rest = [graph.dims(x, stop)] if stop < rank else []
    y = graph.reshape(x, [0] * first + list(settings.shape.dim), *rest)
    stated = [size if size > 0 else None for size in settings.shape.dim]
    return graph.declare(y, (*graph.shape(x)[:first], *stated, *graph.shape(x)[stop:]))
