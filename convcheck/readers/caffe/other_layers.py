"""What Caffe's other layers compute, as ONNX nodes."""

from __future__ import annotations

from functools import reduce
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from onnx import helper

from convcheck.layers import known
from convcheck.readers.caffe.lowering import Lower, Lowering, normal, positive
from convcheck.rewrite.builder import END

_PROD, _MAX, _WITHIN_CHANNEL, _TRAIN = 0, 2, 1, 0


def _inner_product(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p, (x,) = layer.inner_product_param, bottoms
    axis = g.axis(x, p.axis)
    sizes = known(g.shape(x)[axis:])
    inputs = None if sizes is None else prod(sizes)
    if inputs is None and (stored := g.stored_shape()):
        inputs = prod(stored) // max(p.num_output, 1)
    weights = [g.weight((inputs, p.num_output) if p.transpose else (p.num_output, inputs))]
    weights += [g.weight((p.num_output,))] if p.bias_term else []
    rows = x if axis == 1 == len(g.shape(x)) - 1 else g.op("Flatten", x, axis=axis)
    y = g.op("Gemm", rows, *weights, transB=int(not p.transpose))
    return y if axis == 1 else g.reshape(y, g.dims(x, 0, axis), [p.num_output])


def _relu(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    slope = layer.relu_param.negative_slope
    return g.op("LeakyRelu", bottoms[0], alpha=slope) if slope else g.op("Relu", bottoms[0])


def _per_channel(g: Lowering, x: str, shared: bool) -> str:
    return g.weight((1,) if shared else g.shape(x)[1:2], positive, len(g.shape(x)) - 2)


def _power(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p, (x,) = layer.power_param, bottoms
    for op, value, neutral in (("Mul", p.scale, 1), ("Add", p.shift, 0), ("Pow", p.power, 1)):
        if value != neutral:
            x = g.op(op, x, g.scalar(value))
    return x


def _batch_norm(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p, (x,) = layer.batch_norm_param, bottoms
    channels = g.shape(x)[1:2]
    mean, variance = g.weight_values(channels, normal), g.weight_values(channels, positive)
    count = g.weight_values((1,), positive)[0]  # the blobs hold sums
    training = getattr(layer, "phase", None) == _TRAIN
    if not p.use_global_stats if p.HasField("use_global_stats") else training:
        axes = [axis for axis in range(len(g.shape(x))) if axis != 1]
        centred = g.op("Sub", x, g.op("ReduceMean", x, axes=axes))
        spread = g.op("ReduceMean", g.op("Mul", centred, centred), axes=axes)
        return g.op("Div", centred, g.op("Sqrt", g.op("Add", spread, g.scalar(p.eps))))
    with np.errstate(all="ignore"):
        share = 1 / count if count else 0
        operands = (np.ones_like(mean), np.zeros_like(mean), mean * share, variance * share)
    return g.op("BatchNormalization", x, *map(g.array, operands), epsilon=p.eps)


def _affine(g: Lowering, p: Any, bottoms: list[str], ops: list[str]) -> str:
    """Scale and Bias: operands that line up with the input from `axis` on."""
    x, rank = bottoms[0], len(g.shape(bottoms[0]))
    count = len(g.shape(bottoms[1])) if bottoms[1:] else p.num_axes
    axis = g.axis(x, p.axis) if count else 0
    shape = g.shape(x)[axis : None if count < 0 else axis + count]
    trailing = rank - axis - len(shape) if shape else 0
    for i, op in enumerate(ops):
        if i or not bottoms[1:]:
            operand = g.weight(shape, positive if op == "Mul" else normal, trailing)
        else:
            operand = (
                g.reshape(bottoms[1], [0] * count + [1] * trailing) if trailing else bottoms[1]
            )
        x = g.op(op, x, operand)
    return x


def _lrn(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p, (x,) = layer.lrn_param, bottoms
    if p.local_size % 2 == 0:
        raise g.layer.error("local_size must be odd")
    if p.norm_region != _WITHIN_CHANNEL:
        return g.op("LRN", x, size=p.local_size, alpha=p.alpha, beta=p.beta, bias=p.k)
    # Within a channel, Caffe ignores k.
    window = {"kernel_shape": [p.local_size] * 2, "pads": [p.local_size // 2] * 4}
    mean = g.op("AveragePool", g.op("Mul", x, x), **window, count_include_pad=1)
    base = g.op("Add", g.op("Mul", mean, g.scalar(p.alpha)), g.scalar(1))
    return g.op("Mul", x, g.op("Pow", base, g.scalar(-p.beta)))


def _eltwise(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p = layer.eltwise_param
    terms = zip(bottoms, p.coeff or [1] * len(bottoms), strict=True)
    scaled = [x if factor == 1 else g.op("Mul", x, g.scalar(factor)) for x, factor in terms]
    op = {_PROD: "Mul", _MAX: "Max"}.get(p.operation, "Add")
    return reduce(lambda a, b: g.op(op, a, b), scaled)


def _concat(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p = layer.concat_param
    return g.concat(
        bottoms, g.axis(bottoms[0], p.concat_dim if p.HasField("concat_dim") else p.axis)
    )


def _slice(g: Lowering, layer: Any, bottoms: list[str]) -> list[str]:
    p, (x,) = layer.slice_param, bottoms
    axis = g.axis(x, p.slice_dim if p.HasField("slice_dim") else p.axis)
    if p.slice_point:
        return [g.slice(x, {axis: bounds}) for bounds in pairwise([0, *p.slice_point, END])]
    parts = [g.fresh("part") for _ in layer.top]
    g.add(helper.make_node("Split", [x], parts, g.fresh("split"), axis=axis))
    return parts


def _crop(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p, (x, like) = layer.crop_param, bottoms
    axes = range(g.axis(x, p.axis), len(g.shape(x)))
    starts = g.constant(np.broadcast_to(list(p.offset) or 0, len(axes)))
    y = g.op("Slice", x, starts, g.op("Add", starts, g.dims(like, axes.start)), g.constant(axes))
    if g.shape(y)[axes.start :] != g.shape(like)[axes.start :] and known(g.shape(y)):
        raise g.layer.error("the crop reaches past its input")
    return y


def _flatten(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p, (x,) = layer.flatten_param, bottoms
    first, stop = g.axis(x, p.axis), g.axis(x, p.end_axis) + 1
    if (first, stop) == (1, len(g.shape(x))):
        return g.op("Flatten", x)
    return g.reshape(x, [0] * first + [-1], g.dims(x, stop))


def _reshape(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p, (x,) = layer.reshape_param, bottoms
    first = p.axis if p.axis >= 0 else len(g.shape(x)) + p.axis + 1
    rest = [g.dims(x, first + p.num_axes)] if p.num_axes >= 0 else []
    return g.reshape(x, [0] * first + list(p.shape.dim), *rest)


def _dropout(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p = layer.dropout_param  # Faster R-CNN's fork can scale at test time instead
    return bottoms[0] if p.scale_train else g.op("Mul", bottoms[0], g.scalar(1 - p.dropout_ratio))


def _permute(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    order = dict.fromkeys([*layer.permute_param.order, *range(len(g.shape(bottoms[0])))])
    return g.op("Transpose", bottoms[0], perm=list(order))


def _normalize(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p, (x,) = layer.norm_param, bottoms
    axes = list(range(1, len(g.shape(x)))) if p.across_spatial else [1]
    norm = g.op("Sqrt", g.op("Add", g.op("ReduceSumSquare", x, axes=axes), g.scalar(p.eps)))
    return g.op("Mul", g.op("Div", x, norm), _per_channel(g, x, p.channel_shared))


def _shuffle_channel(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    (x,), group = bottoms, layer.shuffle_channel_param.group
    grouped = g.reshape(x, [0, group, -1], g.dims(x, 2))
    order = [0, 2, 1, *range(3, len(g.shape(grouped)))]
    return g.reshape(g.op("Transpose", grouped, perm=order), [0, -1], g.dims(x, 2))


def _interp(g: Lowering, layer: Any, bottoms: list[str]) -> str:
    p = layer.interp_param
    if p.pad_beg > 0 or p.pad_end > 0 or min(p.shrink_factor, p.zoom_factor) < 1:
        raise g.layer.error("its pads may only crop, and its factors start at 1")
    x = g.slice(bottoms[0], dict.fromkeys((2, 3), (-p.pad_beg, p.pad_end or END)))
    if bottoms[1:]:
        sizes = g.dims(bottoms[1], 2)
    elif p.height and p.width and not (p.HasField("shrink_factor") or p.HasField("zoom_factor")):
        sizes = g.constant([p.height, p.width])
    else:  # the factors apply to the steps between cells
        steps = g.op("Div", g.op("Sub", g.dims(x, 2), g.constant(1)), g.constant(p.shrink_factor))
        sizes = g.op("Add", g.op("Mul", steps, g.constant(p.zoom_factor)), g.constant(1))
    shape = g.concat([g.dims(x, 0, 2), sizes], 0)
    return g.op(
        "Resize", x, "", "", shape, mode="linear", coordinate_transformation_mode="align_corners"
    )


LOWERINGS: dict[str, Lower] = {
    "innerproduct": _inner_product,
    "relu": _relu,
    "prelu": lambda g, p, x: g.op(
        "PRelu", x[0], _per_channel(g, x[0], p.prelu_param.channel_shared)
    ),
    "elu": lambda g, p, x: g.op("Elu", x[0], alpha=p.elu_param.alpha),
    "sigmoid": lambda g, p, x: g.op("Sigmoid", x[0]),
    "tanh": lambda g, p, x: g.op("Tanh", x[0]),
    "absval": lambda g, p, x: g.op("Abs", x[0]),
    "power": _power,
    "batchnorm": _batch_norm,
    "scale": lambda g, p, x: _affine(
        g, p.scale_param, x, ["Mul"] + ["Add"] * p.scale_param.bias_term
    ),
    "bias": lambda g, p, x: _affine(g, p.bias_param, x, ["Add"]),
    "lrn": _lrn,
    "eltwise": _eltwise,
    "concat": _concat,
    "slice": _slice,
    "split": lambda g, p, x: x[:1] * len(p.top),
    "crop": _crop,
    "flatten": _flatten,
    "reshape": _reshape,
    "softmax": lambda g, p, x: g.op("Softmax", x[0], axis=g.axis(x[0], p.softmax_param.axis)),
    "dropout": _dropout,
    "permute": _permute,
    "normalize": _normalize,
    "shufflechannel": _shuffle_channel,
    "interp": _interp,
}
