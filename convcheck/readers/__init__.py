"""A file to its layers, one format a module."""

from __future__ import annotations

import os
from pathlib import Path

from onnx import ModelProto

from convcheck.errors import ConvcheckError
from convcheck.readers.model import Model
from convcheck.readers.onnx import read_onnx
from convcheck.request import Request

Source = str | os.PathLike[str] | ModelProto


def first_bytes(path: Path) -> bytes:
    """The start of a file, or the reason why it cannot hold a model."""
    if not path.is_file():
        what = "a folder, not a file" if path.is_dir() else "not a regular file"
        raise ConvcheckError(what if path.exists() else "no such file")
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise ConvcheckError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise ConvcheckError("a Git LFS pointer, not the model itself; run `git lfs pull`")
    return head


def read(
    source: Source, weights: str | os.PathLike[str] | None = None, request: Request | None = None
) -> Model:
    if isinstance(source, ModelProto):
        return read_onnx(source)
    path = Path(source)
    first_bytes(path)
    return read_onnx(path)
