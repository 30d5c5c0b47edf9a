"""Convolution, Deconvolution and Pooling.

Each becomes a bare node that only Caffe's own rule, kept in its `Layer`, gives meaning to. The
padding is written out when the graph is run or exported, and the input size is known.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from onnx import helper

from convcheck import limits
from convcheck.formats.caffe import schema
from convcheck.formats.caffe.fillers import Filler
from convcheck.formats.caffe.lowering import Lowering
from convcheck.formats.caffe.net import NetLayer
from convcheck.geometry import Ints, Kernel, Kind
from convcheck.geometry.caffe import CaffePadding
from convcheck.layers import GlobalPool, Key, Layer, UnknownLayer, WindowLayer
from convcheck.onnx_graph.window_ops import PLAIN_OPS, named_like_a_window

_DEPTHWISE = ("convolutiondepthwise", "depthwiseconvolution")
KINDS = {"convolution": Kind.CONV, "deconvolution": Kind.DECONV, "pooling": Kind.MAX}
KINDS |= dict.fromkeys(_DEPTHWISE, Kind.CONV)


def block_of(layer: NetLayer) -> str:
    """The field that holds a window layer's settings."""
    return "pooling_param" if KINDS[layer.kind].pools else "convolution_param"


def may_slide(layer: NetLayer) -> bool:
    """Whether a layer of an unknown type may have windows."""
    has_windows = any(map(layer.proto.HasField, ("convolution_param", "pooling_param")))
    return has_windows or named_like_a_window(layer.type)


def unknown(layer: NetLayer, tensor: str, reason: str) -> UnknownLayer:
    """A layer that may have windows, and cannot be judged. `tensor` is its first top's."""
    return UnknownLayer(*_site(layer, tensor), reason=reason)


def _site(layer: NetLayer, tensor: str) -> tuple[str, str, str, Key]:
    """The fields by which reports name the layer."""
    return layer.name, layer.type, layer.proto.top[0], ("", tensor)


def describe(layer: NetLayer, names: list[str], rank: int | None, doubt: str | None) -> list[Layer]:
    """The windows over each bottom. `rank` counts its spatial axes, if its shape is known.

    `names` are the tops' tensors, and `doubt` says what of the layer is not understood.
    """
    settings, count = getattr(layer.proto, block_of(layer)), len(layer.proto.bottom)
    pools = KINDS[layer.kind].pools
    has_mask = pools and settings.pool != schema.AVERAGE and len(names) == 2
    if not doubt and (len(names) != (2 if has_mask else count) or (pools and count > 1)):
        raise layer.error("it needs one top for each bottom; only a MAX pool has a second")
    if not names:
        raise layer.error("it has no top")
    first: Layer
    if doubt:
        first = unknown(layer, names[0], doubt)
    elif rank is not None and rank < 1:
        raise layer.error("its input has no spatial axes")
    else:
        first = (_pool if pools else _convolution)(layer, names[0], settings, rank)
    tops = zip(layer.proto.top[:count], names, strict=False)
    return [replace(first, output=top, key=("", name)) for top, name in tops]


def _convolution(layer: NetLayer, tensor: str, settings: Any, rank: int | None) -> Layer:
    if settings.axis != 1 and (rank is None or settings.axis != -1 - rank):
        return unknown(layer, tensor, f"convcheck does not know channels on axis {settings.axis}")
    rank = rank or max(2, len(settings.kernel_size))
    kernel = Kernel(
        kind=KINDS[layer.kind],
        size=_per_axis(layer, settings, "kernel_size", rank, default=None),
        stride=_per_axis(layer, settings, "stride", rank, default=1),
        dilation=_per_axis(layer, settings, "dilation", rank, default=1),
    )
    if max(map(kernel.extent, range(rank))) > limits.KERNEL:
        raise layer.error(f"its dilated kernel is wider than {limits.KERNEL}")
    pad = _per_axis(layer, settings, "pad", rank, default=0)
    return WindowLayer(*_site(layer, tensor), padding=CaffePadding(pad), kernel=kernel)


