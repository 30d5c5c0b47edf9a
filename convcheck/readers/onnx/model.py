"""A model held as an ONNX graph: an ONNX file's own, or one that a Caffe net was lowered to."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from convcheck.geometry import Padding
from convcheck.graph import facts
from convcheck.graph.facts import Array
from convcheck.graph.nodes import Node, Scope, opsets_of, tensors_in
from convcheck.graph.shape_rules import SHAPE_KEEPING, pads_of
from convcheck.graph.tracing import Tracer
from convcheck.graph.window_ops import layer_of, may_slide
from convcheck.layers import Fact, Input, Key, Layer, Precision, Shape, Shapes, Trace, known
from convcheck.readers.model import Model, Observation, Operation
from convcheck.readers.onnx import running
from convcheck.readers.weights import Weights

_HALVES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
_QUANTISED = re.compile("[Qq]uantize|QLinear|Integer|NBits")
_SIZED_BY_DATA = ("If", "Compress", "NonZero", "Unique", "NonMaxSuppression")
_STEPS_BACK = 1000
_PLACEHOLDERS = {"?", "none", "null", "-1", "unk", "dynamic"}


class OnnxModel(Model):
    def __init__(
        self, proto: ModelProto, weights: Weights, source: ModelProto | None = None
    ) -> None:
        """`source` is the graph as its file has it, before local functions were inlined."""
        self.proto, self.weights, self.source = proto, weights, source or proto
        self.opsets = opsets_of(proto)
        self.root = Scope(proto.graph)
        fed = [value for value in proto.graph.input if value.name not in self.root.constants]
        self.inputs = tuple(map(_input, fed))
        self._input_types = {value.name: value.type.tensor_type.elem_type for value in fed}
        self.layers = self._find_layers()

    def _find_layers(self) -> tuple[Layer, ...]:
        # What is still a call was not inlined, and may hide any number of layers.
        calls = {(function.domain, function.name) for function in self.proto.functions}
        found = []
        for scope, node in self.root.walk():
            if node.op in SHAPE_KEEPING:
                continue
            op = (node.domain, node.proto.op_type)
            plain = op not in calls and not may_slide(node, self.opsets.get(node.domain, 1))
            if layer := layer_of(node, scope.path, self.opsets[""], plain):
                if op in calls:
                    layer = replace(layer, obstacle="it calls a function written for another opset")
                found.append(layer)
        return tuple(found)

    @cached_property
    def nodes(self) -> dict[Key, tuple[Scope, Node]]:
        return {(scope.path, node.output): (scope, node) for scope, node in self.root.walk()}

    @property
    def precision(self) -> Precision:
        if any(_QUANTISED.search(node.op) for _, node in self.nodes.values()):
            return "integer"
        read = {name for _, node in self.nodes.values() for name in node.inputs}
        unused = {tensor.name for tensor in self.proto.graph.initializer} - read
        stored = (t.data_type for t in tensors_in(self.proto) if t.name not in unused)
        types = {*self._input_types.values(), *stored}
        types |= {
            node.attributes.get("to", 0) for _, node in self.nodes.values() if node.op == "Cast"
        }
        return "single" if types.isdisjoint(_HALVES) else "half"

    @cached_property
    def rounded(self) -> set[str]:
        """The main graph's tensors that a quantised or half-precision value may have gone into."""
        found = {name for name, kind in self._input_types.items() if kind != TensorProto.FLOAT}
        for node in self.root.nodes:
            stored = filter(None, map(self.root.stored, node.inputs))
            types = {node.attributes.get("to"), *(tensor.data_type for tensor in stored)}
            rounds = _QUANTISED.search(node.op) or node.bodies or types & _HALVES
            if rounds or not found.isdisjoint(node.inputs):
                found.update(filter(None, node.outputs))
        return found

    @cached_property
    def scopes(self) -> dict[str, Scope]:
        return {scope.path: scope for scope, _ in self.nodes.values()}

    @cached_property
    def declared(self) -> dict[Key, Shape]:
        """The shapes that the file states for its nodes' outputs."""
        shapes = {}
        for scope in self.scopes.values():
            for value in (*scope.proto.value_info, *scope.proto.output):
                shape = facts.of_type(value.type).shape
                if shape is not None and value.name in scope.producers:
                    shapes[scope.path, value.name] = tuple(
                        n if n and n > 0 else None for n in shape
                    )
        return shapes

    def is_declared_size(self, shapes: Shapes, *, fixed: bool = False) -> bool:
        """Whether the file allows these shapes; with `fixed`, no others but for the batch."""
        return all(
            stated == size if isinstance(stated, int) else not (fixed and axis)
            for name, dims, _ in self.inputs
            for axis, (stated, size) in enumerate(
                zip(dims or (), shapes.get(name, ()), strict=False)
            )
        )

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        trace = self._trace(probes, measured or {}, {})
        lost = any(known(column[0].input) is None for column in trace.layers)
        if (
            lost
            and len(probes) == 1
            and self.declared
            and self.is_declared_size(probes[0], fixed=True)
        ):
            # Past a custom operator, the file's own word is all there is.
            stated = {key: Fact(0, shape) for key, shape in self.declared.items()}
            trace = self._trace(probes, measured or {}, stated)
        return trace

    def _trace(
        self, probes: Sequence[Shapes], measured: Mapping[Key, Shape], fallback: Mapping[Key, Fact]
    ) -> Trace:
        trace = Trace(probes, [[layer.unsized] * len(probes) for layer in self.layers])
        columns = {
            name: [Fact(dtype, probe.get(name)) for probe in probes]
            for name, dtype in self._input_types.items()
        }
        tracer = Tracer(trace, self.layers, self.opsets, measured, fallback)
        trace.misfits = tracer.run(self.root, columns)
        return trace

    def _origin_of_unknown(self, layer: Layer, trace: Trace) -> Node | str:
        """The last node whose operands' shapes are all known, or else an input's name."""
        scope, node = self.nodes[layer.key]
        for _ in range(_STEPS_BACK):
            operands = zip(node.inputs, self.operands(scope, node, trace), strict=True)
            name = next((name for name, fact in operands if name and known(fact.shape) is None), "")
            source = scope.producer(name)
            if source is None:
                return name or node
            node = source
        return node

    def where_size_is_lost(self, layer: Layer, trace: Trace) -> str:
        if layer.key not in self.nodes:
            return "after a layer that convcheck does not know"
        origin, misfit = self._origin_of_unknown(layer, trace), trace.misfits.get(0)
        if isinstance(origin, str):
            return f"because '{origin}' has no fixed size"
        reason = f" ({misfit.reason})" if misfit and misfit.node == origin.name else ""
        return f"after {origin.op} '{origin.name}'{reason}"

    def size_follows_data(self, layer: Layer, trace: Trace) -> bool:
        origin = layer.key in self.nodes and self._origin_of_unknown(layer, trace)
        if not isinstance(origin, Node) or origin.op not in _SIZED_BY_DATA:
            return False
        deciding = origin.inputs[-1] if origin.op == "Compress" else origin.input(0)
        return self.nodes[layer.key][0].stored(deciding) is None

    def layer_name(self, node: Node) -> str:
        return node.name

    def operands(self, scope: Scope, node: Node, trace: Trace) -> tuple[Fact, ...]:
        return tuple(trace.tensors.get(scope.key(name), [facts.UNKNOWN])[0] for name in node.inputs)

    def pad_layers(self, trace: Trace) -> list[Layer]:
        found = []
        for key, (scope, node) in self.nodes.items():
            if node.op == "Pad":
                pads = pads_of(node, self.operands(scope, node, trace))
                computed = node.input(1) and len(trace.tensors[scope.key(node.inputs[1])]) > 1
                if pads is None or computed or any(max(pair) > 0 for pair in pads):
                    found.append(Layer(node.name, "Pad", node.output, key))
        return found

    def ported(self, paddings: Mapping[Key, Padding]) -> OnnxModel:
        """The same model with some layers read by another framework's rule."""
        other = copy(self)
        other.layers = tuple(
            replace(layer, padding=paddings[layer.key], opset=0) if layer.key in paddings else layer
            for layer in self.layers
        )
        return other

    def observe(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str]
    ) -> Iterator[Observation]:
        return running.run(self, trace, feeds, wanted)

    def computed_operands(self, layer: Layer) -> list[str]:
        node = None if layer.scope else self.root.producers.get(layer.key[1])
        return [name for name in node.inputs if name and not self.root.stored(name)] if node else []

    def operation(self, layer: Layer, tensors: Mapping[str, Array]) -> Operation | None:
        node = None if layer.scope else self.root.producers.get(layer.key[1])
        if node is None:
            return None
        operands: list[Array | None] = []
        for name in node.inputs:
            stored = self.root.stored(name)
            operands.append(self.weights.read(stored) if stored else tensors.get(name))
        return Operation(node, operands, min(self.opsets[""], 22))


def _input(value: ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    numeric = (
        tensor.elem_type in helper.get_all_tensor_dtypes()
        and tensor.elem_type != TensorProto.STRING
    )
    dtype = facts.numpy_type(tensor.elem_type).name if numeric else ""
    if not tensor.HasField("shape"):
        return Input(value.name, None, dtype)
    names = [str(dim.dim_param) for dim in tensor.shape.dim]
    dims = [
        dim.dim_value if dim.dim_value > 0 else "" if name.lower() in _PLACEHOLDERS else name
        for dim, name in zip(tensor.shape.dim, names, strict=True)
    ]
    return Input(value.name, tuple(dims), dtype)
