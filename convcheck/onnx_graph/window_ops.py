"""The ONNX operators that slide a window, read as layers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from onnx import TensorProto

from convcheck import limits
from convcheck.geometry import Ints, Kernel, Kind
from convcheck.geometry.onnx import OnnxPadding
from convcheck.layers import (
    Fact,
    GlobalPool,
    Layer,
    Shape,
    Sized,
    UnknownLayer,
    WindowLayer,
    known,
    spell,
)
from convcheck.onnx_graph.facts import UNKNOWN, DoesNotFit, InputTooSmall
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.shape_rules import schema_of


class WindowOp(NamedTuple):
    """What an operator computes, and which of its inputs is what."""

    kind: Kind
    weights: int | None = None  # positions among the node's inputs
    zero_point: int | None = None
    typed_like: int | None = 0  # the input whose type the output has; None is int32
    channels_last: bool = False


WINDOW_OPS = {
    "Conv": WindowOp(Kind.CONV, weights=1),
    "ConvTranspose": WindowOp(Kind.DECONV, weights=1),
    "ConvInteger": WindowOp(Kind.CONV, weights=1, zero_point=2, typed_like=None),
    "QLinearConv": WindowOp(Kind.CONV, weights=3, zero_point=2, typed_like=7),
    "MaxPool": WindowOp(Kind.MAX),
    "AveragePool": WindowOp(Kind.AVERAGE),
    "LpPool": WindowOp(Kind.NORM),
    "com.microsoft.FusedConv": WindowOp(Kind.CONV, weights=1),
    "com.microsoft.QLinearConv": WindowOp(Kind.CONV, weights=3, zero_point=2, typed_like=7),
    "com.microsoft.QLinearAveragePool": WindowOp(Kind.AVERAGE, zero_point=2),
    "com.microsoft.NhwcMaxPool": WindowOp(Kind.MAX, channels_last=True),
}
PLAIN_OPS = {
    Kind.CONV: "Conv",
    Kind.DECONV: "ConvTranspose",
    Kind.MAX: "MaxPool",
    Kind.AVERAGE: "AveragePool",
    Kind.NORM: "LpPool",
}
CONTRIB_OPSET = 10  # onnxruntime's own operators never took up the later opsets' changes
_GLOBAL_POOLS = {
    "GlobalAveragePool",
    "GlobalMaxPool",
    "GlobalLpPool",
    "com.microsoft.QLinearGlobalAveragePool",
}
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_WINDOW_ATTRIBUTES = {"kernel_shape", "kernel_size", "ksize", "ksizes", "auto_pad", "dilations"}
_WINDOW_NAME = re.compile(r"conv(?!er|ex)|pool|col2im|im2col|^spp$", re.IGNORECASE)
_REGION_NAME = re.compile(r"roi", re.IGNORECASE)  # these pool boxes, not a sliding window


def layer_of(node: Node, scope: str, opsets: Mapping[str, int]) -> Layer | None:
    """The layer that a node is, if any. `scope` is the path of the graph that holds it."""
    site = (node.name, node.proto.op_type, node.output, (scope, node.output))
    op = WINDOW_OPS.get(node.op)
    if op is None and node.op not in _GLOBAL_POOLS:
        if not _may_slide(node, opsets.get(node.domain, 1)):
            return None
        reason = f"convcheck does not know how {node.op} places its windows"
        return UnknownLayer(*site, reason=reason)
    if not node.input(0) or not node.output:
        raise node.malformed("it has no input or no output")
    channels_last = bool(node.attributes.get("channels_last")) or bool(op and op.channels_last)
    if op is None:
        return GlobalPool(*site, channels_last=channels_last)
    if op.weights and not node.input(op.weights):
        raise node.malformed("it has no weights")
    group = node.attributes.get("group", 1)
    if not isinstance(group, int) or group < 1:
        raise node.malformed(f"group is {group}")
    size = _checked_ints(node, "kernel_shape", 1)
    if not size and op.kind.pools:
        raise node.malformed("it has no kernel_shape")
    return WindowLayer(
        *site,
        kernel=_kernel(node, op.kind, size) if size else None,
        padding=_padding(node, op.kind),
        channels_last=channels_last,
        opset=CONTRIB_OPSET if node.domain else opsets[""],
    )


def _may_slide(node: Node, opset: int) -> bool:
    """Whether an operator looks as if it has windows, by its name or its attributes."""
    return named_like_a_window(str(node.proto.op_type)) or (
        not _WINDOW_ATTRIBUTES.isdisjoint(node.attributes)
        and schema_of(node.domain, node.proto.op_type, opset) is None
    )


@cache
def named_like_a_window(op: str) -> bool:
    """Whether an operator's name suggests a convolution or a pool."""
    return bool(_WINDOW_NAME.search(op)) and not _REGION_NAME.search(op)


def _checked_ints(node: Node, name: str, least: int, most: int = limits.KERNEL) -> Ints:
    """An attribute's integers, which must lie within bounds; empty if it is not set."""
    values = node.attributes.get(name, ())
    if not isinstance(values, tuple):
        raise node.malformed(f"{name} is not a list of integers")
    if values and not least <= min(values) <= max(values) <= most:
        raise node.malformed(f"{name} is {list(values)}; each must be from {least} to {most}")
    return values


