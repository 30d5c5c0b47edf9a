"""A TFLite file's layers, through all of its signatures."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.graph.facts import Array
from convcheck.layers import (
    Fact,
    Input,
    Key,
    Layer,
    Misfit,
    Precision,
    Shape,
    Shapes,
    Sized,
    Trace,
    known,
)
from convcheck.readers.model import Model, Observation, Operation
from convcheck.readers.tflite import flatbuffer, window_ops
from convcheck.readers.tflite.entry_point import EntryPoint, stored_shapes
from convcheck.readers.tflite.flatbuffer import Operator, Subgraph
from convcheck.runtimes import CannotRun
from convcheck.runtimes.litert import Interpreter

_PADS = ("PAD", "PADV2", "MIRROR_PAD")
_TENSORS_PER_LAYER = 3  # its output, and most often a sum and an activation of the same size


class TfliteModel(Model):
    """Its inputs and layers are those of every signature, or of the one that is named."""

    native = "tensorflow"

    def __init__(self, path: Path, signature: str | None = None) -> None:
        Interpreter(path)  # verifies the file
        self.entry_points: list[EntryPoint] = []
        inputs: list[Input] = []
        self.operators: dict[Layer, tuple[Subgraph, Operator]] = {}
        try:
            graphs, self.signatures = flatbuffer.read(path)
            entries = {0, *(each.graph.position for each in self.signatures.values())}
            called = entries if signature is None else {self.signatures[signature].graph.position}
            for position in sorted(called):
                entry = EntryPoint(path, graphs[position], {x.name for x in inputs})
                self.entry_points.append(entry)
                inputs += entry.inputs.values()
            self._graphs = [g for g in graphs if g.position not in entries - called]
            for graph in self._graphs:
                for operator in graph.operators:
                    if layer := window_ops.layer_of(graph, operator):
                        self.operators[layer] = graph, operator
        except (IndexError, AttributeError, TypeError, ValueError, struct.error):
            raise ConvcheckError("a damaged TFLite model") from None
        self.inputs, self.layers = tuple(inputs), tuple(self.operators)
        # By subgraph: the tensors that its layers read and write.
        self._layer_tensors: dict[int, list[int]] = {g.position: [] for g in self._graphs}
        for layer, (graph, _) in self.operators.items():
            self._layer_tensors[graph.position] += self._ends(layer)

    @property
    def precision(self) -> Precision:
        tensors = [tensor for entry in self.entry_points for tensor in entry.graph.tensors]
        if any(tensor.scale is not None and "int" in tensor.dtype for tensor in tensors):
            return "integer"
        return "half" if any(tensor.dtype.endswith("float16") for tensor in tensors) else "single"

    def _ends(self, layer: Layer) -> tuple[int, int]:
        """The tensor that a layer reads, and the one that it writes."""
        _, operator = self.operators[layer]
        return window_ops.data_input(operator), operator.outputs[0]

    def _as_stored(self, probe: Shapes) -> bool:
        return all(entry.as_stored(probe) for entry in self.entry_points)

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        trace = Trace(probes, [[] for _ in self.layers])
        for at, probe in enumerate(probes):
            try:
                shape_of = self._shapes(probe)
            except CannotRun as error:
                shape_of = {}
                trace.misfits[at] = Misfit("LiteRT", str(error).removeprefix("LiteRT "))
            for layer, column in zip(self.layers, trace.layers, strict=True):
                graph, _ = self.operators[layer]
                keys = [_key(graph, index) for index in self._ends(layer)]
                shapes = [(measured or {}).get(key, shape_of.get(key)) for key in keys]
                for key, shape in zip(keys, shapes, strict=True):
                    trace.tensors.setdefault(key, [Fact(shape=shape)])
                sized = Sized(input=shapes[0], output=shapes[1], kernel=layer.kernel)
                windows = layer.windows(sized)
                if windows and not windows.fits:
                    trace.cramped.add(at)
                elif windows and layer.spatial(sized.output) not in (None, windows.outputs):
                    sized = sized._replace(input=None)  # one of the two is stale
                column.append(sized)
        return trace

    def _shapes(self, probe: Shapes) -> dict[Key, Shape | None]:
        entries = {entry.graph.position: entry for entry in self.entry_points}
        found: dict[Key, Shape | None] = {}
        for graph in self._graphs:
            indices = self._layer_tensors[graph.position]
            if entry := entries.get(graph.position):
                shapes = entry.shapes(probe, indices)
            else:  # a branch or a loop's body, which LiteRT sizes only as it runs
                shapes = stored_shapes(graph, indices) if self._as_stored(probe) else {}
            found |= {_key(graph, index): shape for index, shape in shapes.items()}
        return found

    def pad_layers(self, trace: Trace) -> list[Layer]:
        return [
            Layer(name=name, op=operator.op, output=name, key=(graph.scope, name))
            for graph in self._graphs
            for operator in graph.operators
            if operator.op in _PADS and any(graph.tensors[operator.inputs[1]].integers or [1])
            for name in [graph.tensors[operator.outputs[0]].name]
        ]

    def require_room(self, trace: Trace, budget: int) -> None:
        """Raises CannotRun if a run that keeps every tensor would take more bytes than this."""
        if self._as_stored(trace.probes[0]):
            tensors = (tensor for entry in self.entry_points for tensor in entry.graph.tensors)
            cells = sum(prod(tensor.shape) for tensor in tensors if not tensor.constant)
        else:
            cells = _TENSORS_PER_LAYER * sum(prod(known(s.output) or ()) for s in trace.at())
        if 4 * cells > budget:
            raise CannotRun(f"its activations are over the budget of {budget / 2**30:g} GiB")

    def observe(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str]
    ) -> Iterator[Observation]:
        # A signature with no layers may be one that saves or restores the weights.
        entries = [e for e in self.entry_points if self._layer_tensors[e.graph.position]]
        if any(entry.graph.has("WHILE") for entry in entries):
            raise CannotRun("it has a loop, which LiteRT cannot be made to leave")
        self.require_room(trace, limits.TENSOR_MEMORY)
        for entry in entries:
            graph, interpreter, seen = entry.graph, entry.run(feeds), Observation()
            for index in self._layer_tensors[graph.position]:
                if (shape := interpreter.shape(index)) is not None:
                    seen.shapes[_key(graph, index)] = shape
            yield seen
            for index in range(len(graph.tensors)):
                name = "/".join(_key(graph, index))
                if name in wanted and (value := entry.real(interpreter, index)) is not None:
                    yield Observation(tensors={name: value})

    def computed_operands(self, layer: Layer) -> list[str]:
        graph, operator = self.operators[layer]
        return ["/".join(_key(graph, index)) for index in operator.inputs if index >= 0]

    def operation(self, layer: Layer, tensors: Mapping[str, Array]) -> Operation | None:
        graph, operator = self.operators[layer]

        def real(index: int) -> Array | None:
            return tensors.get("/".join(_key(graph, index))) if index >= 0 else None

        x = real(window_ops.data_input(operator))
        lifted = None if x is None else window_ops.as_onnx(operator, x.shape[-1], real)
        if x is None or lifted is None:
            return None
        channels_first = np.moveaxis(x, -1, 1).astype("f", order="C")
        return Operation(node=lifted[0], operands=[channels_first, *lifted[1]], opset=13)


def _key(graph: Subgraph, index: int) -> Key:
    return graph.scope, graph.tensors[index].name
