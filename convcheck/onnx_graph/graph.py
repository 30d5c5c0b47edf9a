"""A model held as an ONNX graph: an ONNX file's own, or one that a Caffe net was lowered to."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from convcheck.geometry import Padding
from convcheck.layers import (
    Fact,
    Input,
    Key,
    Layer,
    Shape,
    Shapes,
    Trace,
    UnknownLayer,
    WindowLayer,
    known,
)
from convcheck.onnx_graph import facts, functions
from convcheck.onnx_graph.nodes import Node, Scope, opsets_of
from convcheck.onnx_graph.shape_rules import SHAPE_KEEPING
from convcheck.onnx_graph.tracing import Tracer
from convcheck.onnx_graph.weights import Weights
from convcheck.onnx_graph.window_ops import layer_of

# What exporters call a dynamic dimension when they have no name for it.
_NAMELESS = {"?", "none", "null", "-1", "unk", "dynamic"}


class OnnxGraph:
    """An ONNX model's nodes and layers, and the sizes that follow from any input shapes."""

    def __init__(
        self, source: ModelProto, weights: Weights, layers: Sequence[Layer] | None = None
    ) -> None:
        """`layers` are given where another framework's rules, not the nodes, say what they mean."""
        self.source = source  # as its file has it
        self.proto = functions.inlined(source)  # the same, if it has no local functions
        self.weights = weights
        self.opsets = opsets_of(self.proto)
        self.root = Scope(self.proto.graph)
        fed = [value for value in self.proto.graph.input if value.name not in self.root.constants]
        self.inputs = tuple(map(_input, fed))
        self.input_types = {value.name: value.type.tensor_type.elem_type for value in fed}
        self.layers = tuple(self._find_layers() if layers is None else layers)

    def _find_layers(self) -> Iterator[Layer]:
        not_inlined = {(function.domain, function.name) for function in self.proto.functions}
        for scope, node in self.root.walk():
            if node.op in SHAPE_KEEPING:
                continue
            if (node.domain, node.proto.op_type) in not_inlined:  # it may hide any layers
                yield UnknownLayer(
                    name=node.name,
                    op=node.proto.op_type,
                    output=node.output,
                    key=(scope.path, node.output),
                    reason="it calls a function written for another opset",
                )
            elif layer := layer_of(node, scope.path, self.opsets):
                yield layer

    @cached_property
    def nodes(self) -> dict[Key, tuple[Scope, Node]]:
        """Every node at any depth with the graph that holds it, by its first output."""
        return {(scope.path, node.output): (scope, node) for scope, node in self.root.walk()}

    @cached_property
    def scopes(self) -> dict[str, Scope]:
        """The main graph and each subgraph, by path."""
        return {scope.path: scope for scope, _ in self.nodes.values()}

    @cached_property
    def declared(self) -> dict[Key, Shape]:
        """The shapes that the file states for its nodes' outputs."""
        shapes = {}
        for scope in self.scopes.values():
            for value in (*scope.proto.value_info, *scope.proto.output):
                shape = facts.of_type(value.type).shape
                if shape is not None and value.name in scope.producers:
                    sizes = (n if n and n > 0 else None for n in shape)
                    shapes[scope.path, value.name] = tuple(sizes)
        return shapes

    @property
    def is_dynamic(self) -> bool:
        """Whether the file leaves some input size open."""
        return any(dims is None or str in map(type, dims) for _, dims, _ in self.inputs)

    def allows(self, shapes: Shapes, *, and_no_others: bool = False) -> bool:
        """Whether the file's inputs take these shapes. The batch may vary even `and_no_others`."""
        for name, dims, _ in self.inputs:
            sizes = zip(dims or (), shapes.get(name, ()), strict=False)
            for axis, (stated, size) in enumerate(sizes):
                if isinstance(stated, int) and stated != size:
                    return False
                if isinstance(stated, str) and and_no_others and axis > 0:
                    return False
        return True

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        """Every tensor's size at each set of input shapes. `measured` shapes are taken as given."""
        trace = self._trace(probes, measured or {}, fallback={})
        lost = any(known(column[0].input) is None for column in trace.layers)
        if (
            lost
            and len(probes) == 1
            and self.declared
            and self.allows(probes[0], and_no_others=True)
        ):
            # Past a custom operator, the file's own word is all there is.
            stated = {key: Fact(shape=shape) for key, shape in self.declared.items()}
            trace = self._trace(probes, measured or {}, fallback=stated)
        return trace

    @cached_property
    def at_any_size(self) -> Trace:
        """The sizes that hold for every input that the file allows."""
        shapes = {
            name: tuple(size if isinstance(size, int) else None for size in dims)
            for name, dims, _ in self.inputs
            if dims is not None
        }
        return self._trace([shapes], {}, fallback={})

    def trace_without_values(self, shapes: Shapes, initializers: Collection[str]) -> Trace:
        """The sizes that hold whatever values these initializers have."""
        return self._trace([shapes], {}, fallback={}, hidden=initializers)

    def _trace(
        self,
        probes: Sequence[Shapes],
        measured: Mapping[Key, Shape],
        fallback: Mapping[Key, Fact],
        hidden: Collection[str] = (),
    ) -> Trace:
        columns = {
            name: [Fact(dtype, probe.get(name)) for probe in probes]
            for name, dtype in self.input_types.items()
        }
        for name in hidden:
            columns[name] = [facts.of_tensor(self.root.constants[name])._replace(value=None)]
        return Tracer(probes, self.layers, self.opsets, measured, fallback).run(self.root, columns)

    def operands(self, scope: Scope, node: Node, trace: Trace) -> tuple[Fact, ...]:
        """What is known of a node's inputs at the trace's first probe."""
        return tuple(trace.tensors.get(scope.key(name), [facts.UNKNOWN])[0] for name in node.inputs)

    def ported(self, paddings: Mapping[Key, Padding]) -> OnnxGraph:
        """The same graph, with some layers read by another framework's rule."""
        other = copy(self)
        other.layers = tuple(
            replace(layer, padding=paddings[layer.key], opset=0)
            if layer.key in paddings and isinstance(layer, WindowLayer)
            else layer
            for layer in self.layers
        )
        return other


def _input(value: ValueInfoProto) -> Input:
    """A graph's input, with a name or "" for each dynamic dimension."""
    tensor = value.type.tensor_type
    numeric = (
        tensor.elem_type in helper.get_all_tensor_dtypes()
        and tensor.elem_type != TensorProto.STRING
    )
    dtype = facts.numpy_type(tensor.elem_type).name if numeric else ""
    if not tensor.HasField("shape"):
        return Input(value.name, None, dtype)
    dims: list[int | str] = []
    for dim in tensor.shape.dim:
        name = str(dim.dim_param)
        if dim.dim_value > 0:
            dims.append(dim.dim_value)
        else:
            dims.append("" if name.lower() in _NAMELESS else name)
    return Input(value.name, tuple(dims), dtype)
