"""Replaces nodes in a copy of a model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from convcheck.geometry import Framework, Windows
from convcheck.layers import Fact, Key, Trace
from convcheck.onnx_graph.builder import Builder, CannotWrite
from convcheck.onnx_graph.facts import UNKNOWN, numpy_type
from convcheck.onnx_graph.nodes import Node, Scope, graphs_in, opsets_of
from convcheck.onnx_graph.opsets import OLDEST_RUNNABLE_OPSET
from convcheck.onnx_graph.rewrite.layer import Dequantised, write_layer
from convcheck.onnx_graph.rewrite.padding import pad_by_concat
from convcheck.onnx_graph.rewrite.search import Form, Goal
from convcheck.onnx_graph.shape_rules import pads_of


class Editor:
    """Collects the nodes that are to replace others, and then makes the edited model.

    `root` describes `model`, which stays as it is; `trace` gives the tensors' types.
    """

    def __init__(self, model: ModelProto, root: Scope, trace: Trace) -> None:
        self.model, self.root, self.trace = model, root, trace
        self.edits: dict[Key, list[NodeProto]] = {}
        self._bypassed: set[Key] = set()  # DequantizeLinear nodes that may have lost their reader

    @cached_property
    def nodes(self) -> dict[Key, tuple[Scope, Node]]:
        return {(scope.path, node.output): (scope, node) for scope, node in self.root.walk()}

    @cached_property
    def _taken_names(self) -> set[str]:
        names = set(self.root.given)
        for scope, node in self.nodes.values():
            names.update(node.outputs, [node.name], scope.given if scope.parent else ())
        return names

    @cached_property
    def _tensors_read(self) -> set[str]:
        return _names_read(self.model.graph)

    def _builder(self, node: Node) -> Builder:
        return Builder(opsets_of(self.model).get("", 1), node.name, self._taken_names)

    def _fact(self, scope: Scope, name: str) -> Fact:
        """What is known of a tensor at the first probe that reaches it."""
        column = self.trace.tensors.get(scope.key(name), [])
        return next((fact for fact in column if fact != UNKNOWN), UNKNOWN)

    def goal(self, key: Key, cases: Sequence[Windows], target: Framework | None = None) -> Goal:
        """What a form of this node must meet. Raises NeedsOpset."""
        node = self.nodes[key][1]
        builder = self._builder(node)
        if target:
            builder.require(OLDEST_RUNNABLE_OPSET)  # nothing older can be run, and so proved
        return Goal.for_node(node, cases, builder.opset, target)

    def write(self, key: Key, form: Form) -> None:
        """Replace a layer's node by one of its forms. Raises CannotWrite."""
        scope, node = self.nodes[key]
        if node.outputs[1:] and self._tensors_read.isdisjoint(node.outputs[1:]):
            node = _with_one_output(node)  # a max pool's indices, which padding would change
        source = self._dequantiser_before(scope, node)
        # With no target the copy is made for one run, which may ask for any tensor.
        if source and form.goal.target:
            self._bypassed.add(scope.key(source.node.output))
        dtype = self._fact(scope, node.inputs[0]).dtype
        self.edits[key] = write_layer(self._builder(node), node, dtype, form, source)

    def _dequantiser_before(self, scope: Scope, node: Node) -> Dequantised | None:
        """The DequantizeLinear that feeds a layer, if it takes 8-bit integers and has one scale."""
        feeder = scope.producer(node.inputs[0])
        if feeder is None or feeder.op != "DequantizeLinear":
            return None
        stored, scale = self._fact(scope, feeder.input(0)), self._fact(scope, feeder.input(1))
        if scale.shape in ((), (1,)) and stored.dtype and numpy_type(stored.dtype).char in "bB":
            return Dequantised(node=feeder, dtype=stored.dtype)
        return None

    def write_without_pad(self, key: Key) -> None:
        """Replace a Pad node by slices and concatenations. Raises CannotWrite."""
        scope, node = self.nodes[key]
        operands = tuple(self._fact(scope, name) for name in node.inputs)
        pads = pads_of(node, operands)
        varies = len(self.trace.tensors.get(scope.key(node.input(1)), ())) > 1
        if pads is None or varies:
            raise CannotWrite("its pads are computed while the model runs")
        builder, mode = self._builder(node), node.attributes.get("mode", "constant")
        fill = node.input(2) or node.attributes.get("value", 0)
        dtype = numpy_type(operands[0].dtype or TensorProto.FLOAT)
        padded = pad_by_concat(builder, node.inputs[0], dtype, dict(enumerate(pads)), fill, mode)
        self.edits[key] = builder.finish(padded, node.output)

    def result(self) -> ModelProto:
        """A copy of the model with all the edits."""
        model = ModelProto()
        model.CopyFrom(self.model)
        if self.edits:
            self._apply(self.root, model.graph)
            self._drop_unread(model.graph)
        return model

    def _apply(self, scope: Scope, graph: GraphProto) -> None:
        """Give `graph`, a copy of the scope's, its edited nodes, and likewise its subgraphs."""
        nodes = []
        for node in scope.nodes:
            if node.bodies:
                nodes.append(NodeProto())
                nodes[-1].CopyFrom(node.proto)
                for attribute in nodes[-1].attribute:
                    if attribute.name in node.bodies:
                        self._apply(node.bodies[attribute.name], attribute.g)
            else:
                nodes += self.edits.get((scope.path, node.output), [node.proto])
        del graph.node[:]
        graph.node.extend(nodes)

    def _drop_unread(self, root: GraphProto) -> None:
        """Remove each DequantizeLinear whose only reader now has its own."""
        if not self._bypassed:
            return
        unread = {name for _, name in self._bypassed} - _names_read(root)
        for graph in graphs_in(root):
            for node in [n for n in graph.node if n.output and n.output[0] in unread]:
                graph.node.remove(node)
            for value in [v for v in graph.value_info if v.name in unread]:
                graph.value_info.remove(value)


def _with_one_output(node: Node) -> Node:
    proto = NodeProto()
    proto.CopyFrom(node.proto)
    del proto.output[1:]
    return Node(proto)


def _names_read(root: GraphProto) -> set[str]:
    names: set[str] = set()
    for graph in graphs_in(root):
        names.update((value.name for value in graph.output), *(node.input for node in graph.node))
    return names
