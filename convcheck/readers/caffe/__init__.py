"""Caffe's prototxt and caffemodel, with no Caffe installed."""

from __future__ import annotations

from pathlib import Path

from convcheck import request as requests
from convcheck.errors import ConvcheckError, about
from convcheck.files import first_bytes
from convcheck.layers import Input, known
from convcheck.readers.caffe import caffemodel, prototxt
from convcheck.readers.caffe.model import CaffeModel, declared_inputs
from convcheck.readers.weights import OWN_FILE, Weights


def read_caffe(path: Path, weights: Path | None, request: requests.Request) -> CaffeModel:
    # Editors put other encodings into comments; nothing that matters is outside ASCII.
    net = prototxt.parse(path.read_text("utf-8-sig", "replace"))
    beside = path.with_suffix(".caffemodel")
    weights = weights or (beside if beside.is_symlink() or beside.exists() else None)
    blobs = None
    if weights:
        with about(weights):
            first_bytes(weights)
            with weights.open("rb") as file:
                blobs = caffemodel.parse(file)
    declared = declared_inputs(net, blobs)
    inputs = [
        Input(name, ("",) * len(shape) if shape else None, "float32")
        for name, shape in declared.items()
    ]
    shapes = dict(requests.fixed(requests.match(request, inputs)))
    for name, shape in declared.items():
        if name not in shapes and known(shape) is None:
            raise ConvcheckError(
                f"the net does not state its input size; give --input-shape {name}=N,C,H,W"
            )
        shapes.setdefault(name, shape or ())
    files = {OWN_FILE: weights.resolve()} if weights else {}
    return CaffeModel(net, blobs, Weights(files), {name: shapes[name] for name in declared})
