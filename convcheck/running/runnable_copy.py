"""Makes a throwaway copy of a graph one that a runtime takes, whatever its file left stale."""

from __future__ import annotations

from onnx import GraphProto, ModelProto, helper

from convcheck.layers import Trace
from convcheck.onnx_graph import opsets
from convcheck.onnx_graph.facts import UNKNOWN
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Scope, graphs_in, tensors_in


def made_runnable(copy: ModelProto, original: OnnxGraph, trace: Trace) -> ModelProto:
    """`copy` is the original's proto, perhaps with edits. It is changed, or else replaced."""
    if original.opsets[""] < opsets.OLDEST_RUNNABLE_OPSET:
        copy = opsets.converted(copy, opsets.OLDEST_RUNNABLE_OPSET + 1, trace)
    opsets.stamp_for_onnxruntime(copy)
    graph = copy.graph
    # With no shapes to go by, onnxruntime cannot act on stale or wrongly inferred ones.
    for part in graphs_in(graph):
        part.ClearField("value_info")
        _name_uniquely(part)
    if len(original.scopes) > 1:
        _loosen_subgraph_outputs(graph, trace)
    fed = [value for value in graph.input if value.name not in original.root.constants]
    del graph.input[:]
    graph.input.extend(fed)
    for value in (*graph.input, *graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    _locate_weights(copy, original)
    return copy


def _locate_weights(copy: ModelProto, original: OnnxGraph) -> None:
    """Name each file of weights from the one folder that the runtime is told of."""
    files, folder = original.weights.files, original.weights.folder
    moved = {old: path.relative_to(folder or "").as_posix() for old, path in files.items()}
    for entry in (entry for tensor in tensors_in(copy) for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = moved.get(entry.value, entry.value)


def _name_uniquely(graph: GraphProto) -> None:
    """onnxruntime refuses two nodes of one name."""
    seen = set()
    for node in graph.node:
        if node.name in seen:
            node.name = ""
        seen.add(node.name)


def _loosen_subgraph_outputs(graph: GraphProto, trace: Trace) -> None:
    """A Scan must know its body's ranks; nothing else is to be believed."""
    for _, node in Scope(graph).walk():
        for body in node.bodies.values():
            for value in (v for v in body.proto.output if v.type.HasField("tensor_type")):
                shape = trace.tensors.get((body.path, value.name), [UNKNOWN])[0].shape
                if shape is not None:
                    ranked = [None] * len(shape) if node.op == "Scan" else None
                    dtype = value.type.tensor_type.elem_type
                    value.type.CopyFrom(helper.make_tensor_type_proto(dtype, ranked))
