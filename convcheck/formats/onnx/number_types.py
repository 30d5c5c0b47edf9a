"""Where an ONNX graph rounds its values: to half precision, or to a quantiser's grid."""

from __future__ import annotations

import re
from math import prod

import numpy as np
from onnx import TensorProto

from convcheck.layers import Precision
from convcheck.onnx_graph.facts import Array, numpy_type
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node, tensors_in
from convcheck.running.operation import Operation
from convcheck.running.quantisation import Grid, along
from convcheck.running.quantised_operators import HALF_TYPES, OUTPUT_SCALE_AT, QDQ_OPS
from convcheck.running.recording import Recording
from convcheck.running.roles import Role, role_of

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
    return "single" if types.isdisjoint(HALF_TYPES) else "half"


def quantises(node: Node) -> bool:
    """Whether a node computes with rounded numbers, itself or in its subgraphs."""
    inner = [each for body in node.bodies.values() for _, each in body.walk()]
    narrows = any(each.op == "Cast" and each.attributes["to"] in HALF_TYPES for each in inner)
    return narrows or any(_QUANTISED.search(each.op) for each in (node, *inner))


def is_packed(dtype: int) -> bool:
    """Whether a type is one of the 8-bit floats or narrower, which a run cannot hand over."""
    return dtype >= TensorProto.FLOAT8E4M3FN


def steps_of_constants(
    graph: OnnxGraph, node: Node, operation: Operation, recording: Recording
) -> dict[int, Array]:
    """By position, the step of each constant that comes from a DequantizeLinear."""
    steps = {}
    for at, constant in operation.constants.items():
        maker = direct = graph.root.producers.get(node.inputs[at])
        while maker and maker.proto.op_type not in QDQ_OPS and _only_moves(maker):
            maker = graph.root.producers.get(maker.input(0))
        if maker is None or maker.proto.op_type not in QDQ_OPS:
            continue
        stored = graph.root.stored(maker.input(1))
        scale = graph.weights.read(stored) if stored else recording.tensors.get(maker.input(1))
        if scale is None:
            continue
        if maker is direct and scale.ndim == 1 and scale.size > 1 and constant.ndim > 1:
            steps[at] = along(scale, maker.attributes.get("axis", 1), constant.ndim)
        else:
            steps[at] = np.asarray(scale if scale.shape == constant.shape else scale.max(), "f")
    return steps


def _only_moves(node: Node) -> bool:
    return node.op in ("Cast", "Slice", "Gather", "Expand") or role_of(node.op) is Role.LAYOUT


def input_grid(graph: OnnxGraph, name: str) -> Grid | None:
    """The grid of a quantiser that an input reaches with nothing but changes of layout before."""
    reached = {name}
    for node in graph.root.nodes:
        if node.input(0) in reached:
            if node.proto.op_type in QDQ_OPS:
                return _grid_at(graph, node, 1)
            if role_of(node.op) is Role.LAYOUT:
                reached.update(node.outputs)
    return None


def stated_grids(graph: OnnxGraph) -> dict[str, Grid]:
    """Of the tensors that hold codes, from the node that makes each or one that decodes it."""
    grids = {}
    for node in graph.root.nodes:
        op = node.proto.op_type
        if op in OUTPUT_SCALE_AT and (grid := _grid_at(graph, node, OUTPUT_SCALE_AT[op])):
            grids[node.output] = grid
        elif op == "DequantizeLinear" and (grid := _grid_at(graph, node, 1)):
            grids.setdefault(node.input(0), grid)
    return grids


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
