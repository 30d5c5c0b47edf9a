"""Replaces each call of a local function by the function's body."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, ModelProto, NodeProto, inliner

from convcheck import limits
from convcheck.errors import ConvcheckError, first_line
from convcheck.onnx_graph.nodes import nodes_in, opsets_of
from convcheck.onnx_graph.shape_rules import last_changed_in

Identity = tuple[str, str, str]  # a function's domain, name and overload


def _identity(function: FunctionProto) -> Identity:
    return function.domain, function.name, function.overload


def _called_by(node: NodeProto) -> Identity:
    return node.domain, node.op_type, node.overload


def _operators(nodes: Iterable[NodeProto]) -> Counter[Identity]:
    """How often each operator or function is used, at any depth."""
    return Counter(map(_called_by, nodes_in(nodes)))


def inlined(model: ModelProto) -> ModelProto:
    """A copy with no calls, but for those of functions that need another opset."""
    if not model.functions:
        return model
    _limit_expansion(model)
    copy = ModelProto()
    copy.CopyFrom(model)
    _align_opsets(copy)
    _pass_default_attributes(copy)
    try:
        return inliner.inline_local_functions(copy)
    except Exception as error:  # whatever its C++ throws
        raise ConvcheckError(f"its local functions are malformed: {first_line(error)}") from None


def _limit_expansion(model: ModelProto) -> None:
    """Refuse functions that call themselves, or that would expand to too many nodes."""
    bodies = {_identity(function): _operators(function.node) for function in model.functions}
    sizes: dict[Identity, int] = {}
    try:
        for name in TopologicalSorter(bodies).static_order():
            sizes[name] = sum(sizes[op] * n for op, n in bodies.get(name, {}).items()) or 1
    except CycleError as error:
        raise ConvcheckError(f"the local function '{error.args[1][0][1]}' calls itself") from None
    if sum(sizes.get(op, 1) * n for op, n in _operators(model.graph.node).items()) > limits.NODES:
        raise ConvcheckError(f"its local functions expand to more than {limits.NODES:,} nodes")


def _align_opsets(model: ModelProto) -> None:
    """Give each function the model's opset where that means the same, or the inliner skips it."""
    opsets = opsets_of(model)
    for function in model.functions:
        used = _operators(function.node)
        for entry in function.opset_import:
            if entry.domain not in opsets:
                opsets[entry.domain] = entry.version
                model.opset_import.append(entry)
            ours = opsets[entry.domain]
            if all(
                last_changed_in(domain, op, entry.version) == last_changed_in(domain, op, ours)
                for domain, op, _ in used
                if domain == entry.domain
            ):
                entry.version = ours


def _pass_default_attributes(model: ModelProto) -> None:
    """Write each default into the calls that leave it out, as the inliner would drop it.

    A function may hand an attribute on to another, whose default applies if the first call left
    it unset. Such a call gets an overload of its own, in which nothing mentions the attribute.
    """
    functions = {_identity(function): function for function in model.functions}
    bodies, reached = [model.graph.node], set()
    while bodies:
        for call in nodes_in(bodies.pop()):
            function = functions.get(_called_by(call))
            if function is None:
                continue
            given = {attribute.name for attribute in call.attribute}
            call.attribute.extend(a for a in function.attribute_proto if a.name not in given)
            if unset := set(function.attribute) - given:
                call.overload = f"{function.overload} without {sorted(unset)}"
                if _called_by(call) not in functions:
                    model.functions.append(_without(function, unset, call.overload))
                    functions[_called_by(call)] = model.functions[-1]
            if _called_by(call) not in reached:
                reached.add(_called_by(call))
                bodies.append(functions[_called_by(call)].node)


def _without(function: FunctionProto, unset: set[str], overload: str) -> FunctionProto:
    """A copy of a function that does not have these attributes."""
    copy = FunctionProto()
    copy.CopyFrom(function)
    copy.overload = overload
    copy.attribute[:] = [name for name in function.attribute if name not in unset]
    for node in nodes_in(copy.node):
        for attribute in [a for a in node.attribute if a.ref_attr_name in unset]:
            node.attribute.remove(attribute)
    return copy
