"""`load`: a Caffe net as an ONNX model."""

from __future__ import annotations

from onnx import ModelProto

from convcheck import readers, request
from convcheck.errors import ConvcheckError
from convcheck.readers.onnx.model import OnnxModel
from convcheck.readers.onnx.running import explicit_editor
from convcheck.sizes.choose import choose


def load(
    path: readers.FilePath,
    weights: readers.FilePath | None = None,
    *,
    input_shapes: request.GivenShapes | None = None,
) -> ModelProto:
    """An ONNX model that computes what the Caffe net computes, under the same blob names.

    With no weights they are seeded, and past an unknown layer the net is cut; `doc_string` then
    says so. An ONNX file is returned as it is.
    """
    asked = request.parse(input_shapes or {})
    model = readers.read(path, weights, asked)
    if not isinstance(model, OnnxModel):
        raise ConvcheckError("only Caffe and ONNX models can be loaded as ONNX")
    if model.native is None:
        return model.weights.embedded(model.source)
    shapes = choose(model, request.match(asked, model.inputs), {}).base
    model = model.at(shapes)
    proto = explicit_editor(model, model.trace([shapes])).result()
    proto.doc_string = " ".join([*model.notes, *["The weights are seeded."] * model.seeded_weights])
    return model.weights.embedded(proto)
