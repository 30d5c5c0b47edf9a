"""Caffe's prototxt and caffemodel, with no Caffe installed."""

from __future__ import annotations

from pathlib import Path

from convcheck import limits
from convcheck import request as requests
from convcheck.errors import ConvcheckError, about
from convcheck.files import first_bytes
from convcheck.layers import Input, Shape, Shapes, known, spell
from convcheck.readers.caffe import caffemodel, prototxt
from convcheck.readers.caffe.caffemodel import Blobs
from convcheck.readers.caffe.model import CaffeModel
from convcheck.readers.caffe.prototxt import Net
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
    files = {OWN_FILE: weights.resolve()} if weights else {}
    return CaffeModel(net, blobs, Weights(files), _input_shapes(net, blobs, request))


def _input_shapes(net: Net, blobs: Blobs | None, request: requests.Request) -> Shapes:
    declared = dict(net.inputs)
    for layer in net.layers:
        declared |= prototxt.data_shapes(layer) if layer.feeds else {}
    inputs = [Input(name, ("",) * len(s) if s else None, "float32") for name, s in declared.items()]
    asked, shapes = requests.fixed(requests.match(request, inputs)), {}
    for name, stated in declared.items():
        shape = asked.get(name) or known(stated and _with_channels(stated, net, blobs))
        if shape is None:
            raise ConvcheckError(
                f"the net does not state its input size; give --input-shape {name}=N,C,H,W"
            )
        if len(shape) > limits.RANK or not all(
            n is None or 0 < n <= limits.DIMENSION for n in shape
        ):
            raise ConvcheckError(f"input '{name}' cannot be {spell(shape)}")
        shapes[name] = shape
    return shapes


def _with_channels(shape: Shape, net: Net, blobs: Blobs | None) -> Shape:
    """Channels that a data layer leaves open are those of the first kernel, or else 3."""
    if shape[1:2] != (None,):
        return shape
    names = (layer.name for layer in net.layers if layer.kind == "convolution")
    stored = (blobs[name][0][0].shape[1:2] for name in names if blobs and name in blobs)
    return (shape[0], *(next(stored, None) or [3]), *shape[2:])
