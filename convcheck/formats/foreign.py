"""Says what a file is, when it is a model or an archive that convcheck does not read."""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress
from pathlib import Path

_OPENVINO = "an OpenVINO IR model; check the ONNX model that it was converted from"
_EXPORT = (
    "pickles are never loaded. Export the model with `program = torch.export.export(model.eval(),"
    ' (example,))` and `torch.export.save(program, "model.pt2")`'
)
_BY_FIRST_BYTES = {
    rb"....ORTM": "an .ort model, in onnxruntime's own format; check the ONNX model it came from",
    rb"\x1f\x8b": "a gzip file; unpack it first",
    rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "a compressed file; unpack it first",
    rb"PK\x03\x04": "a zip archive, or a truncated PyTorch file; unpack it, or fetch it again",
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch checkpoint, and {_EXPORT}",
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<net\b": _OPENVINO,
    rb"(?i:\s*<(?:!doctype html|html))": "a web page; the download did not fetch the model itself",
    rb"7767517\s": "an ncnn model; check the ONNX model that it was converted from",
    rb"ftrt|ptrt": "a TensorRT engine; check the ONNX model that it was built from",
    rb"RKNN": "an RKNN model; check the ONNX model that it was converted from",
    rb'....\0\0\0\0\{"': "safetensors weights, with no graph; export the model to ONNX",
}


def is_exported_program(path: Path, head: bytes) -> bool:
    """Whether it is a .pt2 archive, new or old, whatever its name."""
    return not _members(path, head).isdisjoint(
        ["archive_format", "serialized_exported_program.json"]
    )


def _members(path: Path, head: bytes) -> set[str]:
    """The names in a zip archive, without their folders. Any other file has none."""
    if head.startswith(b"PK"):
        damaged = (zipfile.BadZipFile, ValueError, NotImplementedError)
        with suppress(*damaged), zipfile.ZipFile(path) as archive:
            return {name.rpartition("/")[2] for name in archive.namelist()}
    return set()


def describe(path: Path, head: bytes) -> str | None:
    """What the file is, from its first bytes and its name; None if it is none of these."""
    members = _members(path, head)
    if "data.pkl" in members:
        what = (
            "a TorchScript model, which is code" if "constants.pkl" in members else "a checkpoint"
        )
        return f"{what} that PyTorch pickled, and {_EXPORT}"
    for pattern, description in _BY_FIRST_BYTES.items():
        if re.match(pattern, head, re.DOTALL):
            return description
    if path.suffix.lower() == ".caffemodel":
        return "these are Caffe weights; name the prototxt, and give them as --weights"
    # OpenVINO's weights have no mark of their own. An ONNX model starts with its IR version.
    if path.suffix.lower() == ".bin" and path.with_suffix(".xml").is_file() and head[0] != 8:
        return f"the weights of {_OPENVINO}"
    return None
