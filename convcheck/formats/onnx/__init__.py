"""ONNX files and ModelProtos."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from onnx import ModelProto

from convcheck.errors import ConvcheckError
from convcheck.formats import ReadOptions
from convcheck.formats.onnx import skeleton
from convcheck.formats.onnx.model import OnnxModel
from convcheck.onnx_graph import opsets
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import opsets_of


def read(source: Path | ModelProto, options: ReadOptions | None = None) -> OnnxModel:
    """The model, with its large tensors left where they are. It needs none of the options."""
    if isinstance(source, Path):
        proto, weights = skeleton.from_file(source)
        damaged = "not an ONNX model, or a truncated one"
    else:
        proto, weights = skeleton.from_memory(source)
        damaged = "not a whole ONNX model"
    # Any few bytes may happen to parse as a model with nothing in it.
    if not proto.graph.output:
        raise ConvcheckError(f"{damaged}: it has no graph with outputs")
    states_opset = "" in opsets_of(proto)
    opsets.complete(proto)
    graph = OnnxGraph(proto, weights)
    for name, count in Counter(each.name for each in graph.inputs).items():
        if count > 1:
            raise ConvcheckError(f"{count} of its inputs are named '{name}'")
    if states_opset:
        return OnnxModel(graph)
    note = f"The model states no opset; it was read as opset {graph.opsets['']}."
    return OnnxModel(graph, notes=(note,))
