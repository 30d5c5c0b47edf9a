"""Layers of Caffe's best-known forks, as ONNX nodes."""

from __future__ import annotations

from typing import Any

from convcheck.formats.caffe.arithmetic_layers import per_channel
from convcheck.formats.caffe.fillers import Filler
from convcheck.formats.caffe.lowering import Lowering
from convcheck.onnx_graph.builder import END


def permute(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    """SSD's: the axes that it does not name follow in their own order."""
    named, axes = list(settings.order), range(len(graph.shape(bottoms[0])))
    if len(set(named).intersection(axes)) != len(named):
        raise graph.layer.error(f"its order {named} does not name each axis at most once")
    return graph.op("Transpose", *bottoms, perm=list(dict.fromkeys([*named, *axes])))


def normalize(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    """SSD's: divides by the L2 norm, and scales."""
    (x,), filler = bottoms, Filler.of(settings, "scale_filler", 1)
    factor = per_channel(graph, x, settings.channel_shared, filler)
    axes = list(range(1, len(graph.shape(x)))) if settings.across_spatial else [1]
    squares = graph.op("ReduceSumSquare", x, axes=axes)
    norm = graph.op("Sqrt", graph.op("Add", squares, graph.scalar(settings.eps)))
    return graph.op("Mul", graph.op("Div", x, norm), factor)


def shuffle_channel(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    """ShuffleNet's: deals the channels of its groups in turn."""
    (x,) = bottoms
    channels = graph.shape(x)[graph.axis(x, 1)]
    if not settings.group or (channels and channels % settings.group):
        raise graph.layer.error(f"its channels do not make {settings.group} groups")
    grouped = graph.reshape(x, [0, settings.group, -1], graph.dims(x, 2))
    order = [0, 2, 1, *range(3, len(graph.shape(x)) + 1)]
    y = graph.reshape(graph.op("Transpose", grouped, perm=order), [0, -1], graph.dims(x, 2))
    return graph.declare(y, graph.shape(x))


def interp(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    """DeepLab's and PSPNet's: a bilinear resize that keeps the corners."""
    shrink, zoom = settings.shrink_factor, settings.zoom_factor
    if settings.pad_beg > 0 or settings.pad_end > 0 or min(shrink, zoom) < 1:
        raise graph.layer.error("its pads may only crop, and its factors start at 1")
    if any(len(graph.shape(bottom)) != 4 for bottom in bottoms):
        raise graph.layer.error("it takes four axes")
    x = graph.slice(bottoms[0], dict.fromkeys((2, 3), (-settings.pad_beg, settings.pad_end or END)))
    has_factor = settings.HasField("shrink_factor") or settings.HasField("zoom_factor")
    if bottoms[1:]:
        sizes = graph.dims(bottoms[1], 2)
    elif settings.height and settings.width and not has_factor:
        sizes = graph.constant([settings.height, settings.width])
    else:  # the factors apply to the steps between cells
        steps = graph.op("Sub", graph.dims(x, 2), graph.constant(1))
        steps = graph.op("Div", steps, graph.constant(shrink))
        sizes = graph.op("Add", graph.op("Mul", steps, graph.constant(zoom)), graph.constant(1))
    return graph.resize(x, sizes, mode="linear", coordinate_transformation_mode="align_corners")
