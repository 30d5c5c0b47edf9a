"""Caffe's prototxt and caffemodel, with no Caffe installed.

`prototxt` and `caffemodel` parse the files, `wiring` connects the layers and `inputs` sizes what
feeds them. `conversion` then lowers the net to an ONNX graph, by the table in `layer_types` and
with the weights that `parameters` chooses.
"""

from __future__ import annotations

from pathlib import Path

from convcheck.errors import about
from convcheck.files import first_bytes
from convcheck.readers.caffe import caffemodel, prototxt
from convcheck.readers.caffe.inputs import find_inputs
from convcheck.readers.caffe.model import CaffeModel, Source
from convcheck.readers.caffe.wiring import connect
from convcheck.readers.weights import OWN_FILE
from convcheck.request import Request


def read_caffe(path: Path, weights: Path | None, request: Request) -> CaffeModel:
    """The net in a prototxt, with the given weights or the caffemodel of the same name."""
    # Editors put other encodings into comments; nothing that matters is outside ASCII.
    net = prototxt.parse(path.read_text("utf-8-sig", "replace"))
    steps = connect(net.layers)
    beside = path.with_suffix(".caffemodel")
    weights = weights or (beside if beside.is_symlink() or beside.exists() else None)
    stored = None
    if weights:
        with about(weights):
            first_bytes(weights)
            with weights.open("rb") as file:
                stored = caffemodel.parse(file)
    inputs = find_inputs(steps, stored, request)
    source = Source(
        steps=steps,
        stored=stored,
        files={OWN_FILE: weights.resolve()} if weights else {},
        notes=(*net.notes, *inputs.notes),
    )
    return CaffeModel(source, inputs.shapes)
