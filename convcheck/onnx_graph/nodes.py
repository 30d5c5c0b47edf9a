"""A graph's nodes in running order, with their subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.layers import Key

RANDOM_OP_PREFIXES = ("Random", "Multinomial", "Bernoulli")
SOFTMAX_OPS = ("Softmax", "LogSoftmax", "Hardmax")


def opsets_of(model: ModelProto) -> dict[str, int]:
    """The model's opset for each domain; ONNX's own is ""."""
    return {_domain(entry.domain): entry.version for entry in model.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """A graph and all its subgraphs, the innermost first."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)
    yield graph


def nodes_in(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes and those of their subgraphs, at any depth."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g.node)


def tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor that a model stores: in its graphs at any depth, and in its functions."""
    yield from tensors_in_graph(model.graph)
    for function in model.functions:
        yield from _tensors_in_attributes(function.attribute_proto)
        for node in function.node:
            yield from _tensors_in_attributes(node.attribute)
    for training in model.training_info:
        yield from tensors_in_graph(training.initialization)
        yield from tensors_in_graph(training.algorithm)


def tensors_in_graph(graph: GraphProto) -> Iterator[TensorProto]:
    """A graph's initializers and the tensors in its nodes' attributes, at any depth."""
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _tensors_in_attributes(node.attribute)


def _tensors_in_attributes(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        kind = attribute.type
        if kind == AttributeProto.TENSOR and attribute.HasField("t"):
            yield attribute.t
        elif kind == AttributeProto.GRAPH:
            yield from tensors_in_graph(attribute.g)
        elif kind == AttributeProto.TENSORS:
            yield from attribute.tensors
        elif kind == AttributeProto.SPARSE_TENSOR:
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)


class Node:
    """A NodeProto's fields as Python values, which are far quicker to read again."""

    def __init__(self, proto: NodeProto) -> None:
        self.proto = proto
        self.domain = _domain(proto.domain)
        self.op = f"{self.domain}.{proto.op_type}" if self.domain else proto.op_type
        self.inputs = tuple(proto.input)
        self.outputs = tuple(proto.output)
        self.bodies: dict[str, Scope] = {}  # its subgraphs, by attribute
        _require_text(proto.op_type, self.domain, *self.inputs, *self.outputs)

    @property
    def output(self) -> str:
        """The first output that is not left out, by which the node is known."""
        return next(filter(None, self.outputs), "")

    @property
    def name(self) -> str:
        name: str | bytes = self.proto.name  # nothing refers to it, so any bytes will do
        return name.decode(errors="replace") if isinstance(name, bytes) else name or self.output

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {attribute.name: _value(attribute) for attribute in self.proto.attribute}

    def input(self, position: int) -> str:
        """The name of an input; "" if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def reads(self) -> set[str]:
        """Its inputs, and the outer tensors that its subgraphs use."""
        names = {*filter(None, self.inputs)}
        for body in self.bodies.values():
            names |= body.borrowed
        return names

    def malformed(self, reason: str) -> ConvcheckError:
        """An error that names this node, for the caller to raise."""
        return ConvcheckError(f"node '{self.name}' ({self.op}) is malformed: {reason}")


def _require_text(*names: str) -> None:
    """protobuf hands over bytes for a string that is not UTF-8."""
    try:
        "".join(names)
    except TypeError:
        name = next(name for name in names if not isinstance(name, str))
        raise ConvcheckError(f"the name {name!r} is not UTF-8") from None


def _value(attribute: AttributeProto) -> Any:
    kind = attribute.type
    if kind == AttributeProto.INTS:
        return tuple(attribute.ints)
    if kind == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    return None if attribute.ref_attr_name else helper.get_attribute_value(attribute)


class Scope:
    """One graph: the model's own, or a subgraph at `path`."""

    def __init__(self, proto: GraphProto, path: str = "", parent: Scope | None = None) -> None:
        self.proto, self.path, self.parent = proto, path, parent
        self.depth: int = parent.depth + 1 if parent else 0
        if self.depth > limits.SUBGRAPH_DEPTH:
            raise ConvcheckError(f"subgraphs nest more than {limits.SUBGRAPH_DEPTH} deep")
        self.constants = {tensor.name: tensor for tensor in proto.initializer}
        # The tensors that no node makes.
        self.given = {*self.constants, *(value.name for value in proto.input)}
        self.given.update(sparse.values.name for sparse in proto.sparse_initializer)
        _require_text(*self.given, *(value.name for value in proto.output))
        self.nodes = [self._node(node) for node in proto.node]
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        self.borrowed: set[str] = set()  # tensors of outer graphs that it reads
        self._order()

    def _node(self, proto: NodeProto) -> Node:
        """A node of this graph, with a scope for each of its subgraphs."""
        node = Node(proto)
        for attribute in proto.attribute:
            if attribute.type == AttributeProto.GRAPH:
                _require_text(attribute.name)
                path = "/".join(filter(None, [self.path, node.output, attribute.name]))
                node.bodies[attribute.name] = Scope(attribute.g, path, self)
        return node

    def _order(self) -> None:
        """Check that every tensor is made once, and sort the nodes if the file did not."""
        ready, in_order = {"", *self.given}, True
        for node in self.nodes:
            for name in node.reads() if node.bodies else node.inputs:
                if name in ready:
                    continue
                if name in self.producers:
                    in_order = False
                elif self.parent is None:
                    raise node.malformed(f"nothing produces its input '{name}'")
                else:
                    self.borrowed.add(name)
            for name in filter(None, node.outputs):
                if name in ready:
                    raise node.malformed(f"its output '{name}' is already defined")
                ready.add(name)
        self.borrowed.update(value.name for value in self.proto.output if value.name not in ready)
        if any(not value.name for value in self.proto.output):
            raise ConvcheckError("a graph has an output with no name")
        if self.borrowed and self.parent is None:
            raise ConvcheckError(f"nothing produces the model's output '{min(self.borrowed)}'")
        if not in_order:
            self._sort()

    def _sort(self) -> None:
        needs = {
            node: [self.producers[name] for name in sorted(node.reads()) if name in self.producers]
            for node in self.nodes
        }
        try:
            self.nodes = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            raise error.args[1][0].malformed("it is part of a cycle") from None

    @cached_property
    def running_order(self) -> list[Node]:
        """The nodes in order, except that one which only prepares weights waits for its reader.

        Quantisers put every weight's DequantizeLinear first, where all would be in memory at once.
        """
        constant, preparing = set(self.constants), set()
        for node in self.nodes:
            if node.reads() <= constant:
                constant.update(node.outputs)
                preparing.add(node)
        last = len(self.nodes)
        first_read: dict[str, int] = {}
        turns = {}
        for turn, node in reversed(list(enumerate(self.nodes))):
            if node in preparing:
                turn = min((first_read.get(name, last) for name in node.outputs), default=last)
            turns[node] = turn
            for name in node.reads():
                first_read[name] = min(turn, first_read.get(name, last))
        return sorted(self.nodes, key=turns.__getitem__)

    def walk(self) -> Iterator[tuple[Scope, Node]]:
        """Every node at any depth, in running order."""
        for node in self.nodes:
            for body in node.bodies.values():
                yield from body.walk()
            yield self, node

    def owner(self, name: str) -> Scope:
        """The graph that defines a tensor visible from here."""
        if self.parent is None or name in self.producers or name in self.given:
            return self
        return self.parent.owner(name)

    def key(self, name: str) -> Key:
        """What identifies a tensor visible from here in the whole model."""
        return self.owner(name).path, name

    def producer(self, name: str) -> Node | None:
        return self.owner(name).producers.get(name)

    def stored(self, name: str) -> TensorProto | None:
        """The initializer or Constant value of that name, if it is one."""
        node = self.producer(name)
        if node is not None and node.op == "Constant":
            return node.attributes.get("value")
        return self.owner(name).constants.get(name)
