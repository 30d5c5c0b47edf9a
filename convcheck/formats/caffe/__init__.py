"""Caffe's prototxt and caffemodel, with no Caffe installed.

`prototxt` and `caffemodel` parse the files, `wiring` connects the layers and `inputs` sizes what
feeds them. `conversion` then lowers the net to an ONNX graph, by the table in `layer_types` and
with the weights that `parameters` chooses.
"""

from __future__ import annotations

from pathlib import Path

from convcheck.errors import about
from convcheck.files import first_bytes
from convcheck.formats import ReadOptions
from convcheck.formats.caffe import caffemodel, prototxt
from convcheck.formats.caffe.inputs import find_inputs
from convcheck.formats.caffe.model import CaffeModel, Source
from convcheck.formats.caffe.wiring import connect
from convcheck.onnx_graph.weights import OWN_FILE


def read(path: Path, options: ReadOptions) -> CaffeModel:
    """The net in a prototxt, with the given weights or the caffemodel of the same name."""
    # Editors put other encodings into comments; nothing that matters is outside ASCII.
    net = prototxt.parse(path.read_text("utf-8-sig", "replace"))
    steps = connect(net.layers)
    beside = path.with_suffix(".caffemodel")
    weights = options.weights or (beside if beside.is_symlink() or beside.exists() else None)
    stored = None
    if weights:
        with about(weights):
            first_bytes(weights)
            with weights.open("rb") as file:
                stored = caffemodel.parse(file)
    inputs = find_inputs(steps, stored, options.input_shapes)
    source = Source(
        steps=steps,
        stored=stored,
        files={OWN_FILE: weights.resolve()} if weights else {},
        notes=(*net.notes, *inputs.notes),
    )
    return CaffeModel(source, inputs.shapes)
