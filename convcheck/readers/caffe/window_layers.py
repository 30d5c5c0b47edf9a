"""Convolution, Deconvolution and Pooling.

Each becomes a bare node that only Caffe's own rule, kept in its `Layer`, gives meaning to. The
padding is written out when the graph is run or exported, and the input size is known.
"""

from __future__ import annotations

from typing import Any

from onnx import helper

from convcheck import limits
from convcheck.geometry import Ints, Kernel, Kind
from convcheck.geometry.caffe import CaffePadding
from convcheck.graph.window_ops import PLAIN_OPS
from convcheck.layers import Layer
from convcheck.readers.caffe.lowering import Lowering
from convcheck.readers.caffe.prototxt import NetLayer

_DEPTHWISE = ("convolutiondepthwise", "depthwiseconvolution")
KINDS = {"convolution": Kind.CONV, "deconvolution": Kind.DECONV, "pooling": Kind.MAX}
KINDS |= dict.fromkeys(_DEPTHWISE, Kind.CONV)
_AVERAGE, _STOCHASTIC, _FLOOR = 1, 2, 1


def _per_axis(layer: NetLayer, p: Any, field: str, rank: int, default: int | None) -> Ints:
    """A field given once, once for each axis, or in its _h and _w form."""
    values = getattr(p, field)
    given = [values] * p.HasField(field) if isinstance(values, int) else list(values)
    sides = [f"{field.removesuffix('_size')}_{side}" for side in "hw"]
    if field != "dilation" and any(map(p.HasField, sides)):
        if given or rank != 2:
            raise layer.error(f"{' and '.join(sides)} are for two axes, and exclude {field}")
        given = [getattr(p, side) for side in sides]
    if not given and default is not None:
        given = [default]
    if len(given) not in (1, rank):
        raise layer.error(f"{field} is given {len(given)} times, for {rank} axes")
    least = int(field != "pad")
    if not least <= min(given) <= max(given) <= limits.KERNEL:
        raise layer.error(f"{field} is {given}; each must be from {least} to {limits.KERNEL}")
    return tuple(given * (rank // len(given)))


def describe(layer: NetLayer, top: str, tensor: str, rank: int) -> Layer:
    label, kind = (layer.name, layer.type, top, ("", tensor)), KINDS[layer.kind]
    p = layer.proto.pooling_param if kind.pools else layer.proto.convolution_param
    if layer.foreign:
        return Layer(*label, obstacle=f"convcheck does not know its field '{layer.foreign[0]}'")
    if p.pool == _STOCHASTIC if kind.pools else p.axis != 1:
        what = "stochastic pooling" if kind.pools else f"channels on axis {p.axis}"
        return Layer(*label, obstacle=f"convcheck does not know {what}")
    if rank < 1:
        raise layer.error("its input has no spatial axes")
    if kind.pools and p.global_pooling:
        return Layer(*label)
    size = _per_axis(layer, p, "kernel_size", rank, None)
    stride, pad = _per_axis(layer, p, "stride", rank, 1), _per_axis(layer, p, "pad", rank, 0)
    if not kind.pools:
        kernel = Kernel(kind, size, stride, _per_axis(layer, p, "dilation", rank, 1))
        if max(map(kernel.extent, range(rank))) > limits.KERNEL:
            raise layer.error(f"its dilated kernel is wider than {limits.KERNEL}")
        return Layer(*label, CaffePadding(pad), kernel)
    if any(map(int.__ge__, pad, size)):
        raise layer.error("Caffe refuses a pad as large as the kernel")
    rounding = "FLOOR" if p.round_mode == _FLOOR or not p.ceil_mode else "CEIL"
    kind = Kind.AVERAGE if p.pool == _AVERAGE else Kind.MAX
    return Layer(*label, CaffePadding(pad, rounding), Kernel(kind, size, stride, (1,) * rank))


def lower(g: Lowering, windows: list[Layer], bottoms: list[str]) -> None:
    """A convolution with several bottoms applies the same weights to each."""
    kernel, proto = windows[0].kernel, g.layer.proto
    weights: list[str] = []
    attributes: dict[str, Any] = {}
    if kernel is None:
        op = "GlobalAveragePool" if proto.pooling_param.pool == _AVERAGE else "GlobalMaxPool"
    else:
        op, attributes = PLAIN_OPS[kernel.kind], {"kernel_shape": kernel.size}
    if kernel and not kernel.kind.pools:
        p, (channels,) = proto.convolution_param, g.sizes(g.shape(bottoms[0])[1:2])
        group = channels if g.layer.kind in _DEPTHWISE and not p.HasField("group") else p.group
        if not (group and p.num_output) or channels % group or p.num_output % group:
            raise g.layer.error(
                f"{channels} channels and num_output {p.num_output} do not make {group} groups"
            )
        whole, grouped = (
            (channels, p.num_output) if kernel.kind is Kind.DECONV else (p.num_output, channels)
        )
        weights = [g.weight((whole, grouped // group, *kernel.size))]
        weights += [g.weight((p.num_output,))] if p.bias_term else []
        attributes["group"] = group
    for window, x in zip(windows, bottoms, strict=True):
        g.add(
            helper.make_node(op, [x, *weights], [window.key[1]], g.layer.name, **attributes), window
        )
