"""Replaces nodes in a copy of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from convcheck.geometry import Framework, Windows
from convcheck.layers import Fact, Key, Shape, Trace, known
from convcheck.onnx_graph.builder import Builder, CannotWrite
from convcheck.onnx_graph.facts import UNKNOWN, numpy_type
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node, Scope, graphs_in, opsets_of
from convcheck.onnx_graph.opsets import OLDEST_RUNNABLE_OPSET
from convcheck.onnx_graph.rewrite.form import Form, Goal, Padder
from convcheck.onnx_graph.rewrite.layer import Dequantised, write_layer
from convcheck.onnx_graph.rewrite.padding import pad_by_constants, pad_by_slices
from convcheck.onnx_graph.rewrite.softmax import write_flattened
from convcheck.onnx_graph.shape_rules import pads_of
from convcheck.onnx_graph.window_ops import PLAIN_OPS


class Editor:
    """Collects the nodes that are to replace others, and then makes the edited model.

    `root` describes `model`, which stays as it is; `trace` gives the tensors' types. More forms
    can be written with the `graph` that has its weights, and says which sizes never change.
    """

    def __init__(
        self, model: ModelProto, root: Scope, trace: Trace, graph: OnnxGraph | None = None
    ) -> None:
        self.model, self.root, self.trace, self._graph = model, root, trace, graph
        self.edits: dict[Key, list[NodeProto]] = {}
        self.forms: dict[Key, Form] = {}  # of those that are layers
        self._bypassed: set[Key] = set()  # tensors that may have lost their only reader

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

    def fixed_shape(self, key: Key) -> Shape:
        """Of a node's first input, with None for what some input size can change."""
        scope, node = self.nodes[key]
        tensors = self._graph.at_any_size.tensors if self._graph else {}
        return tensors.get(scope.key(node.input(0)), [UNKNOWN])[0].shape or ()

    def _weights(self, key: Key) -> TensorProto | None:
        """A convolution's, if they are stored and no caller can override them."""
        scope, node = self.nodes[key]
        overridable = self.model.ir_version > 3 and any(
            value.name == node.input(1) for value in self.model.graph.input
        )
        return None if overridable or not node.input(1) else scope.stored(node.input(1))

    def goal(self, key: Key, cases: Sequence[Windows], target: Framework | None = None) -> Goal:
        """What a form of this node must meet. Raises NeedsOpset."""
        scope, node = self.nodes[key]
        builder = self._builder(node)
        if target:
            builder.require(OLDEST_RUNNABLE_OPSET)  # nothing older can be run, and so proved
        goal = Goal.for_node(node, cases, builder.opset, target)
        if self._graph is None or node.op not in PLAIN_OPS.values():
            return goal
        floats = (
            numpy_type(self._fact(scope, node.inputs[0]).dtype or TensorProto.FLOAT).kind == "f"
        )
        readable = cases[0].kind.pools or self._weights(key) is not None
        batch, channels, *_ = (*self.fixed_shape(key), None, None)
        return replace(goal, batch=batch, channels=channels, is_plain=floats and readable)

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
        weights = None
        if form.changes_weights and self._graph and (stored := self._weights(key)):
            weights = self._graph.weights.read(stored)
            self._bypassed.add(scope.key(node.inputs[1]))
        self.edits[key] = write_layer(self._builder(node), node, dtype, form, source, weights)
        self.forms[key] = form

    def _dequantiser_before(self, scope: Scope, node: Node) -> Dequantised | None:
        """The DequantizeLinear that feeds a layer, if it takes 8-bit integers and has one scale."""
        feeder = scope.producer(node.inputs[0])
        if feeder is None or feeder.op != "DequantizeLinear":
            return None
        stored, scale = self._fact(scope, feeder.input(0)), self._fact(scope, feeder.input(1))
        if scale.shape in ((), (1,)) and stored.dtype and numpy_type(stored.dtype).char in "bB":
            return Dequantised(node=feeder, dtype=stored.dtype)
        return None

    def write_without_pad(self, key: Key, padder: Padder = Padder.SLICES) -> None:
        """Replace a Pad node by concatenations. Raises CannotWrite."""
        scope, node = self.nodes[key]
        operands = tuple(self._fact(scope, name) for name in node.inputs)
        pads = pads_of(node, operands)
        varies = len(self.trace.tensors.get(scope.key(node.input(1)), ())) > 1
        if pads is None or varies:
            raise CannotWrite("its pads are computed while the model runs")
        builder, mode = self._builder(node), node.attributes.get("mode", "constant")
        fill = node.input(2) or node.attributes.get("value", 0)
        dtype = numpy_type(operands[0].dtype or TensorProto.FLOAT)
        x, by_axis = node.inputs[0], dict(enumerate(pads))
        if padder is Padder.CONSTANTS:
            shape = known(self.fixed_shape(key))
            value = operands[2].value if node.input(2) and scope.stored(node.input(2)) else None
            if mode != "constant" or not shape or (node.input(2) and not value):
                raise CannotWrite("it does not add constants of a fixed size")
            padded = pad_by_constants(
                builder, x, dtype, shape, by_axis, value[0] if value else float(fill)
            )
        else:
            padded = pad_by_slices(builder, x, dtype, by_axis, fill, mode)
        self._bypassed.update(scope.key(x) for x in node.inputs[1:] if x and scope.stored(x))
        self.edits[key] = builder.finish(padded, node.output)

    def write_flattened(self, key: Key, *, by_reshape: bool) -> None:
        """Spell out that an old Softmax runs over a matrix. Raises CannotWrite."""
        node = self.nodes[key][1]
        nodes = write_flattened(self._builder(node), node, self.fixed_shape(key), by_reshape)
        self.edits[key] = nodes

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
        nodes: list[NodeProto] = []
        for node in scope.nodes:
            if node.bodies:
                nodes.append(NodeProto())
                nodes[-1].CopyFrom(node.proto)
                for attribute in nodes[-1].attribute:
                    if attribute.name in node.bodies:
                        self._apply(node.bodies[attribute.name], attribute.g)
            elif edit := self.edits.get((scope.path, node.output)):
                nodes += (each for each in edit if not self._stored_in(scope, graph, each))
            else:
                nodes.append(node.proto)
        del graph.node[:]
        graph.node.extend(nodes)

    def _stored_in(self, scope: Scope, graph: GraphProto, node: NodeProto) -> bool:
        """Store a new Constant as an initializer if that is allowed, as more converters take it."""
        is_input_too = self.model.ir_version < 4  # which a subgraph cannot allow
        if node.op_type != "Constant" or (is_input_too and scope.parent):
            return False
        tensor, name = node.attribute[0].t, node.output[0]
        graph.initializer.append(tensor)
        graph.initializer[-1].name = name
        if is_input_too:
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        return True

    def _drop_unread(self, root: GraphProto) -> None:
        """Remove each DequantizeLinear or constant whose only reader now has its own."""
        if not self._bypassed:
            return
        unread = {name for _, name in self._bypassed} - _names_read(root)
        # From IR version 4, an initializer that is an input too is the caller's to give.
        unread -= {
            x.name
            for x in root.input
            if self.model.ir_version > 3 or x.name not in self.root.constants
        }
        for graph in graphs_in(root):
            for node in [n for n in graph.node if n.output and n.output[0] in unread]:
                graph.node.remove(node)
            for values in (graph.value_info, graph.input):
                for value in [v for v in values if v.name in unread]:
                    values.remove(value)
            for tensor in [t for t in graph.initializer if t.name in unread]:
                graph.initializer.remove(tensor)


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
