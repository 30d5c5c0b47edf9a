"""Brings old, new and modular models to a form that can be traced and run."""

from __future__ import annotations

from collections import Counter
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, GraphProto, ModelProto, helper, inliner, version_converter

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.graph.facts import as_type
from convcheck.graph.nodes import Node, graphs_in, opsets_of
from convcheck.graph.shape_rules import schema_of
from convcheck.layers import Trace, known
from convcheck.rewrite import Builder
from convcheck.runtimes import CannotRun, first_line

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


def _operators(graph: GraphProto) -> Counter[tuple[str, str]]:
    return Counter((node.domain, node.op_type) for part in graphs_in(graph) for node in part.node)


def inlined(model: ModelProto) -> ModelProto:
    """A copy in which each call of a local function is replaced by its body."""
    if not model.functions:
        return model
    _limit_expansion(model)
    copy = ModelProto()
    copy.CopyFrom(model)
    opsets = opsets_of(copy)
    for function in copy.functions:
        # The inliner skips a function with another opset, even one that means the same.
        used = _operators(GraphProto(node=function.node))
        for entry in function.opset_import:
            if entry.domain not in opsets:
                opsets[entry.domain] = entry.version
                copy.opset_import.append(entry)
            ours = opsets[entry.domain]
            names = [op for domain, op in used if domain == entry.domain]
            if all(
                _since(entry.domain, op, entry.version) == _since(entry.domain, op, ours)
                for op in names
            ):
                entry.version = ours
    _pass_default_attributes(copy)
    try:
        return inliner.inline_local_functions(copy)
    except Exception as error:  # whatever its C++ throws
        raise ConvcheckError(f"its local functions are malformed: {first_line(error)}") from None


def _pass_default_attributes(model: ModelProto) -> None:
    """The inliner drops an attribute that a call leaves to the function's default."""
    defaults = {(f.domain, f.name): f.attribute_proto for f in model.functions if f.attribute_proto}
    bodies = [graph.node for graph in graphs_in(model.graph)]
    for function in model.functions:
        nested = (a.g for node in function.node for a in node.attribute if a.HasField("g"))
        bodies += [function.node, *(part.node for graph in nested for part in graphs_in(graph))]
    for node in (node for body in bodies for node in body):
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(
            a for a in defaults.get((node.domain, node.op_type), ()) if a.name not in given
        )


def _limit_expansion(model: ModelProto) -> None:
    bodies = {(f.domain, f.name): _operators(GraphProto(node=f.node)) for f in model.functions}
    sizes: dict[tuple[str, str], int] = {}
    try:
        for name in TopologicalSorter(bodies).static_order():
            sizes[name] = sum(sizes[op] * n for op, n in bodies.get(name, {}).items()) or 1
    except CycleError as error:
        raise ConvcheckError(f"the local function '{error.args[1][0][1]}' calls itself") from None
    if sum(sizes.get(op, 1) * n for op, n in _operators(model.graph).items()) > limits.NODES:
        raise ConvcheckError(f"its local functions expand to more than {limits.NODES:,} nodes")


def _since(domain: str, op: str, opset: int) -> int:
    schema = schema_of(domain, op, opset)
    return schema.since_version if schema else 0


def converted(model: ModelProto, opset: int, trace: Trace) -> ModelProto:
    """A copy at a later opset."""
    copy = ModelProto()
    copy.CopyFrom(model)
    copy.ir_version = max(copy.ir_version, 4)
    if opsets_of(model)[""] < 7:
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
    """The converter needs shapes that onnx cannot infer this early, and gets `axis` wrong."""
    b = Builder(6, "broadcast")
    for proto in graph.node:
        node = Node(proto)
        if node.attributes.get("broadcast") and "axis" in node.attributes and node.op != "Gemm":
            wide, narrow = (len(trace.tensors["", name][0].shape or ()) for name in node.inputs)
            if trailing := range(narrow, wide - node.attributes["axis"]):
                proto.input[1] = b.op("Unsqueeze", node.inputs[1], axes=list(trailing))
                rank = (*(trace.tensors["", node.inputs[1]][0].shape or ()), *[1] * len(trailing))
                graph.value_info.append(helper.make_tensor_value_info(proto.input[1], 1, rank))
        b.nodes.append(proto)
    del graph.node[:]
    graph.node.extend(b.nodes)
    described = {value.name: value for value in (*graph.input, *graph.value_info)}
    for (scope, name), column in trace.tensors.items():
        if not scope and known(column[0].shape) is not None:
            value = described.get(name) or graph.value_info.add(name=name)
            value.type.CopyFrom(as_type(column[0]))


def stamp_for_onnxruntime(model: ModelProto) -> None:
    """onnxruntime refuses versions newer than itself, even where no operator changed in them."""
    model.ir_version = min(max(model.ir_version, 4), 10)
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx") and entry.version > 22:
            used = (
                _since("", op, entry.version)
                for domain, op in _operators(model.graph)
                if not domain
            )
            entry.version = max([22, *used])