def _pool(layer: NetLayer, tensor: str, settings: Any, rank: int | None) -> Layer:
    if settings.pool == schema.STOCHASTIC:
        return unknown(layer, tensor, "convcheck does not know stochastic pooling")
    rank = rank or 2
    stride = _per_axis(layer, settings, "stride", rank, default=1)
    pad = _per_axis(layer, settings, "pad", rank, default=0)
    if settings.global_pooling:
        has_kernel = any(map(settings.HasField, ("kernel_size", "kernel_h", "kernel_w")))
        if has_kernel or any(pad) or max(stride) > 1:
            raise layer.error("Caffe refuses a kernel, a pad or a stride with global_pooling")
        return GlobalPool(*_site(layer, tensor))
    size = _per_axis(layer, settings, "kernel_size", rank, default=None)
    if any(map(int.__ge__, pad, size)):
        raise layer.error("Caffe refuses a pad as large as the kernel")
    floors = settings.round_mode == schema.FLOOR or not settings.ceil_mode
    kind = Kind.AVERAGE if settings.pool == schema.AVERAGE else Kind.MAX
    return WindowLayer(
        *_site(layer, tensor),
        padding=CaffePadding(pad, round_mode="FLOOR" if floors else "CEIL"),
        kernel=Kernel(kind=kind, size=size, stride=stride, dilation=(1,) * rank),
    )


def _per_axis(layer: NetLayer, settings: Any, field: str, rank: int, default: int | None) -> Ints:
    """A field given once, once for each axis, or in its _h and _w form."""
    values = getattr(settings, field)
    if isinstance(values, int):
        values = [values] if settings.HasField(field) else []
    given = list(values)
    sides = [f"{field.removesuffix('_size')}_{side}" for side in "hw"]
    if field != "dilation" and any(map(settings.HasField, sides)):
        if given or rank != 2:
            raise layer.error(f"{' and '.join(sides)} are for two axes, and exclude {field}")
        given = [getattr(settings, side) for side in sides]
    if not given and default is not None:
        given = [default]
    if len(given) not in (1, rank):
        raise layer.error(f"{field} is given {len(given)} times, for {rank} axes")
    least = 0 if field == "pad" else 1
    if not least <= min(given) <= max(given) <= limits.KERNEL:
        raise layer.error(f"{field} is {given}; each must be from {least} to {limits.KERNEL}")
    return tuple(given * (rank // len(given)))


def lower(graph: Lowering, windows: list[Layer], bottoms: list[str]) -> None:
    """Add a node for each bottom. A convolution applies the same weights to all of them."""
    kernel = windows[0].kernel
    weights: list[str] = []
    attributes: dict[str, Any] = {}
    if kernel is None:
        averages = graph.layer.proto.pooling_param.pool == schema.AVERAGE
        op = "GlobalAveragePool" if averages else "GlobalMaxPool"
    else:
        op, attributes = PLAIN_OPS[kernel.kind], {"kernel_shape": kernel.size}
        if not kernel.kind.pools:
            weights, attributes["group"] = _weights(graph, kernel, graph.shape(bottoms[0])[1])
    for window, x in zip(windows, bottoms, strict=True):
        graph.require_alike(graph.shape(bottoms[0]), graph.shape(x))
        node = helper.make_node(op, [x, *weights], [window.key[1]], graph.node_name(), **attributes)
        graph.add(node, window)


def _weights(graph: Lowering, kernel: Kernel, channels: int | None) -> tuple[list[str], int]:
    """A convolution's kernel and bias, and its number of groups."""
    layer, settings = graph.layer, graph.layer.proto.convolution_param
    if channels is None:
        raise layer.error("its weights fix its channels, so those cannot be a range")
    outputs, group = settings.num_output, settings.group
    if layer.kind in _DEPTHWISE and not settings.HasField("group"):
        group = channels
    if not (group and outputs) or channels % group or outputs % group:
        raise layer.error(
            f"{channels} channels and num_output {outputs} do not make {group} groups"
        )
    whole, grouped = (channels, outputs) if kernel.kind is Kind.DECONV else (outputs, channels)
    shape = (whole, grouped // group, *kernel.size)
    weights = [graph.weight(shape, Filler.of(settings, "weight_filler"))]
    if settings.bias_term:
        weights.append(graph.weight((outputs,), Filler.of(settings, "bias_filler")))
    return weights, group
