"""Keeps the shapes that a fixed model declares true."""

from __future__ import annotations

from onnx import ModelProto, TensorShapeProto

from convcheck.checking.declared_shapes import stale_shapes
from convcheck.formats.model import Model
from convcheck.formats.onnx.model import OnnxModel
from convcheck.input_shapes import AskedShapes
from convcheck.onnx_graph.facts import as_type
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import graphs_in
from convcheck.sizes.choose import choose
from convcheck.sizes.space import Space


def correct_stale_shapes(edited: OnnxGraph, space: Space) -> None:
    """Change the graph's stored shapes, which onnx's inference gets wrong after some layers."""
    stale = {each.key[1]: each.key for each in stale_shapes(edited, space.trace)}
    for graph in graphs_in(edited.source.graph):
        for value in (value for value in (*graph.value_info, *graph.output) if value.name in stale):
            fact = space.trace.tensors[stale[value.name]][0]
            shape, dims = fact.shape or (), value.type.tensor_type.shape.dim
            if len(dims) != len(shape):
                value.type.CopyFrom(as_type(fact._replace(shape=(None,) * len(shape))))
            for dim, size in zip(dims, shape, strict=False):
                if size and dim.dim_value not in (-1, 0, size):
                    dim.dim_value = size
                    if space.variables:
                        dim.ClearField("dim_value")


def resized(model: Model, graph: OnnxGraph, asked: AskedShapes, *, and_batch: bool) -> Model:
    """An ONNX model with the asked sizes as its declared ones; a dynamic batch only `and_batch`."""
    proto = ModelProto()
    proto.CopyFrom(graph.source)
    for value in (value for value in proto.graph.input if value.name in asked):
        dims = value.type.tensor_type.shape.dim
        for axis, wanted in enumerate(asked[value.name]):
            dim = dims[axis] if axis < len(dims) else dims.add()
            if isinstance(wanted, range):
                dim.dim_param = dim.dim_param or f"{value.name}_{axis}"
            elif axis or and_batch or dim.dim_value > 0:
                dim.dim_value = wanted
    if proto.graph.input == graph.source.graph.input:
        return model
    proto.graph.ClearField("value_info")
    result = OnnxModel(OnnxGraph(proto, graph.weights))
    space = choose(result, asked, {})
    for value in proto.graph.output:
        dims, shape = value.type.tensor_type.shape.dim, space.trace.tensors["", value.name][0].shape
        if shape and not value.type.tensor_type.HasField("shape"):
            dims.extend([TensorShapeProto.Dimension()] * len(shape))
        for dim, size in list(zip(dims, shape or (), strict=False))[0 if and_batch else 1 :]:
            if size and not space.variables:
                dim.dim_value = size
            else:
                dim.ClearField("dim_value")
    return result
