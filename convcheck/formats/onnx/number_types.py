"""Where an ONNX graph rounds its values: to half precision, or to a quantiser's grid."""

from __future__ import annotations

import re
from math import prod

import numpy as np
from onnx import TensorProto

from convcheck.layers import Precision
from convcheck.onnx_graph.facts import numpy_type
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node, tensors_in
from convcheck.running.quantisation import Grid
from convcheck.running.quantised_operators import OUTPUT_SCALE_AT, RECODERS
from convcheck.running.roles import Role, role_of

_HALVES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
_QUANTISED = re.compile("[Qq]uantize|QLinear|Integer|NBits")


def precision(graph: OnnxGraph) -> Precision:
    """The coarsest kind of number that the graph computes with."""
    nodes = [node for _, node in graph.nodes.values()]
    if any(_QUANTISED.search(node.op) for node in nodes):
        return "integer"
    unused = graph.root.constants.keys() - {name for node in nodes for name in node.inputs}
    stored = {tensor.data_type for tensor in tensors_in(graph.proto) if tensor.name not in unused}
    cast_to = {node.attributes.get("to", 0) for node in nodes if node.op == "Cast"}
    types = {*graph.input_types.values(), *stored, *cast_to}
    return "single" if types.isdisjoint(_HALVES) else "half"


def rounded_tensors(graph: OnnxGraph) -> set[str]:
    """The main graph's tensors that a quantised or half-precision value may have gone into."""
    found = {name for name, dtype in graph.input_types.items() if dtype != TensorProto.FLOAT}
    for node in graph.root.nodes:
        stored = filter(None, map(graph.root.stored, node.inputs))
        types = {node.attributes.get("to"), *(tensor.data_type for tensor in stored)}
        rounds = _QUANTISED.search(node.op) or node.bodies or types & _HALVES
        if rounds or not found.isdisjoint(node.inputs):
            found.update(filter(None, node.outputs))
    return found


def input_grid(graph: OnnxGraph, name: str) -> Grid | None:
    """The grid of a quantiser that an input reaches with nothing but changes of layout before."""
    reached = {name}
    for node in graph.root.nodes:
        if node.input(0) in reached:
            if node.proto.op_type in RECODERS:
                return _grid_at(graph, node, 1)
            if role_of(node.op) is Role.LAYOUT:
                reached.update(node.outputs)
    return None


def output_grid(graph: OnnxGraph, node: Node, arriving: Grid | None, output: object) -> Grid | None:
    """The grid that a node states, or the one that `arriving` codes keep, as through a MaxPool."""
    if node.proto.op_type in OUTPUT_SCALE_AT:
        return _grid_at(graph, node, OUTPUT_SCALE_AT[node.proto.op_type])
    return arriving if arriving and getattr(output, "dtype", None) == arriving.dtype else None


def _grid_at(graph: OnnxGraph, node: Node, at: int) -> Grid | None:
    """From the scale at that position among a node's inputs, and the zero point that follows it."""
    scale, zero = (graph.root.stored(node.input(i)) for i in (at, at + 1))
    stated = node.attributes.get("output_dtype") if node.op == "QuantizeLinear" else None
    dtype = numpy_type(zero.data_type if zero else stated or TensorProto.UINT8)
    if scale is None or prod(scale.dims) != 1 or dtype.kind not in "iu":
        return None
    zero_point = graph.weights.read(zero) if zero else np.zeros((), dtype)
    step = graph.weights.read(scale).item()
    return Grid(step=step, zero_point=zero_point.item(), dtype=dtype.name)
