"""Decides which files `fix` may write, so that it destroys no other model's graph or weights."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from itertools import count
from pathlib import Path

from convcheck import files, outputs
from convcheck.errors import ConvcheckError
from convcheck.formats.onnx import skeleton
from convcheck.onnx_graph.nodes import tensors_in
from convcheck.onnx_graph.weights import reference

_OTHER_FORMATS = (".prototxt", ".caffemodel", ".tflite", ".keras", ".h5", ".hdf5")


def protect(output: Path, inputs: Collection[Path]) -> None:
    """Refuse an input, another format's name, and a file that holds anything but an ONNX model."""
    outputs.protect(output, inputs)
    for suffix in (output.suffix.lower(), output.resolve().suffix.lower()):
        if suffix in _OTHER_FORMATS:
            raise ConvcheckError(f"fix writes ONNX, so {output} cannot be a {suffix} file")
    has_content = output.is_file() and output.stat().st_size
    if has_content and output.suffix.lower() != ".onnx" and _data_files(output) is None:
        raise ConvcheckError(f"{output} is not an ONNX model, and will not be overwritten")


def refuse_link_to_another_folder(output: Path) -> None:
    """For a model with external data, which runtimes look for beside the name they are given."""
    target = output.resolve()
    is_device = output.exists() and not output.is_file()
    if not is_device and target.parent != output.parent.resolve():
        raise ConvcheckError(
            f"{output} is a link into another folder, and the model's external data can lie beside"
            f" only one of the two; write to {target}, or remove the link"
        )


def data_name(output: Path, inputs: Collection[Path]) -> str:
    """OUT.onnx.data, or OUT.onnx.2.data and so on where that would replace another's weights."""
    names = (f"{output.name}.{n}.data" if n > 1 else f"{output.name}.data" for n in count(1))
    return next(name for name in names if _may_write(output.with_name(name), output, inputs))


def _may_write(data: Path, output: Path, inputs: Collection[Path]) -> bool:
    """Whether nothing is there, or only the model that is being replaced reads it."""
    if not os.path.lexists(data):
        return True
    if data.is_symlink() or not data.is_file() or any(map(data.samefile, inputs)):
        return False

    def reads_it(model: Path) -> bool:
        return data.resolve() in (_data_files(model) or ())

    replaced = os.path.realpath(output)
    others = (path for path in _models_near(output) if os.path.realpath(path) != replaced)
    return reads_it(output) and not any(map(reads_it, others))


def _models_near(output: Path) -> Iterator[Path]:
    """Models of any name beside it, and .onnx files above it.

    External data lies in its model's folder or below, so no other model reaches it but by a link.
    """
    beside = output.parent.resolve()
    for folder in (beside, *beside.parents):
        _, _, names = next(os.walk(folder), ("", [], []))  # none if it cannot be listed
        for path in (folder / name for name in names):
            if ".onnx" in path.name.lower() or (folder == beside and files.starts_like_onnx(path)):
                yield path


def _data_files(path: Path) -> set[Path] | None:
    """The files that an ONNX model's tensors refer to; None if it is not such a model."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            model = skeleton.parse(file)
    except (ConvcheckError, OSError):
        return None
    locations = {reference(tensor).get("location", "") for tensor in tensors_in(model)}
    named = (location for location in locations if location and "\0" not in location)
    return {(path.parent / name).resolve() for name in named} if model.graph.output else None
