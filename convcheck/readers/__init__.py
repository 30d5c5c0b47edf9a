"""A file to its layers, one format a package."""

from __future__ import annotations

import os
from pathlib import Path

from onnx import ModelProto

from convcheck.errors import ConvcheckError
from convcheck.files import first_bytes
from convcheck.readers import foreign
from convcheck.readers.model import Model
from convcheck.readers.onnx import read_onnx
from convcheck.request import Request

FilePath = str | os.PathLike[str]
Source = FilePath | ModelProto
_TEXT_SUFFIXES = (".prototxt", ".pbtxt", ".txt", ".pt")


def label(source: Source) -> str:
    return "<ModelProto>" if isinstance(source, ModelProto) else os.fspath(source)


def format_of(source: Source) -> str:
    """onnx, caffe, tflite or tensorflow."""
    if isinstance(source, ModelProto):
        return "onnx"
    path = Path(source)
    suffix = path.suffix.lower()
    if (path / "saved_model.pb").is_file():
        return "tensorflow"
    head = first_bytes(path)
    if head[4:8] == b"TFL3":
        return "tflite"
    if suffix in (".keras", ".h5", ".hdf5") and not head.startswith(b"\x1f\x8b"):
        return "tensorflow"
    if description := foreign.describe(path, head):
        raise ConvcheckError(description)
    if suffix == ".tflite":
        raise ConvcheckError("not a TFLite model")
    if suffix == ".caffemodel":
        raise ConvcheckError(
            "these are Caffe weights; name the prototxt, and give them as --weights"
        )
    if path.name == "saved_model.pb" or (suffix == ".pb" and head[0] != 8):
        return "tensorflow"
    return "caffe" if suffix in _TEXT_SUFFIXES else "onnx"


def read(source: Source, weights: FilePath | None = None, request: Request | None = None) -> Model:
    """A Caffe net needs the requested input shapes to be read at all."""
    kind = format_of(source)
    if weights and kind != "caffe":
        raise ConvcheckError("--weights goes with a Caffe prototxt")
    if isinstance(source, ModelProto):
        return read_onnx(source)
    if kind == "caffe":
        from convcheck.readers.caffe import read_caffe

        return read_caffe(Path(source), Path(weights) if weights else None, request or {})
    if kind == "tflite":
        from convcheck.readers.tflite import TfliteModel

        return TfliteModel(Path(source))
    if kind == "tensorflow":
        raise ConvcheckError(
            "not an ONNX, Caffe or TFLite model; only `diff` reads TensorFlow's formats"
        )
    return read_onnx(Path(source))
