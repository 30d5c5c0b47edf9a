"""The rule `zero-pad-max`: a max pool reads zeros from a Pad, and its input may be negative."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import TensorProto

from convcheck.checking.flags import Flag, flag
from convcheck.geometry import Kind
from convcheck.geometry.margins import Pair
from convcheck.layers import Fact, Layer, Sized, Trace
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node, Scope
from convcheck.onnx_graph.shape_rules import pads_of

_RECODING = {"Identity", "Cast", "QuantizeLinear", "DequantizeLinear"}
_NEVER_NEGATIVE = set("Relu Sigmoid HardSigmoid Softmax Softplus Abs Exp Sqrt LpPool".split())
# These give no negative value unless their first input, or any of their inputs, has one.
_SIGN_OF_FIRST = _RECODING | set(
    """MaxPool AveragePool GlobalAveragePool GlobalMaxPool Transpose Reshape Flatten Squeeze
    Unsqueeze Slice Split Gather Dropout LRN LeakyRelu Elu HardSwish Tanh Upsample DepthToSpace
    PRelu SpaceToDepth Tile Expand ReduceMax ReduceMean""".split()
)
_SIGN_OF_ALL = {"Concat", "Add", "Sum", "Mul", "Div", "Mean", "Min"}
_LOWEST_CODE: dict[int, int] = {TensorProto.UINT8: 0, TensorProto.INT8: -128}


def flags(graph: OnnxGraph, trace: Trace) -> Iterator[Flag]:
    for layer, sized in zip(graph.layers, trace.at(), strict=True):
        if found := _zero_pad_before(graph, trace, layer, sized):
            pad, cells = found
            yield flag(
                layer,
                trace,
                rule="zero-pad-max",
                severity="warning",
                message=f"The zeros of the Pad '{pad.name}' win over negative inputs.",
                geometry=f"zeros {cells}",
                written=layer.windows(sized),
                zero_pads=cells,
            )


def _zero_pad_before(
    graph: OnnxGraph, trace: Trace, layer: Layer, sized: Sized
) -> tuple[Node, list[Pair]] | None:
    """The Pad whose zeros can win in this max pool, with its pads on the pool's own axes."""
    if not (sized.kernel and sized.kernel.kind is Kind.MAX and layer.key in graph.nodes):
        return None
    scope, pool = graph.nodes[layer.key]
    pad, order = _source_of_values(scope, pool, rank=len(sized.kernel.size) + 2)
    if pad is None or pad.op != "Pad" or not pad.inputs:
        return None
    operands = graph.operands(scope, pad, trace)
    if not _pads_with_zeros(pad, operands):
        return None
    by_axis = dict(enumerate(pads_of(pad, operands) or []))
    spatial_axes = order[1:-1] if layer.channels_last else order[2:]
    cells = [by_axis.get(axis, (0, 0)) for axis in spatial_axes]
    windows = layer.windows(sized)
    unread = [max(0, -axis.overhang) for axis in windows.axes] if windows else [0] * len(cells)
    # Pads that are computed while the model runs may be anything.
    reads_zeros = not by_axis or any(
        before > 0 or after > spare for (before, after), spare in zip(cells, unread, strict=True)
    )
    if reads_zeros and _may_be_negative(graph, trace, scope, pad.inputs[0]):
        return pad, cells
    return None


def _source_of_values(scope: Scope, reader: Node, rank: int) -> tuple[Node | None, list[int]]:
    """The node behind any casts and transposes, and which of its axes each of the reader's is."""
    node, order = scope.producer(reader.inputs[0]), list(range(rank))
    while node and (node.op in _RECODING or node.op == "Transpose"):
        if node.op == "Transpose":
            permutation = node.attributes.get("perm") or sorted(order, reverse=True)
            order = [dict(enumerate(permutation)).get(axis, axis) for axis in order]
        node = scope.producer(node.input(0))
    return node, order


def _fill(pad: Node, operands: tuple[Fact, ...]) -> float | None:
    """The value that a Pad adds, if it is known."""
    value = operands[2].value if pad.input(2) else (pad.attributes.get("value", 0),)
    return value[0] if value else None


def _pads_with_zeros(pad: Node, operands: tuple[Fact, ...]) -> bool:
    """In uint8, zero is the lowest value, and harmless."""
    constant = pad.attributes.get("mode", "constant") == "constant"
    return constant and _fill(pad, operands) == 0 and operands[0].dtype != TensorProto.UINT8


def _may_be_negative(graph: OnnxGraph, trace: Trace, scope: Scope, name: str) -> bool:
    """Walk back from a tensor, to see whether every path starts at something never negative."""
    pending, seen = [name], {name}
    while pending:
        name = pending.pop()
        value = trace.tensors.get(scope.key(name), [Fact()])[0].value
        node = scope.producer(name)
        if value and min(value) >= 0:
            continue
        sources = _sign_sources(node, graph.operands(scope, node, trace)) if node else None
        if sources is None:
            return True
        pending += [source for source in sources if source not in seen]
        seen.update(sources)
    return False


def _sign_sources(node: Node, operands: tuple[Fact, ...]) -> tuple[str, ...] | None:
    """The tensors whose signs decide the node's; None if it can make a negative by itself."""
    attributes = node.attributes
    if node.op in _NEVER_NEGATIVE or attributes.get("activation") == "Relu":
        return ()
    if node.op == "Clip":
        low = operands[1].value if node.input(1) else (attributes.get("min", -1),)
        return () if low and low[0] >= 0 else node.inputs[:1]
    if node.op == "DequantizeLinear" and operands:
        # Quantisers drop a Relu by putting the zero point at the bottom of the range.
        zero_point = operands[2].value if node.input(2) else (0,)
        return () if zero_point == (_LOWEST_CODE.get(operands[0].dtype),) else node.inputs[:1]
    if node.op == "Pad":
        return node.inputs[:1] if (_fill(node, operands) or 0) >= 0 else None
    if node.op in _SIGN_OF_FIRST or (node.op == "Resize" and attributes.get("mode") != "cubic"):
        return node.inputs[:1]
    return node.inputs if node.op in _SIGN_OF_ALL else None
