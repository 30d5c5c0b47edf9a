"""Finds the node past which a layer's input size could not be worked out."""

from __future__ import annotations

from convcheck.layers import Layer, Trace, known
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node

_SIZED_BY_DATA = ("If", "Compress", "NonZero", "Unique", "NonMaxSuppression")
_STEPS_BACK = 1000  # every layer after the loss walks back to it, which would be quadratic


def where(graph: OnnxGraph, layer: Layer, trace: Trace) -> str:
    """Words that follow "its size is unknown"."""
    if layer.key not in graph.nodes:
        return "after a layer that convcheck does not know"
    origin, misfit = _origin(graph, layer, trace), trace.misfits.get(0)
    if isinstance(origin, str):
        return f"because '{origin}' has no fixed size"
    reason = f" ({misfit.reason})" if misfit and misfit.node == origin.name else ""
    return f"after {origin.op} '{origin.name}'{reason}"


def follows_data(graph: OnnxGraph, layer: Layer, trace: Trace) -> bool:
    """Whether the size was lost at a node whose output's size depends on computed values."""
    origin = _origin(graph, layer, trace) if layer.key in graph.nodes else None
    if not isinstance(origin, Node) or origin.op not in _SIZED_BY_DATA:
        return False
    deciding = origin.inputs[-1] if origin.op == "Compress" else origin.input(0)
    return graph.nodes[layer.key][0].stored(deciding) is None


def _origin(graph: OnnxGraph, layer: Layer, trace: Trace) -> Node | str:
    """The last node whose operands' shapes are all known, or else an input's name."""
    scope, node = graph.nodes[layer.key]
    for _ in range(_STEPS_BACK):
        operands = zip(node.inputs, graph.operands(scope, node, trace), strict=True)
        name = next((name for name, fact in operands if name and known(fact.shape) is None), "")
        source = scope.producer(name)
        if source is None:
            return name or node
        node = source
    return node
