"""Writes a model whose weights are elsewhere, one tensor at a time."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

from onnx import GraphProto, ModelProto, TensorProto

from convcheck.errors import ConvcheckError
from convcheck.onnx_graph import wire
from convcheck.onnx_graph.nodes import tensors_in, tensors_in_graph
from convcheck.onnx_graph.weights import IN_MEMORY, OWN_FILE, Weights, refer, reference

_LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for the graph
_ALIGNMENT = 4096  # so that runtimes can map each tensor


def save(skeleton: ModelProto, weights: Weights, output: Path, data_name: str) -> None:
    """What was external data stays so, in one file of that name beside the output."""
    if weights.missing:
        raise ConvcheckError(f"its external data '{weights.missing[0]}' is missing")
    model = ModelProto()
    model.CopyFrom(skeleton)
    referred = [tensor for tensor in tensors_in(model) if reference(tensor)]
    inline = [t for t in referred if reference(t)["location"] in (OWN_FILE, IN_MEMORY)]
    too_large = sum(map(weights.length, inline)) > _LARGEST_FILE
    external = [
        t for t in referred if too_large or reference(t)["location"] not in (OWN_FILE, IN_MEMORY)
    ]
    if external:
        with output.with_name(data_name).open("wb") as file:
            for tensor in external:
                start = file.seek(-file.tell() % _ALIGNMENT, 1)
                file.writelines(weights.chunks(tensor))
                tensor.ClearField("external_data")
                refer(tensor, data_name, wire.Span(start, file.tell()))
            file.truncate()  # the last tensor may be empty
    with output.open("wb") as file:
        _write_model(file, model, weights, data_name if external else None)


def _write_model(file: BinaryIO, model: ModelProto, weights: Weights, external: str | None) -> None:
    """The initializers go straight from their source to the file, never all in memory at once."""
    graph, heads = model.graph, []
    for tensor in graph.initializer:
        head, length = TensorProto(), 0
        head.CopyFrom(tensor)
        if reference(tensor).get("location", external) != external:
            length = weights.length(tensor)
            head.ClearField("external_data")
            head.ClearField("data_location")
        start = head.SerializeToString() + (
            wire.header(TensorProto.RAW_DATA_FIELD_NUMBER, length) if length else b""
        )
        heads.append(
            (
                wire.header(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + length) + start,
                length,
                tensor,
            )
        )
    rest = GraphProto()
    rest.CopyFrom(graph)
    rest.ClearField("initializer")
    for tensor in tensors_in_graph(rest):
        if reference(tensor).get("location", external) != external:
            weights.embed(tensor)
    body = rest.SerializeToString()
    size = len(body) + sum(len(start) + length for start, length, _ in heads)
    outer = ModelProto()
    outer.CopyFrom(model)
    outer.ClearField("graph")
    file.writelines(
        [outer.SerializeToString(), wire.header(ModelProto.GRAPH_FIELD_NUMBER, size), body]
    )
    for start, length, tensor in heads:
        file.write(start)
        file.writelines(weights.chunks(tensor) if length else [])
