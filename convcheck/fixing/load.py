"""`load`: a Caffe net as an ONNX model."""

from __future__ import annotations

from onnx import ModelProto

from convcheck import formats
from convcheck.errors import ConvcheckError
from convcheck.files import FilePath
from convcheck.input_shapes import GivenShapes, match_shapes, parse_shapes
from convcheck.onnx_graph.explicit import explicit_editor
from convcheck.sizes.choose import choose


def load(
    path: FilePath, weights: FilePath | None = None, *, input_shapes: GivenShapes | None = None
) -> ModelProto:
    """An ONNX model that computes what the Caffe net computes, under the same blob names.

    With no weights they are seeded, and the model ends where the net is cut; `doc_string` then
    says so. An ONNX file is returned as it is.
    """
    asked = parse_shapes(input_shapes or {})
    model = formats.read_for_its_layers(path, weights, asked)
    if model.framework == "caffe":
        shapes = choose(model, match_shapes(asked, model.inputs), {}).base
        model = model.at(shapes)
    graph = model.graph
    if graph is None:
        raise ConvcheckError("only Caffe and ONNX models can be loaded as ONNX")
    if model.framework is None:
        return graph.weights.embedded(graph.source)
    proto = explicit_editor(graph, graph.trace([shapes])).result()
    seeded = ["The weights are seeded."] if model.seeded_weights else []
    proto.doc_string = " ".join([*model.notes, *seeded])
    return graph.weights.embedded(proto)
