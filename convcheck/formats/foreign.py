"""Says what a file is, when it is a model or an archive that convcheck does not read."""

from __future__ import annotations

import re
from pathlib import Path

_OPENVINO = "an OpenVINO IR model; check the ONNX model that it was converted from"
_BY_FIRST_BYTES = {
    rb"....ORTM": "an .ort model, in onnxruntime's own format; check the ONNX model it came from",
    rb"\x1f\x8b": "a gzip file; unpack it first",
    rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "a compressed file; unpack it first",
    rb"PK\x03\x04": "a zip archive or a PyTorch checkpoint; unpack it, or export it to ONNX",
    rb"\x80[\x02-\x05]": "a pickle, such as a PyTorch checkpoint; export it to ONNX",
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<net\b": _OPENVINO,
    rb"(?i:\s*<(?:!doctype html|html))": "a web page; the download did not fetch the model itself",
    rb"7767517\s": "an ncnn model; check the ONNX model that it was converted from",
    rb"ftrt|ptrt": "a TensorRT engine; check the ONNX model that it was built from",
    rb"RKNN": "an RKNN model; check the ONNX model that it was converted from",
    rb'....\0\0\0\0\{"': "safetensors weights, with no graph; export the model to ONNX",
}


def describe(path: Path, head: bytes) -> str | None:
    """What the file is, from its first bytes and its name; None if it is none of these."""
    for pattern, description in _BY_FIRST_BYTES.items():
        if re.match(pattern, head, re.DOTALL):
            return description
    if path.suffix.lower() == ".caffemodel":
        return "these are Caffe weights; name the prototxt, and give them as --weights"
    # OpenVINO's weights have no mark of their own. An ONNX model starts with its IR version.
    if path.suffix.lower() == ".bin" and path.with_suffix(".xml").is_file() and head[0] != 8:
        return f"the weights of {_OPENVINO}"
    return None
