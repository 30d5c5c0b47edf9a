"""ONNX files and ModelProtos."""

from __future__ import annotations

from pathlib import Path

from onnx import ModelProto

from convcheck.errors import ConvcheckError
from convcheck.graph.nodes import opsets_of
from convcheck.readers.onnx import functions, skeleton, upgrade
from convcheck.readers.onnx.model import OnnxModel
from convcheck.readers.weights import Weights


def from_proto(proto: ModelProto, weights: Weights) -> OnnxModel:
    return OnnxModel(functions.inlined(proto), weights, source=proto)


def read_onnx(source: Path | ModelProto) -> OnnxModel:
    in_file = isinstance(source, Path)
    proto, weights = (
        skeleton.from_file(source) if isinstance(source, Path) else skeleton.from_memory(source)
    )
    # Any few bytes may happen to parse as a model with nothing in it.
    if not proto.graph.output:
        what = "not an ONNX model, or a truncated one" if in_file else "not a whole ONNX model"
        raise ConvcheckError(f"{what}: it has no graph with outputs")
    stated = "" in opsets_of(proto)
    upgrade.complete(proto)
    model = from_proto(proto, weights)
    if not stated:
        model.notes = (f"The model states no opset; it was read as opset {model.opsets['']}.",)
    return model
