"""Writes a model whose weights are elsewhere, one tensor at a time."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

from onnx import GraphProto, ModelProto, TensorProto

from convcheck.errors import ConvcheckError
from convcheck.onnx_graph import wire
from convcheck.onnx_graph.nodes import tensors_in, tensors_in_graph
from convcheck.onnx_graph.weights import IN_MEMORY, OWN_FILE, Weights, refer, reference

_LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for the graph
_ALIGNMENT = 4096  # so that runtimes can map each tensor


def save(skeleton: ModelProto, weights: Weights, output: Path, data_name: str) -> None:
    """Write the model. External data stays so, in `data_name`, unless the weights are `inline`."""
    if weights.missing:
        raise ConvcheckError(f"its external data '{weights.missing[0]}' is missing")
    model = ModelProto()
    model.CopyFrom(skeleton)
    referred = [tensor for tensor in tensors_in(model) if reference(tensor)]
    inline = [tensor for tensor in referred if weights.inline or _was_inline(tensor)]
    if sum(map(weights.length, inline)) > _LARGEST_FILE:
        external = referred
    else:
        external = [tensor for tensor in referred if not (weights.inline or _was_inline(tensor))]
    if external:
        spans = _write_data(output.with_name(data_name), external, weights)
        for tensor, span in zip(external, spans, strict=True):
            tensor.ClearField("external_data")
            refer(tensor, data_name, span)
    with output.open("wb") as file:
        _write_model(file, model, weights, data_name if external else None)


def _was_inline(tensor: TensorProto) -> bool:
    """Whether a reference is only convcheck's own, to data that the model itself held."""
    return reference(tensor)["location"] in (OWN_FILE, IN_MEMORY)


def _write_data(path: Path, tensors: list[TensorProto], weights: Weights) -> list[wire.Span]:
    """Write an external data file, and return where each tensor lies in it."""
    spans = []
    with path.open("wb") as file:
        for tensor in tensors:
            start = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
            file.writelines(weights.chunks(tensor))
            spans.append(wire.Span(start=start, end=file.tell()))
        file.truncate()  # the last tensor may be empty
    return spans


class _Initializer(NamedTuple):
    """An initializer as a field of the graph, serialised up to where its data begins."""

    tensor: TensorProto
    head: bytes
    data_length: int  # of what is still to be copied behind the head


def _write_model(
    file: BinaryIO, model: ModelProto, weights: Weights, data_name: str | None
) -> None:
    """The initializers go straight from their source to the file, never all in memory at once.

    protobuf takes fields in any order, so they come last in the graph. The model's own fields keep
    their usual order, by which OpenVINO tells an ONNX file.
    """
    initializers = [_initializer(tensor, weights, data_name) for tensor in model.graph.initializer]
    rest_of_graph = _graph_without_initializers(model.graph, weights, data_name)
    initializers_length = sum(len(each.head) + each.data_length for each in initializers)
    file.write(_fields_beside_graph(model, later=False))
    file.write(wire.header(ModelProto.GRAPH_FIELD_NUMBER, len(rest_of_graph) + initializers_length))
    file.write(rest_of_graph)
    for initializer in initializers:
        file.write(initializer.head)
        if initializer.data_length:
            file.writelines(weights.chunks(initializer.tensor))
    file.write(_fields_beside_graph(model, later=True))


def _needs_embedding(tensor: TensorProto, data_name: str | None) -> bool:
    """Whether a tensor's data is neither in it nor in the new external data file."""
    where = reference(tensor)
    return bool(where) and where["location"] != data_name


def _initializer(tensor: TensorProto, weights: Weights, data_name: str | None) -> _Initializer:
    described, data_length = TensorProto(), 0
    described.CopyFrom(tensor)
    if _needs_embedding(tensor, data_name):
        data_length = weights.length(tensor)
        described.ClearField("external_data")
        described.ClearField("data_location")
    fields = described.SerializeToString()
    if data_length:
        fields += wire.header(TensorProto.RAW_DATA_FIELD_NUMBER, data_length)
    header = wire.header(GraphProto.INITIALIZER_FIELD_NUMBER, len(fields) + data_length)
    return _Initializer(tensor=tensor, head=header + fields, data_length=data_length)


def _graph_without_initializers(
    graph: GraphProto, weights: Weights, data_name: str | None
) -> bytes:
    """The graph's other fields, with the data of the tensors in its nodes and subgraphs."""
    rest = GraphProto()
    rest.CopyFrom(graph)
    rest.ClearField("initializer")
    for tensor in tensors_in_graph(rest):
        if _needs_embedding(tensor, data_name):
            weights.embed(tensor)
    return rest.SerializeToString()


def _fields_beside_graph(model: ModelProto, *, later: bool) -> bytes:
    graph = ModelProto.GRAPH_FIELD_NUMBER
    wanted = (
        x for x in model.ListFields() if x[0].number != graph and (x[0].number > graph) == later
    )
    return ModelProto(**{field.name: value for field, value in wanted}).SerializeToString()