def _padding(node: Node, kind: Kind) -> OnnxPadding:
    attributes = node.attributes
    auto_pad = attributes.get("auto_pad") or "NOTSET"
    if auto_pad not in _AUTO_PADS:
        raise node.malformed(f"auto_pad is '{auto_pad}', not one of {', '.join(_AUTO_PADS)}")
    output_shape = _checked_ints(node, "output_shape", 0, limits.DIMENSION)
    rank = len(attributes.get("kernel_shape") or _checked_ints(node, "strides", 1) or output_shape)
    return OnnxPadding(
        pads=_checked_ints(node, "pads", 0),
        auto_pad=auto_pad,
        ceil_mode=kind.pools and bool(attributes.get("ceil_mode")),
        count_include_pad=kind is Kind.AVERAGE and bool(attributes.get("count_include_pad")),
        output_padding=_checked_ints(node, "output_padding", 0),
        # Some exporters put the batch and channels in as well.
        output_shape=output_shape[2:] if len(output_shape) == rank + 2 else output_shape,
    )


def _kernel(node: Node, kind: Kind, size: Ints) -> Kernel:
    """The node's kernel of this size, once its other attributes are seen to suit that."""
    rank = len(size)
    if rank > limits.RANK - 2 or not 0 < min(size, default=0) <= max(size) <= limits.KERNEL:
        raise node.malformed(f"its kernel is {spell(size)}")
    lengths = {"strides": [rank], "dilations": [rank], "pads": [2 * rank]}
    lengths |= {"output_padding": [rank], "output_shape": [rank, rank + 2]}
    for name, allowed in lengths.items():
        found = len(_checked_ints(node, name, 0, limits.DIMENSION))
        if found and found not in allowed:
            raise node.malformed(f"{name} has {found} entries; {rank} axes need {allowed[0]}")
    ones = (1,) * rank
    kernel = Kernel(
        kind=kind,
        size=size,
        stride=_checked_ints(node, "strides", 1) or ones,
        dilation=_checked_ints(node, "dilations", 1) or ones,
    )
    if max(map(kernel.extent, range(rank))) > limits.KERNEL:
        raise node.malformed(f"its dilated kernel is wider than {limits.KERNEL}")
    return kernel


def kernel_of(node: Node, layer: Layer, operands: tuple[Fact, ...]) -> Kernel | None:
    """The layer's kernel, which the node may leave to the shape of its weights."""
    op = WINDOW_OPS.get(node.op)
    shape = operands[op.weights].shape if op and op.weights else None
    size = None if shape is None else known(shape[2:])
    if op is None or size is None:
        return layer.kernel
    if layer.kernel is None:
        return _kernel(node, op.kind, size)
    if size != layer.kernel.size:
        raise node.malformed(
            f"kernel_shape is {spell(layer.kernel.size)}, its weights {spell(shape)}"
        )
    return layer.kernel


def output_shape(
    node: Node, layer: Layer, sized: Sized, operands: tuple[Fact, ...]
) -> Shape | None:
    """A layer's output shape, as far as it is known. Raises DoesNotFit."""
    shape, kernel = sized.input, sized.kernel
    if shape is None and kernel is not None:
        shape = (None,) * (len(kernel.size) + 2)
    if shape is None:
        return None
    rank = len(shape) - 2
    if rank < 1 or (kernel and len(kernel.size) != rank):
        raise DoesNotFit(f"its input {spell(shape)} has the wrong number of axes")
    sizes: Shape = (1 if isinstance(layer, GlobalPool) else None,) * rank
    if windows := layer.windows(sized):
        sizes = windows.outputs
        if min(windows.outputs) <= 0:
            raise InputTooSmall(f"its input {spell(shape)} is too small for its kernel")
    channels = _channels(node, shape[-1 if layer.channels_last else 1], operands)
    return (shape[0], *sizes, channels) if layer.channels_last else (shape[0], channels, *sizes)


def channels_of(node: Node, operands: tuple[Fact, ...]) -> tuple[int | None, int | None]:
    """The channels that a convolution's weights take and give."""
    op = WINDOW_OPS[node.op]
    shape = operands[op.weights].shape if op.weights else None
    if shape is None or len(shape) < 2:
        return None, None
    whole, grouped = shape[0], shape[1] and shape[1] * node.attributes.get("group", 1)
    return (whole, grouped) if op.kind is Kind.DECONV else (grouped, whole)


def _channels(node: Node, arriving: int | None, operands: tuple[Fact, ...]) -> int | None:
    """A layer's output channels. Raises DoesNotFit."""
    if node.op in _GLOBAL_POOLS or WINDOW_OPS[node.op].kind.pools:
        return arriving
    taken, given = channels_of(node, operands)
    if None not in (arriving, taken) and arriving != taken:
        raise DoesNotFit(f"it takes {taken} channels and gets {arriving}")
    return given


def output_facts(node: Node, shape: Shape | None, operands: tuple[Fact, ...]) -> tuple[Fact, ...]:
    """A layer's outputs, with their types."""
    like = WINDOW_OPS[node.op].typed_like if node.op in WINDOW_OPS else 0
    source = Fact(TensorProto.INT32) if like is None else (*operands[like:], UNKNOWN)[0]
    return Fact(source.dtype, shape), Fact(TensorProto.INT64, shape)  # then MaxPool's indices
