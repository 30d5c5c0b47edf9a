"""A model that is held as an ONNX graph, and runs in onnxruntime."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from convcheck.formats.model import Model, Runner
from convcheck.formats.onnx import lost_sizes, module_paths, number_types
from convcheck.geometry import Windows
from convcheck.layers import Key, Layer, Precision, Shape, Shapes, Site, Sized, Trace, WindowLayer
from convcheck.onnx_graph.facts import UNKNOWN, Array, of_array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.opsets import NEWEST_RUNNABLE_OPSET, OLDEST_RUNNABLE_OPSET
from convcheck.onnx_graph.shape_rules import pads_of
from convcheck.onnx_graph.window_ops import kernel_of
from convcheck.running.operation import Operation
from convcheck.running.quantisation import Grid
from convcheck.running.recording import Recording, is_numbers


class OnnxModel(Model):
    """An ONNX file's own graph. A Caffe net is one of these too, once it is lowered."""

    graph: OnnxGraph

    def __init__(self, graph: OnnxGraph, notes: tuple[str, ...] = ()) -> None:
        self.graph, self.notes = graph, notes
        self.inputs, self.layers = graph.inputs, graph.layers
        self.modules = module_paths.by_layer(graph)

    @property
    def precision(self) -> Precision:
        return number_types.precision(self.graph)

    def input_grid(self, name: str) -> Grid | None:
        return number_types.input_grid(self.graph, name)

    def record(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str] | None
    ) -> Iterator[Recording]:
        from convcheck.formats.onnx import running  # a static check runs nothing

        return running.record(self, trace, feeds, wanted)

    def runner(self, shapes: Shapes) -> Runner:
        from convcheck.formats.onnx import running

        return running.repeated(self, shapes)

    def rerun(self, tensor: str, values: Mapping[str, Array], recording: Recording) -> Array:
        from convcheck.formats.onnx import part

        return part.run(self.graph, tensor, values, recording)

    def operands_to_record(self, tensor: str) -> list[str]:
        root = self.graph.root
        node = root.producers.get(tensor)
        return [name for name in node.inputs if name and not root.stored(name)] if node else []

    def operation(self, tensor: str, recording: Recording) -> Operation | None:
        root, opset = self.graph.root, self.graph.opsets[""]
        node = root.producers.get(tensor)
        # An operation gives one output, and a Split's size depends on how many it has.
        if node is None or tensor != node.output or node.bodies or node.op == "Split":
            return None
        if opset < OLDEST_RUNNABLE_OPSET and node.attributes.get("broadcast"):
            return None
        operands = [
            self.graph.weights.read(stored) if (stored := root.stored(x)) else recording.operand(x)
            for x in node.inputs
        ]
        operation = Operation.from_node(node.proto, *operands)
        given = zip(node.inputs, operation.operands, strict=True)
        if not all(is_numbers(value) for name, value in given if name):
            return None
        layer = self.layers_by_key.get(("", node.output))
        return replace(
            operation,
            opset=min(opset, NEWEST_RUNNABLE_OPSET),
            windows=_windows(layer, node, operation) if layer else None,
            padding=layer.padding if isinstance(layer, WindowLayer) else None,
            # Only a run for every tensor is made as stored.
            as_stored=bool(recording.origins) and not (self.framework or recording.refusal),
            rounded_to=number_types.steps_of_constants(self.graph, node, operation, recording),
        )

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        return self.graph.trace(probes, measured)

    def pad_layers(self, trace: Trace) -> list[Site]:
        found = []
        for key, (scope, node) in self.graph.nodes.items():
            if node.op == "Pad":
                pads = pads_of(node, self.graph.operands(scope, node, trace))
                varies = node.input(1) and len(trace.tensors[scope.key(node.inputs[1])]) > 1
                # One that only crops is a Slice, which every framework has.
                if pads is None or varies or any(max(pair) > 0 for pair in pads):
                    found.append(Site(name=node.name, op="Pad", output=node.output, key=key))
        return found

    def where_size_is_lost(self, layer: Layer, trace: Trace) -> str:
        return lost_sizes.where(self.graph, layer, trace)

    def size_follows_data(self, layer: Layer, trace: Trace) -> bool:
        return lost_sizes.follows_data(self.graph, layer, trace)


def _windows(layer: Layer, node: Node, operation: Operation) -> Windows | None:
    """A layer's windows on the operands that it really got."""
    operands = tuple(UNKNOWN if x is None else of_array(x) for x in operation.operands)
    kernel = kernel_of(node, layer, operands)
    return layer.windows(Sized(input=operands[0].shape, output=None, kernel=kernel))
