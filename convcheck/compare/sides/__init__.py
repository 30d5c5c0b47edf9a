"""Runs a model and records every tensor, one format a module."""

from __future__ import annotations

from pathlib import Path

from convcheck import readers
from convcheck.compare.sides.onnx import OnnxSide
from convcheck.compare.sides.side import Side
from convcheck.errors import ConvcheckError
from convcheck.readers.onnx.model import OnnxModel
from convcheck.request import Request


def open_side(source: readers.Source, weights: readers.FilePath | None, request: Request) -> Side:
    kind = readers.format_of(source)
    if kind == "tensorflow":
        from convcheck.compare.sides.tensorflow import TensorFlowSide

        return TensorFlowSide(Path(readers.label(source)))
    if kind == "tflite":
        from convcheck.compare.sides.tflite import TfliteSide

        return TfliteSide(Path(readers.label(source)))
    model = readers.read(source, weights, request)
    assert isinstance(model, OnnxModel)
    if model.seeded_weights:
        raise ConvcheckError("the net has no weights; give its caffemodel as --weights")
    return OnnxSide(model)
