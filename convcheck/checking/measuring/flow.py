"""Which tensors of a graph follow from what: its inputs' values, their sizes, or chance."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import RANDOM_OP_PREFIXES, Node, Scope

_READS_ONLY_SIZES = ("Shape", "Size")


def following(root: Scope, starts: Iterable[str], not_through: Collection[str] = ()) -> set[str]:
    """These tensors, and all that are made from them."""
    found = set(starts)
    for node in root.nodes:
        if node.op not in not_through and not found.isdisjoint(node.reads()):
            found.update(filter(None, node.outputs))
    return found


def from_values(graph: OnnxGraph) -> set[str]:
    """The tensors that change with the inputs' values."""
    starts = [*graph.input_types, *(y for node in random_nodes(graph) for y in node.outputs)]
    return following(graph.root, starts, not_through=_READS_ONLY_SIZES)


def random_nodes(graph: OnnxGraph) -> list[Node]:
    """Those of the main graph that draw random numbers, which no two runtimes draw alike."""

    def draws(scope: Scope, node: Node) -> bool:
        if node.op == "Dropout" and node.input(2):
            training = scope.stored(node.input(2))
            return training is None or bool(graph.weights.read(training).any())
        inner = (each for body in node.bodies.values() for each in body.walk())
        return node.op.startswith(RANDOM_OP_PREFIXES) or any(draws(*each) for each in inner)

    return [node for node in graph.root.nodes if draws(graph.root, node)]


def up_to_dequantiser(readers: Mapping[str, Sequence[Node]], name: str) -> list[Node]:
    """The activation, quantiser and dequantiser that alone read a tensor, one after another."""
    passed: list[Node] = []
    for ops in (("Relu", "Clip"), ("QuantizeLinear",), ("DequantizeLinear",)):
        later = readers.get(passed[-1].output if passed else name, ())
        if later and all(node.proto.op_type in ops for node in later):
            passed.append(later[0])
    ends = [node.proto.op_type for node in passed[-2:]]
    return passed if ends == ["QuantizeLinear", "DequantizeLinear"] else []


def leading_to(
    root: Scope, ends: Iterable[str], is_given: Callable[[str], bool] = lambda name: False
) -> set[Node]:
    """The nodes that make these tensors, and all that those need, but for what `is_given`."""
    found, waiting = set[Node](), list(ends)
    while waiting:
        node = root.producers.get(name := waiting.pop())
        if node and node not in found and not is_given(name):
            found.add(node)
            waiting += node.reads()
    return found
