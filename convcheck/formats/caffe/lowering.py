"""The graph that a Caffe net is being lowered to, with every tensor's shape as it grows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from convcheck.formats.caffe.fillers import Filler, Seeding, normal
from convcheck.formats.caffe.net import NetLayer
from convcheck.formats.caffe.parameters import Need, Parameters, Slot
from convcheck.geometry import Ints
from convcheck.layers import Fact, Layer, Shape, Shapes, spell
from convcheck.onnx_graph import facts
from convcheck.onnx_graph.builder import Builder
from convcheck.onnx_graph.facts import UNKNOWN, Array, DoesNotFit
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.shape_rules import infer
from convcheck.onnx_graph.tracing import size_layer

OPSET = 13  # the first whose Softmax works on one axis, as Caffe's does
_IR_VERSION = 7  # the one that came with that opset


class Lowering(Builder):
    """Takes the nodes of one layer after another, and refuses shapes that do not fit."""

    layer: NetLayer  # the one at hand

    def __init__(self, inputs: Shapes, taken: set[str], parameters: Parameters) -> None:
        """`taken` are the names of the net's layers and blobs."""
        super().__init__(OPSET, taken=taken)
        self.parameters = parameters
        self.origins: dict[str, str] = {}  # the name of the layer that each tensor belongs to
        self._inputs = list(inputs)
        self._facts = {name: Fact(TensorProto.FLOAT, shape) for name, shape in inputs.items()}
        self._initializers: list[TensorProto] = []
        self._uses: Counter[str] = Counter()  # of each name that `fresh` has started from
        self._node_names: set[str] = set()
        self._first_node, self.blobs_taken, self._only_sized = 0, 0, False

    def begin(self, layer: NetLayer, only_sized: bool = False) -> None:
        """Start a layer. One that is `only_sized` is never run, and so needs no real weights."""
        self.layer, self.stem, self._only_sized = layer, layer.name, only_sized
        self._first_node, self.blobs_taken = len(self.nodes), 0

    def fresh(self, role: str) -> str:
        # Counting keeps this linear where thousands of layers have the same name.
        start = f"{self.stem}_{role}"
        self._uses[start] += 1
        return super().fresh(role if self._uses[start] == 1 else f"{role}{self._uses[start]}")

    def shape(self, x: str) -> Shape:
        return self._facts[x].shape or ()

    def axis(self, x: str, axis: int) -> int:
        """An axis of `x`, counted from the front."""
        rank = len(self.shape(x))
        if not -rank <= axis < rank:
            raise self.layer.error(f"its input {spell(self.shape(x))} has no axis {axis}")
        return axis % rank

    def require_alike(self, first: Shape, second: Shape) -> None:
        """Refuse shapes that differ. ONNX would broadcast them, and Caffe does not."""
        pairs = zip(first, second, strict=False)
        if len(first) != len(second) or any(a != b for a, b in pairs if a and b):
            raise self.layer.error(f"its bottoms do not fit: {spell(first)} and {spell(second)}")

    def add(self, node: NodeProto, window: Layer | None = None) -> str:
        """Append a node. A convolution or a pool comes with the `window` that sizes it."""
        operands = tuple(self._facts.get(name, UNKNOWN) for name in node.input)
        try:
            outputs = (
                size_layer(Node(node), window, operands)[1]
                if window
                else infer(Node(node), operands, {"": OPSET})
            )
        except DoesNotFit as error:
            outputs = error
        if isinstance(outputs, DoesNotFit):
            raise self.layer.error(str(outputs))
        self._facts |= zip(node.output, outputs or [UNKNOWN] * len(node.output), strict=False)
        result = self._facts[node.output[0]]
        if result.value is not None and node.op_type != "Constant":
            return self.constant(facts.as_array(result))  # arithmetic on sizes leaves no nodes
        self.origins |= dict.fromkeys(node.output, self.layer.name)
        return super().add(node)

    def node_name(self) -> str:
        """The layer's name, if no node has it yet. Caffe lets layers share one; ONNX does not."""
        name = self.fresh("node") if self.layer.name in self._node_names else self.layer.name
        self._node_names.add(name)
        return name

    def publish(self, results: Sequence[str], names: Sequence[str]) -> None:
        """Give the layer's results the names of its tops."""
        for result, name in zip(results, names, strict=True):
            is_own = len(self.nodes) > self._first_node and self.nodes[-1].output == [result]
            if not is_own or results.count(result) > 1:
                self.op("Identity", result)
            self.nodes[-1].output[0], self.nodes[-1].name = name, self.node_name()
            self._facts[name], self.origins[name] = self._facts[result], self.layer.name

    def scalar(self, value: float) -> str:
        return self.constant(value, np.float32)

    def array(self, values: Array) -> str:
        """Weights that were worked out here."""
        return self._keep(numpy_helper.from_array(values.astype(np.float32), self.fresh("weight")))

    def filled(self, filler: Filler, shape: Ints) -> str:
        """A constant with a filler's numbers."""
        tensor = self.parameters.lazy(self.fresh("filled"), shape, lambda: filler.fill(shape))
        return self._keep(tensor)

    def reshape(self, x: str, *parts: str | Sequence[int]) -> str:
        """Reshape to the parts laid end to end; each is a tensor of sizes, or a list of them."""
        pieces = [part if isinstance(part, str) else self.constant(part) for part in parts]
        return self.op("Reshape", x, self.concat(pieces, 0))

    def declare(self, x: str, shape: Shape) -> str:
        """State the shape of `x`. Where an input size is a range, inference loses the others."""
        stated = self._facts[x].shape
        if stated is not None and len(stated) == len(shape):
            shape = tuple(ours or theirs for ours, theirs in zip(stated, shape, strict=True))
        self._facts[x] = self._facts[x]._replace(shape=shape)
        return x

    def resize(self, x: str, sizes: str, **attributes: str) -> str:
        """Resize the height and width of `x`."""
        y = self.op("Resize", x, "", "", self.concat([self.dims(x, 0, 2), sizes], 0), **attributes)
        return self.declare(y, (*self.shape(x)[:2], None, None))

    def stored_cells(self) -> int | None:
        """How many numbers a file holds for the layer's next blob, if any."""
        return self.parameters.stored_cells(Slot(self.layer, self.blobs_taken))

    def weight(
        self, shape: Shape, filler: Filler, seeding: Seeding = normal, trailing_ones: int = 0
    ) -> str:
        """The layer's next blob, with axes of size 1 appended for it to broadcast."""
        return self._keep(self._next_blob(Need(shape, filler, seeding), trailing_ones))

    def weight_values(self, shape: Shape, filler: Filler, seeding: Seeding) -> Array:
        """The numbers in the layer's next blob."""
        return self.parameters.weights.read(self._next_blob(Need(shape, filler, seeding), 0))

    def _next_blob(self, need: Need, trailing_ones: int) -> TensorProto:
        slot = Slot(self.layer, self.blobs_taken)
        self.blobs_taken += 1
        dims = (*(-1 if n is None else n for n in need.shape), *[1] * trailing_ones)
        if max(dims, default=1) > np.iinfo(np.int64).max:
            raise self.layer.error(f"its weights would be {spell(dims)}")
        make = self.parameters.stand_in if self._only_sized else self.parameters.tensor
        return make(slot, need, self.fresh("weight"), dims)

    def _keep(self, tensor: TensorProto) -> str:
        """Make the tensor an initializer, whose values are never folded into other nodes."""
        self._initializers.append(tensor)
        self._facts[tensor.name] = facts.of_tensor(tensor)._replace(value=None)
        return tensor.name

    def model(self, outputs: Sequence[str]) -> ModelProto:
        """The part of the graph that these outputs need."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        initializers = [tensor for tensor in self._initializers if tensor.name in needed]
        return self._model(nodes[::-1], initializers, outputs)

    def outline(self) -> ModelProto:
        """The whole graph, with the nodes that give only the right size. It must never be run."""
        return self._model(self.nodes, self._initializers, [])

    def _model(
        self, nodes: list[NodeProto], initializers: list[TensorProto], outputs: Sequence[str]
    ) -> ModelProto:
        def described(names: Sequence[str]) -> list[ValueInfoProto]:
            return [helper.make_value_info(n, facts.as_type(self._facts[n])) for n in names]

        return ModelProto(
            ir_version=_IR_VERSION,
            producer_name="convcheck",
            opset_import=[helper.make_opsetid("", OPSET)],
            graph=helper.make_graph(
                nodes, "caffe", described(self._inputs), described(outputs), initializers
            ),
        )


# From the layer's own block of settings and its bottoms, to its top or tops.
Lower = Callable[[Lowering, Any, list[str]], str | list[str]]
