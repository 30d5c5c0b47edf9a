"""Brings old and new models to a form that can be traced and run."""

from __future__ import annotations

from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper, version_converter

from convcheck.errors import CannotRun, ConvcheckError, first_line
from convcheck.layers import Trace, known
from convcheck.onnx_graph.builder import Builder
from convcheck.onnx_graph.facts import as_type
from convcheck.onnx_graph.nodes import Node, graphs_in, nodes_in, opsets_of
from convcheck.onnx_graph.shape_rules import last_changed_in, schema_of

_ATTRIBUTE_TYPES = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}
OLDEST_RUNNABLE_OPSET = 7  # onnxruntime has no kernels for Add and others before it
NEWEST_RUNNABLE_OPSET = 22  # the oldest onnxruntime that convcheck allows knows this one
_NUMPY_BROADCAST_OPSET = 7  # before it, attributes said how to broadcast
_OPSET_OF_ERA = {0: 1, 1: 1, 2: 1, 3: 1, 4: 9, 5: 10, 6: 11}  # by IR version


def complete(model: ModelProto) -> None:
    """Fill in what the first exporters left out: the opset, and the attributes' types."""
    if "" not in opsets_of(model):
        model.opset_import.add(domain="", version=_OPSET_OF_ERA.get(model.ir_version, 13))
    if not 0 < opsets_of(model)[""] < 1000:
        raise ConvcheckError(f"its opset, {opsets_of(model)['']}, is not one of ONNX's")
    if model.ir_version > 3:
        return
    for node in (node for graph in graphs_in(model.graph) for node in graph.node):
        for attribute in (attribute for attribute in node.attribute if not attribute.type):
            stored = (_ATTRIBUTE_TYPES.get(field.name) for field, _ in attribute.ListFields())
            attribute.type = next(filter(None, stored), AttributeProto.INTS)


def changed(model: ModelProto, opset: int, trace: Trace) -> ModelProto:
    """A copy at a later or an earlier opset. Raises CannotRun."""
    if opset > opsets_of(model)[""]:
        return converted(model, opset, trace)
    try:
        result = converted(model, opset, trace)
    except CannotRun:  # it lacks most steps down, even where only the types changed
        result = _restamped(model, opset)
    own = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    result.ir_version = min(result.ir_version, max(own, 8 if result.functions else 0))
    return result


def _restamped(model: ModelProto, opset: int) -> ModelProto:
    """With the same nodes, if each is well formed there. The caller must prove it by a run."""
    copy = ModelProto()
    copy.CopyFrom(model)
    for node in (node for node in nodes_in(copy.graph.node) if not Node(node).domain):
        now, then = (schema_of("", node.op_type, each) for each in (opsets_of(model)[""], opset))
        newer = [x for x in node.attribute if now and then and x.name not in then.attributes]
        for attribute in newer:
            default = now.attributes[attribute.name].default_value if now else None
            idle = attribute.name == "dilations" and set(attribute.ints) == {1}
            if idle or attribute == default:
                node.attribute.remove(attribute)
        fits = then and len(node.input) <= then.max_input
        if not (then and fits and all(x.name in then.attributes for x in node.attribute)):
            raise CannotRun(f"opset {opset} has no such {node.op_type}")
    for entry in (entry for entry in copy.opset_import if entry.domain in ("", "ai.onnx")):
        entry.version = opset
    return copy


def converted(model: ModelProto, opset: int, trace: Trace) -> ModelProto:
    """A copy at another opset, by onnx's own converter."""
    copy = ModelProto()
    copy.CopyFrom(model)
    copy.ir_version = max(copy.ir_version, 4)
    if opsets_of(model)[""] < _NUMPY_BROADCAST_OPSET:
        _spell_out_broadcasts(copy.graph, trace)
    try:
        result = version_converter.convert_version(copy, opset)
    except Exception as error:  # whatever its C++ throws
        reason = first_line(error).rpartition("failed: ")[2]
        raise CannotRun(f"onnx cannot raise it to opset {opset}: {reason}") from None
    result.ir_version = max(result.ir_version, 6)
    # The converter stores the shapes that it inferred, or that it was lent.
    for part in ("input", "output", "value_info"):
        result.graph.ClearField(part)
        getattr(result.graph, part).extend(getattr(model.graph, part))
    return result


def _spell_out_broadcasts(graph: GraphProto, trace: Trace) -> None:
    """Replace each broadcast along an `axis` by an Unsqueeze, and store every known shape.

    The converter needs shapes that onnx cannot infer this early, and gets `axis` wrong.
    """
    builder = Builder(6, "broadcast")
    for proto in graph.node:
        node = Node(proto)
        if node.attributes.get("broadcast") and "axis" in node.attributes and node.op != "Gemm":
            wide, narrow = (len(trace.tensors["", name][0].shape or ()) for name in node.inputs)
            if trailing := range(narrow, wide - node.attributes["axis"]):
                proto.input[1] = builder.op("Unsqueeze", node.inputs[1], axes=list(trailing))
                shape = (*(trace.tensors["", node.inputs[1]][0].shape or ()), *[1] * len(trailing))
                graph.value_info.append(
                    helper.make_tensor_value_info(proto.input[1], TensorProto.FLOAT, shape)
                )
        builder.nodes.append(proto)
    del graph.node[:]
    graph.node.extend(builder.nodes)
    described = {value.name: value for value in (*graph.input, *graph.value_info)}
    for (scope, name), column in trace.tensors.items():
        if not scope and known(column[0].shape) is not None:
            value = described.get(name) or graph.value_info.add(name=name)
            value.type.CopyFrom(as_type(column[0]))


def stamp_for_onnxruntime(model: ModelProto) -> None:
    """Lower the model's version numbers, as far as that changes no operator's meaning.

    onnxruntime refuses versions newer than itself, even where no operator changed in them.
    """
    model.ir_version = min(max(model.ir_version, 4), 10)
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx") and entry.version > NEWEST_RUNNABLE_OPSET:
            used = {node.op_type for node in nodes_in(model.graph.node) if not node.domain}
            entry.version = max(
                [NEWEST_RUNNABLE_OPSET, *(last_changed_in("", op, entry.version) for op in used)]
            )
