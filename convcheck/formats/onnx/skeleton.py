"""An ONNX model without its weights: a graph of a few kB that refers to them."""

from __future__ import annotations

from functools import partial
from math import prod
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from convcheck.errors import ConvcheckError
from convcheck.onnx_graph import wire
from convcheck.onnx_graph.facts import followed
from convcheck.onnx_graph.nodes import tensors_in
from convcheck.onnx_graph.weights import IN_MEMORY, OWN_FILE, Weights, refer, reference

_FEEDABLE = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8}


def _tensor_as_reference(file: BinaryIO, span: wire.Span) -> bytes:
    """A serialised tensor, with its data replaced by where that lies in the file, if it can be."""
    raw, floats = TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER
    if split := wire.split_bulk(file, span, (raw, floats)):
        other_fields, data = split
        tensor = TensorProto.FromString(other_fields)
        # Packed floats are the same bytes as raw ones.
        packed_floats = tensor.data_type == TensorProto.FLOAT and data.payload.length % 4 == 0
        already_refers = tensor.data_location or tensor.external_data
        if (data.number == raw or packed_floats) and not already_refers:
            return refer(tensor, OWN_FILE, data.payload).SerializeToString()
    return wire.read(file, span)


def _layout() -> wire.Layout:
    """Where a ModelProto holds tensors: in initializers and attributes, at any depth."""
    graph = wire.Layout(tensors={GraphProto.INITIALIZER_FIELD_NUMBER: _tensor_as_reference})
    attribute = wire.Layout(
        messages={AttributeProto.G_FIELD_NUMBER: graph},
        tensors={AttributeProto.T_FIELD_NUMBER: _tensor_as_reference},
    )
    node = wire.Layout(messages={NodeProto.ATTRIBUTE_FIELD_NUMBER: attribute})
    graph.messages[GraphProto.NODE_FIELD_NUMBER] = node
    return wire.Layout(messages={ModelProto.GRAPH_FIELD_NUMBER: graph})


def parse(file: BinaryIO) -> ModelProto:
    """The model in a file, with references in place of its large tensors."""
    size = file.seek(0, 2)
    try:
        return ModelProto.FromString(wire.without_bulk(file, wire.Span(0, size), _layout()))
    except DecodeError as error:
        file.seek(0)
        # A model starts with its IR version.
        if isinstance(error, wire.Truncated) and file.read(1) == b"\x08":
            raise ConvcheckError(f"the file is truncated: it ends after {size:,} bytes") from None
        raise ConvcheckError("not an ONNX model, or a damaged one") from None


def from_file(path: Path) -> tuple[ModelProto, Weights]:
    """A file's skeleton, and where its weights are."""
    with path.open("rb") as file:
        model = parse(file)
    weights = Weights(files={OWN_FILE: path.resolve()})
    _find_external_data(model, weights, path)
    return model, weights


def from_memory(whole: ModelProto) -> tuple[ModelProto, Weights]:
    """A loaded model's skeleton, and its weights, which stay in that model."""
    model, weights = ModelProto(), Weights()
    _copy_except(whole, model, "graph")
    _copy_except(whole.graph, model.graph, "initializer")
    for tensor in whole.graph.initializer:
        if prod(tensor.dims) < wire.BULK or tensor.data_type not in _FEEDABLE or reference(tensor):
            model.graph.initializer.append(tensor)
        else:
            stub = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            model.graph.initializer.append(refer(stub, IN_MEMORY))
            weights.held[tensor.name] = partial(numpy_helper.to_array, tensor)
    _find_external_data(model, weights, Path("model.onnx"))
    return model, weights


def _copy_except(source: Message, target: Message, left_out: str) -> None:
    kept = {field.name: value for field, value in source.ListFields() if field.name != left_out}
    if kept:
        target.CopyFrom(type(source)(**kept))


def _find_external_data(model: ModelProto, weights: Weights, path: Path) -> None:
    """Add the model's external files to `weights`, and bring its small tensors into it."""
    for tensor in tensors_in(model):
        if where := reference(tensor):
            weights.admit(where["location"], path)
            if where["location"] in weights.missing:
                continue
            length = weights.length(tensor)
            # Pads and sizes are needed for geometry, wherever they were put.
            if followed(tensor.data_type, prod(tensor.dims)) and length < wire.BULK:
                weights.embed(tensor)
