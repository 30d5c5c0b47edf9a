"""Keeps the shapes that a fixed model declares true."""

from __future__ import annotations

from onnx import ModelProto

from convcheck.graph.facts import as_type
from convcheck.graph.nodes import graphs_in
from convcheck.readers.onnx import from_proto
from convcheck.readers.onnx.model import OnnxModel
from convcheck.request import Request
from convcheck.rules.graph import stale_shapes
from convcheck.rules.judging import Judgement
from convcheck.sizes.choose import choose


def correct_stale_shapes(model: OnnxModel, judged: Judgement) -> None:
    """onnx's inference stores wrong shapes after some of the layers that are mended here."""
    stale = {key[1]: key for key, *_ in stale_shapes(model, judged.space.trace)}
    for graph in graphs_in(model.source.graph):
        for value in (value for value in (*graph.value_info, *graph.output) if value.name in stale):
            fact = judged.space.trace.tensors[stale[value.name]][0]
            dims = value.type.tensor_type.shape.dim
            if len(dims) != len(fact.shape or ()):
                value.type.CopyFrom(as_type(fact._replace(shape=(None,) * len(fact.shape or ()))))
            for dim, size in zip(dims, fact.shape or (), strict=False):
                if size and dim.dim_value not in (-1, 0, size):
                    dim.dim_value = size
                    if judged.space.variables:
                        dim.ClearField("dim_value")


def resized(model: OnnxModel, request: Request) -> OnnxModel:
    """The model with the requested sizes as its declared ones. A dynamic batch stays dynamic."""
    proto = ModelProto()
    proto.CopyFrom(model.source)
    for value in (value for value in proto.graph.input if value.name in request):
        dims = value.type.tensor_type.shape.dim
        for axis, wanted in enumerate(request[value.name]):
            dim = dims[axis] if axis < len(dims) else dims.add()
            if isinstance(wanted, range):
                dim.dim_param = dim.dim_param or f"{value.name}_{axis}"
            elif axis or dim.dim_value > 0:
                dim.dim_value = wanted
    if proto.graph.input == model.source.graph.input:
        return model
    proto.graph.ClearField("value_info")
    result = from_proto(proto, model.weights)
    space = choose(result, request, {})
    for value in proto.graph.output:
        shape = space.trace.tensors["", value.name][0].shape or ()
        for axis, (dim, size) in enumerate(
            zip(value.type.tensor_type.shape.dim, shape, strict=False)
        ):
            if axis and size and not space.variables:
                dim.dim_value = size
            elif axis:
                dim.ClearField("dim_value")
    return result
