"""A dump: the tensors that a device wrote in one run, with no graph. It is no `Model`.

tensors.py reads one array, folders.py finds them in a folder, and polygraphy.py in its JSON.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from convcheck import limits
from convcheck.errors import ConvcheckError, about
from convcheck.files import first_bytes
from convcheck.formats.dump import folders, polygraphy, tensors
from convcheck.formats.dump.tensors import Dump
from convcheck.onnx_graph.facts import Array

DumpSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Array]

_MODEL_FOLDER_MARKS = ("saved_model.pb", "saved_model.pbtxt", "model.weights.h5")
_MODEL_SUFFIXES = (".mlpackage", ".mlmodelc")


def is_dump(converted: object) -> bool:
    """Whether the converted side is tensors, and no model."""
    if not isinstance(converted, str | os.PathLike):
        return isinstance(converted, Mapping)
    path = Path(converted)
    with about(path):
        if path.is_dir():
            marked = any((path / name).exists() for name in _MODEL_FOLDER_MARKS)
            return not marked and path.suffix not in _MODEL_SUFFIXES
    suffix = path.suffix.lower()
    return suffix in (".npz", ".npy", ".raw") or (suffix == ".json" and polygraphy.wrote(path))


def label(source: DumpSource) -> str:
    """How reports name it."""
    return "<arrays>" if isinstance(source, Mapping) else os.fspath(source)


def read(source: DumpSource, flat_type: str = "float32") -> Dump:
    """Lists its tensors, whose values stay on disk. Raises ConvcheckError, naming the file."""
    found = _listed(source, flat_type)
    with about(label(source)):
        tensors.require_few(len(found.tensors))
        if 4 * sum(tensor.size for tensor in found.tensors) > limits.DUMP_BYTES:
            raise ConvcheckError(
                f"its tensors come to over {limits.DUMP_BYTES >> 30} GiB; dump fewer layers"
            )
        filled = [tensor for tensor in found.tensors if tensor.size]
        if not filled:
            raise ConvcheckError("the dump holds no tensors")
    flat = (f"Flat files were read as little-endian {flat_type}.",) if found.is_flat else ()
    return found._replace(tensors=filled, notes=found.notes + flat)


def _listed(source: DumpSource, flat_type: str) -> Dump:
    if isinstance(source, Mapping):
        return Dump([tensors.held(str(x), source[x], f"<arrays>: '{x}'") for x in source])
    path = Path(source)
    if path.is_dir():
        return folders.read(path, flat_type)
    with about(path):
        first_bytes(path)
    if path.suffix.lower() == ".json":
        return polygraphy.read(path)
    if path.suffix.lower() == ".npz":
        return Dump(tensors.in_archive(path))
    return Dump(
        [tensors.in_file(path.stem, path, flat_type)], is_flat=path.suffix.lower() == ".raw"
    )
