"""A TFLite file, through all of its signatures or just one."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from pathlib import Path

from convcheck import limits
from convcheck.errors import CannotRun, ConvcheckError
from convcheck.formats.model import Model, Runner
from convcheck.formats.tflite import flatbuffer, one_operator, operations, soundness, window_ops
from convcheck.formats.tflite.entry_point import EntryPoint, stored_shapes
from convcheck.formats.tflite.flatbuffer import Operator, Subgraph
from convcheck.layers import (
    Fact,
    Input,
    Key,
    Layer,
    Misfit,
    Precision,
    Shape,
    Shapes,
    Site,
    Sized,
    Trace,
    known,
)
from convcheck.onnx_graph.facts import Array
from convcheck.running.operation import Computed, Operation
from convcheck.running.quantisation import Grid
from convcheck.running.recording import Recording
from convcheck.runtimes.litert import Interpreter

_TENSORS_PER_LAYER = 3  # its output, and most often a sum and an activation of the same size


class TfliteModel(Model):
    """Its inputs and layers are those of every signature, or of the one that is named."""

    framework = "tensorflow"
    channels_last = True
    resizable = True

    def __init__(self, path: Path, signature: str | None = None) -> None:
        soundness.require_a_graph(path)
        Interpreter(path)  # verifies the file
        self._entry_points: list[EntryPoint] = []
        self._operators: dict[Layer, tuple[Subgraph, Operator]] = {}
        inputs: list[Input] = []
        try:
            graphs, self.signatures = flatbuffer.read(path)
            for graph in graphs:
                soundness.require_sound(graph)
            entries = {0, *(each.graph.position for each in self.signatures.values())}
            called = entries if signature is None else {self.signatures[signature].graph.position}
            may_loop = any(graph.has("WHILE", "STABLEHLO_WHILE") for graph in graphs)
            for position in sorted(called):
                # Subgraphs may use the same names, so all but the first get a prefix.
                prefix = f"{graphs[position].scope}/" if self._entry_points else ""
                taken = {x.name for x in inputs}
                entry = EntryPoint(path, graphs[position], prefix, taken, may_loop)
                self._entry_points.append(entry)
                inputs += entry.inputs.values()
            self._graphs = [g for g in graphs if g.position not in entries - called]
            for graph in self._graphs:
                for operator in graph.operators:
                    if layer := window_ops.layer_of(graph, operator):
                        self._operators[layer] = graph, operator
        except (IndexError, AttributeError, TypeError, ValueError, struct.error):
            raise ConvcheckError("a damaged TFLite model") from None
        self.inputs, self.layers = tuple(inputs), tuple(self._operators)
        arguments = {} if signature is None else self.signatures[signature].arguments
        first = self._entry_points[0].inputs
        self._arguments = {x.name: arguments.get(index, x.name) for index, x in first.items()}
        # By subgraph: the tensors that its layers read and write.
        self._layer_tensors: dict[int, list[int]] = {g.position: [] for g in self._graphs}
        for layer, (graph, _) in self._operators.items():
            self._layer_tensors[graph.position] += self._ends(layer)

    @property
    def precision(self) -> Precision:
        tensors = [tensor for entry in self._entry_points for tensor in entry.graph.tensors]
        if any(tensor.scale is not None and "int" in tensor.dtype for tensor in tensors):
            return "integer"
        return "half" if any(tensor.dtype.endswith("float16") for tensor in tensors) else "single"

    def argument(self, name: str) -> str:
        return self._arguments.get(name, name)

    def input_grid(self, name: str) -> Grid | None:
        return next(filter(None, (entry.input_grid(name) for entry in self._entry_points)), None)

    def record(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str] | None
    ) -> Iterator[Recording]:
        if wanted is None:
            self._require_room(trace, limits.DIFF_MEMORY)
            yield from (entry.record_everything(feeds) for entry in self._entry_points)
            return
        # A signature with no layers may be one that saves or restores the weights.
        entries = [e for e in self._entry_points if self._layer_tensors[e.graph.position]]
        held = self._require_room(trace, limits.TENSOR_MEMORY)
        for entry in entries:
            interpreter, graph = entry.run(feeds), entry.graph
            shapes = {
                _key(graph, i): interpreter.shape(i) for i in self._layer_tensors[graph.position]
            }
            yield Recording(shapes={key: s for key, s in shapes.items() if s is not None})
            for index, name in enumerate(entry.names):
                if name in wanted and (value := entry.real(interpreter, index)) is not None:
                    yield Recording(tensors={name: value}, carried_bytes=held + value.nbytes)

    def runner(self, shapes: Shapes) -> Runner:
        runners = [entry.runner(shapes) for entry in self._entry_points]
        return lambda feeds: {name: y for run in runners for name, y in run(feeds).items()}

    def _require_room(self, trace: Trace, budget: int) -> int:
        """The bytes that LiteRT takes to keep every tensor. Raises CannotRun beyond the budget."""
        if self._as_stored(trace.probes[0]):
            tensors = (tensor for entry in self._entry_points for tensor in entry.graph.tensors)
            cells = sum(prod(tensor.shape) for tensor in tensors if not tensor.constant)
        else:
            cells = _TENSORS_PER_LAYER * sum(prod(known(s.output) or ()) for s in trace.at())
        if 4 * cells > budget:
            raise CannotRun(f"its activations are over the budget of {budget / 2**30:.2g} GiB")
        return 4 * cells

    @cached_property
    def _makers(self) -> dict[str, tuple[EntryPoint, Operator]]:
        """The operator that makes each tensor of a run."""
        return {
            entry.names[index]: (entry, operator)
            for entry in self._entry_points
            for operator in entry.graph.operators
            for index in operator.outputs
        }

    def tensor_of(self, layer: Site) -> str | None:
        entries = (entry for entry in self._entry_points if entry.graph.scope == layer.scope)
        return next((entry.prefix + layer.tensor for entry in entries), None)

    def operands_to_record(self, tensor: str) -> list[str]:
        entry, operator = self._makers[tensor]
        given = (index for index in operator.inputs if index >= 0)
        return [entry.names[index] for index in given if not entry.graph.tensors[index].constant]

    def operation(self, tensor: str, recording: Recording) -> Operation | None:
        if tensor not in self._makers:
            return None
        entry, operator = self._makers[tensor]
        operands = [entry.operand(index, recording) for index in operator.inputs]
        output = recording.tensors.get(tensor)
        shape = () if output is None else output.shape
        return operations.operation(entry.graph, operator, operands, shape)

    def rerun(self, tensor: str, values: Mapping[str, Array], recording: Recording) -> Array:
        entry, operator = self._makers[tensor]
        operands = {}
        for index in (index for index in operator.inputs if index >= 0):
            operand = entry.operand(index, recording)
            is_computed = isinstance(operand, Computed)
            operands[index] = values[entry.names[index]] if is_computed else operand
        return one_operator.run(entry.graph, operator, operands, entry.names.index(tensor))

    def _ends(self, layer: Layer) -> tuple[int, int]:
        """The tensor that a layer reads, and the one that it writes."""
        _, operator = self._operators[layer]
        return window_ops.data_input(operator), operator.outputs[0]

    def _as_stored(self, probe: Shapes) -> bool:
        return all(entry.as_stored(probe) for entry in self._entry_points)

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        trace = Trace(probes, [[] for _ in self.layers])
        for at, probe in enumerate(probes):
            try:
                shape_of = self._shapes(probe)
            except CannotRun as error:
                shape_of = {}
                trace.misfits[at] = Misfit("LiteRT", str(error).removeprefix("LiteRT "))
            for layer, column in zip(self.layers, trace.layers, strict=True):
                graph, _ = self._operators[layer]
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
        """The shapes that the layers read and write, at these input shapes. Raises CannotRun."""
        entries = {entry.graph.position: entry for entry in self._entry_points}
        found: dict[Key, Shape | None] = {}
        for graph in self._graphs:
            indices = self._layer_tensors[graph.position]
            if entry := entries.get(graph.position):
                shapes = entry.shapes(probe, indices)
            else:  # a branch or a loop's body, which LiteRT sizes only as it runs
                shapes = stored_shapes(graph, indices) if self._as_stored(probe) else {}
            found |= {_key(graph, index): shape for index, shape in shapes.items()}
        return found

    def pad_layers(self, trace: Trace) -> list[Site]:
        found = []
        for graph in self._graphs:
            for operator in (each for each in graph.operators if each.op in flatbuffer.PADS):
                pads = graph.tensors[operator.inputs[1]].integers
                if not pads or any(pads):
                    key = _key(graph, operator.outputs[0])
                    found.append(Site(name=key[1], op=operator.op, output=key[1], key=key))
        return found


def _key(graph: Subgraph, index: int) -> Key:
    return graph.scope, graph.tensors[index].name
