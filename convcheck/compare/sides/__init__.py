"""Runs a model and records every tensor, one format a module."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from convcheck import readers
from convcheck.compare.sides.onnx import OnnxSide
from convcheck.compare.sides.side import Side
from convcheck.errors import ConvcheckError
from convcheck.readers.onnx.model import OnnxModel
from convcheck.request import Request


def open_sides(
    source: readers.Source, weights: readers.FilePath | None, request: Request, fed: Collection[str]
) -> dict[str, Callable[[], Side]]:
    """How to open each of a model's signatures. A format that has none has one, named "".

    `fed` holds the names in the user's data, which may be those of inputs that have defaults.
    """
    kind, path = readers.format_of(source), Path(readers.label(source))
    if kind == "tensorflow":
        from convcheck.compare.sides.tensorflow import TensorFlowSide
        from convcheck.runtimes.tensorflow.loading import signatures

        return {name: partial(TensorFlowSide, read, fed) for name, read in signatures(path).items()}
    if kind == "tflite":
        from convcheck.compare.sides.tflite import TfliteSide
        from convcheck.readers.tflite import TfliteModel

        named = {name: partial(TfliteSide, path, name) for name in TfliteModel(path).signatures}
        return {**named} or {"": partial(TfliteSide, path, None)}
    model = readers.read(source, weights, request)
    assert isinstance(model, OnnxModel)
    if model.seeded_weights:
        raise ConvcheckError("the net has no weights; give its caffemodel as --weights")
    return {"": partial(OnnxSide, model)}
