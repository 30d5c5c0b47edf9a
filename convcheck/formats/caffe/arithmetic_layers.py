"""Caffe's layers that compute new numbers without a window, as ONNX nodes."""

from __future__ import annotations

from functools import reduce
from math import prod
from typing import Any

import numpy as np

from convcheck.formats.caffe import schema
from convcheck.formats.caffe.fillers import Filler, normal, positive
from convcheck.formats.caffe.lowering import Lower, Lowering
from convcheck.layers import Shape, known, spell

_PRELU_SLOPE = 0.25  # Caffe's, where the layer names no filler


def plain(op: str) -> Lower:
    """The lowering of a layer that is one ONNX operator, with no settings."""
    return lambda graph, settings, bottoms: graph.op(op, *bottoms)


def inner_product(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    (x,), outputs = bottoms, settings.num_output
    if not outputs:
        raise graph.layer.error("it needs a num_output")
    axis = graph.axis(x, settings.axis)
    sizes = known(graph.shape(x)[axis:])
    inputs = None if sizes is None else prod(sizes)
    if inputs is None and (cells := graph.stored_cells()):
        inputs = cells // outputs
    shape = (inputs, outputs) if settings.transpose else (outputs, inputs)
    weights = [graph.weight(shape, Filler.of(settings, "weight_filler"))]
    if settings.bias_term:
        weights.append(graph.weight((outputs,), Filler.of(settings, "bias_filler")))
    rows = x if axis == 1 == len(graph.shape(x)) - 1 else graph.op("Flatten", x, axis=axis)
    y = graph.op("Gemm", rows, *weights, transB=int(not settings.transpose))
    if axis == 1:
        return y
    y = graph.reshape(y, graph.dims(x, 0, axis), [outputs])
    return graph.declare(y, (*graph.shape(x)[:axis], outputs))


def relu(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    slope = settings.negative_slope
    return graph.op("LeakyRelu", *bottoms, alpha=slope) if slope else graph.op("Relu", *bottoms)


def elu(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    return graph.op("Elu", *bottoms, alpha=settings.alpha)


def per_channel(graph: Lowering, x: str, shared: bool, filler: Filler) -> str:
    """The layer's next blob, as one factor for each channel of `x` or one for all."""
    channels = graph.shape(x)[graph.axis(x, 1)]
    return graph.weight((1 if shared else channels,), filler, positive, len(graph.shape(x)) - 2)


def prelu(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    (x,), filler = bottoms, Filler.of(settings, "filler", _PRELU_SLOPE)
    return graph.op("PRelu", x, per_channel(graph, x, settings.channel_shared, filler))


def power(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    (x,) = bottoms
    steps = (("Mul", settings.scale, 1), ("Add", settings.shift, 0), ("Pow", settings.power, 1))
    for op, value, neutral in steps:
        if value != neutral:
            x = graph.op(op, x, graph.scalar(value))
    return x


def softmax(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    return graph.op("Softmax", *bottoms, axis=graph.axis(bottoms[0], settings.axis))


def dropout(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    if settings.scale_train:
        return bottoms[0]
    # Faster R-CNN's fork can scale at test time instead.
    return graph.op("Mul", *bottoms, graph.scalar(1 - settings.dropout_ratio))


def batch_norm(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    (x,) = bottoms
    channels = graph.shape(x)[graph.axis(x, 1)]
    if channels is None:
        raise graph.layer.error("its weights fix its channels, so those cannot be a range")
    mean = graph.weight_values((channels,), Filler(), normal)
    variance = graph.weight_values((channels,), Filler(), positive)
    (count,) = graph.weight_values((1,), Filler(), positive)  # the other two hold sums
    if graph.layer.uses_batch_statistics:
        axes = [axis for axis in range(len(graph.shape(x))) if axis != 1]
        centred = graph.op("Sub", x, graph.op("ReduceMean", x, axes=axes))
        spread = graph.op("ReduceMean", graph.op("Mul", centred, centred), axes=axes)
        deviation = graph.op("Sqrt", graph.op("Add", spread, graph.scalar(settings.eps)))
        return graph.op("Div", centred, deviation)
    with np.errstate(all="ignore"):
        share = 1 / count if count else 0
        operands = (np.ones_like(mean), np.zeros_like(mean), mean * share, variance * share)
    return graph.op("BatchNormalization", x, *map(graph.array, operands), epsilon=settings.eps)


def _lined_up(graph: Lowering, settings: Any, bottoms: list[str]) -> tuple[Shape, int]:
    """The shape of a Scale's or Bias's operand, and how many axes of the input come after it."""
    whole = graph.shape(bottoms[0])
    count = len(graph.shape(bottoms[1])) if bottoms[1:] else settings.num_axes
    if count == 0:
        return (), 0
    first = graph.axis(bottoms[0], settings.axis)
    stop = len(whole) if count == -1 else first + count
    if not first < stop <= len(whole):
        raise graph.layer.error(f"its input {spell(whole)} has no {count} axes from {first} on")
    if bottoms[1:]:
        graph.require_alike(whole[first:stop], graph.shape(bottoms[1]))
    return whole[first:stop], len(whole) - stop


def _with_ones(graph: Lowering, x: str, ones: int) -> str:
    """`x` with axes of size 1 appended."""
    return graph.reshape(x, [0] * len(graph.shape(x)) + [1] * ones) if ones else x


def scale(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    shape, after = _lined_up(graph, settings, bottoms)
    if bottoms[1:]:
        factor = _with_ones(graph, bottoms[1], after)
    else:
        factor = graph.weight(shape, Filler.of(settings, "filler", 1), positive, after)
    y = graph.op("Mul", bottoms[0], factor)
    if not settings.bias_term:
        return y
    shift = graph.weight(shape, Filler.of(settings, "bias_filler"), normal, after)
    return graph.op("Add", y, shift)


def bias(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    shape, after = _lined_up(graph, settings, bottoms)
    if bottoms[1:]:
        shift = _with_ones(graph, bottoms[1], after)
    else:
        shift = graph.weight(shape, Filler.of(settings, "filler"), normal, after)
    return graph.op("Add", bottoms[0], shift)


def lrn(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    (x,), size, alpha, beta = bottoms, settings.local_size, settings.alpha, settings.beta
    if size % 2 == 0:
        raise graph.layer.error("local_size must be odd")
    if len(graph.shape(x)) != 4:
        raise graph.layer.error(f"it takes four axes, and gets {spell(graph.shape(x))}")
    if settings.norm_region != schema.WITHIN_CHANNEL:
        return graph.op("LRN", x, size=size, alpha=alpha, beta=beta, bias=settings.k)
    # Within a channel, Caffe ignores k.
    window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4}
    mean = graph.op("AveragePool", graph.op("Mul", x, x), **window, count_include_pad=1)
    base = graph.op("Add", graph.op("Mul", mean, graph.scalar(alpha)), graph.scalar(1))
    return graph.op("Mul", x, graph.op("Pow", base, graph.scalar(-beta)))


def eltwise(graph: Lowering, settings: Any, bottoms: list[str]) -> str:
    operation, factors = settings.operation, settings.coeff
    if factors and (len(factors) != len(bottoms) or operation == schema.PRODUCT):
        raise graph.layer.error("Caffe takes one coeff for each bottom or none, and none for PROD")
    for other in bottoms[1:]:
        graph.require_alike(graph.shape(bottoms[0]), graph.shape(other))
    if factors and operation == schema.SUM:  # MAX accepts them, and ignores them
        bottoms = [
            x if factor == 1 else graph.op("Mul", x, graph.scalar(factor))
            for x, factor in zip(bottoms, factors, strict=True)
        ]
    op = {schema.PRODUCT: "Mul", schema.SUM: "Add", schema.MAXIMUM: "Max"}[operation]
    return reduce(lambda left, right: graph.op(op, left, right), bottoms)
