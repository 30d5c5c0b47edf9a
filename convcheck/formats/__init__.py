"""The file formats that convcheck reads, a folder for each.

To add one, write a module with `read(path, options) -> Model` (see model.py), and give it a line in
FORMATS. This file imports none of them, so that starting a command stays quick.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from convcheck.errors import ConvcheckError
from convcheck.files import FilePath, first_bytes
from convcheck.formats import foreign
from convcheck.input_shapes import AskedShapes

if TYPE_CHECKING:
    from onnx import ModelProto

    from convcheck.formats.model import Model


class PyTorchObject(Protocol):
    """An nn.Module or an ExportedProgram, described so that no annotation needs PyTorch."""

    def named_parameters(self) -> Any: ...


Source: TypeAlias = "FilePath | ModelProto | PyTorchObject"


@dataclass(frozen=True)
class Format:
    """How to recognise a kind of model file, which module reads it, and what that can do."""

    title: str
    module: str  # in this package; with `has_signatures`, it also has `signatures(path)`
    names: tuple[str, ...]  # globs for its file's name; a folder scan looks for the first
    magic: bytes | None = None  # a pattern that its first bytes match, if there is one
    magic_decides: bool = False  # the pattern tells the format whatever the file is named
    lists_layers: bool = True  # so `check` can judge it; otherwise only `diff` reads it
    has_signatures: bool = False  # one file may hold several functions, each with a name
    takes_weights: bool = False  # from a second file


_PYTORCH = Format("PyTorch", "pytorch", ("*.pt2",), lists_layers=False)

# Where several match a file, the first wins. A file that none matches is tried as the last.
FORMATS = (
    Format("TFLite", "tflite", ("*.tflite",), b"....TFL3", magic_decides=True, has_signatures=True),
    _PYTORCH,
    Format("Caffe", "caffe", ("*.prototxt", "*.pbtxt", "*.txt", "*.pt"), takes_weights=True),
    Format("Keras", "tensorflow", ("*.keras", "*.h5", "*.hdf5"), b"PK|.HDF", lists_layers=False),
    Format(
        "SavedModel",
        "tensorflow",
        ("saved_model.pb",),
        b"",
        lists_layers=False,
        has_signatures=True,
    ),
    Format("frozen graph", "tensorflow", ("*.pb",), lists_layers=False),
    Format("ONNX", "onnx", ("*.onnx", "*.pb"), b"\x08"),
)
CHECKED_SUFFIXES = tuple(sorted(f.names[0].removeprefix("*") for f in FORMATS if f.lists_layers))


@dataclass(frozen=True)
class ReadOptions:
    """What a format may need to know beside the file. Most need none of it."""

    weights: Path | None = None  # for a format that `takes_weights`
    input_shapes: AskedShapes = field(default_factory=dict)  # a Caffe net is built at a size
    signature: str | None = None  # the one to read; None is all that can be read together
    fed: Collection[str] = ()  # the names in the user's data, which may be optional inputs


def path_of(source: Source) -> Path | None:
    """None for a model in memory."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def label(source: Source) -> str:
    """How reports name a model."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return f"<{type(source).__name__}>"


def format_of(source: Source) -> Format:
    """Raises ConvcheckError, saying what the file is, if it is known to be in no such format."""
    path = path_of(source)
    if path is None:
        torch = sys.modules.get("torch")  # whoever holds one of its models has imported it
        if torch and isinstance(source, torch.nn.Module | torch.export.ExportedProgram):
            return _PYTORCH
        if isinstance(source, Mapping):
            raise ConvcheckError("a state dict has no graph; pass the module itself")
        return FORMATS[-1]
    if (path / "saved_model.pb").is_file():
        path /= "saved_model.pb"
    head = first_bytes(path)
    named = [f for f in FORMATS if any(fnmatchcase(path.name.lower(), glob) for glob in f.names)]
    for each in FORMATS:
        marked = each.magic is not None and re.match(each.magic, head, re.DOTALL)
        if marked and (each.magic_decides or each in named):
            return each
    if foreign.is_exported_program(path, head):
        return _PYTORCH
    if description := foreign.describe(path, head):
        raise ConvcheckError(description)
    if named and named[0].magic_decides:
        raise ConvcheckError(f"not a {named[0].title} model")
    return named[0] if named else FORMATS[-1]


def signatures(source: Source) -> list[str]:
    """The names under which a model can be called. One with no such names has just ""."""
    found = format_of(source)
    names = _module(found).signatures(path_of(source)) if found.has_signatures else ()
    return list(names) or [""]


def read(source: Source, options: ReadOptions) -> Model:
    found = format_of(source)
    if options.weights and not found.takes_weights:
        raise ConvcheckError("--weights goes with a Caffe prototxt")
    model: Model = _module(found).read(path_of(source) or source, options)
    return model


def read_for_its_layers(source: Source, weights: FilePath | None, shapes: AskedShapes) -> Model:
    """A model that `check` can judge."""
    if not format_of(source).lists_layers:
        raise ConvcheckError(
            "not an ONNX, Caffe or TFLite model; only `diff` reads TensorFlow's and PyTorch's"
        )
    return read(
        source, ReadOptions(weights=Path(weights) if weights else None, input_shapes=shapes)
    )


def _module(found: Format) -> ModuleType:
    return import_module(f"{__name__}.{found.module}")
