"""TFLite models. Sizes are the file's own, or LiteRT's once an input is resized."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.geometry import Ints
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
from convcheck.readers.tflite.flatbuffer import Subgraph, Tensor
from convcheck.runtimes import CannotRun
from convcheck.runtimes.litert import Interpreter

_PADS = ("PAD", "PADV2", "MIRROR_PAD")
_DECIDED_AT_RUN_TIME = ("SHAPE", "IF", "WHILE", "WHERE")
_NUMBERS = ("float", "int8", "int16", "int32", "int64", "uint", "bool")


class TfliteModel(Model):
    native = "tensorflow"

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sizer = Interpreter(path)
        try:
            self.graphs = flatbuffer.read(path)
            self.main = self.graphs[0]
            found = [
                (
                    window_ops.layer_of(graph, operator, f"subgraph {i}" if i else ""),
                    graph,
                    operator,
                )
                for i, graph in enumerate(self.graphs)
                for operator in graph.operators
            ]
            self.inputs = tuple(_input(self.main.tensors[index]) for index in self.main.inputs)
        except (IndexError, AttributeError, TypeError, ValueError, struct.error):
            raise ConvcheckError("a damaged TFLite model") from None
        self.operators = {layer: (graph, operator) for layer, graph, operator in found if layer}
        self.layers = tuple(self.operators)

    @property
    def precision(self) -> Precision:
        if any(tensor.scale is not None and "int" in tensor.dtype for tensor in self.main.tensors):
            return "integer"
        return "half" if any(t.dtype.endswith("float16") for t in self.main.tensors) else "single"

    @cached_property
    def _sized_without_running(self) -> bool:
        return not any(operator.op in _DECIDED_AT_RUN_TIME for operator in self.main.operators)

    def _by_index(self, shapes: Shapes) -> dict[int, Ints]:
        return {i: known(shapes[self.main.tensors[i].name]) or () for i in self.main.inputs}

    def _ends(self, layer: Layer) -> tuple[Subgraph, int, int]:
        graph, operator = self.operators[layer]
        return graph, window_ops.data_input(operator), operator.outputs[0]

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        trace = Trace(probes, [[] for _ in self.layers])
        for at, probe in enumerate(probes):
            try:
                shape_of = self._shapes(probe)
            except CannotRun as error:
                trace.misfits[at], shape_of = (
                    Misfit("LiteRT", str(error).removeprefix("LiteRT ")),
                    {},
                )
            for layer, column in zip(self.layers, trace.layers, strict=True):
                graph, *ends = self._ends(layer)
                keys = [(layer.scope, graph.tensors[index].name) for index in ends]
                shapes = [(measured or {}).get(key, shape_of.get(key)) for key in keys]
                for key, shape in zip(keys, shapes, strict=True):
                    trace.tensors.setdefault(key, [Fact(0, shape)])
                sized = Sized(shapes[0], shapes[1], layer.kernel)
                windows = layer.windows(sized)
                if windows and not windows.fits:
                    trace.cramped.add(at)
                elif windows and layer.spatial(sized.output) not in (None, windows.outputs):
                    sized = Sized(None, sized.output, layer.kernel)  # one of the two is stale
                column.append(sized)
        return trace

    def _shapes(self, probe: Shapes) -> dict[Key, Shape | None]:
        inputs = self._by_index(probe)
        ends = [
            (layer.scope, graph.tensors[i], i)
            for layer in self.layers
            for graph, *both in [self._ends(layer)]
            for i in both
        ]
        as_stored = all(self.main.tensors[i].shape == shape for i, shape in inputs.items())
        shapes: dict[Key, Shape | None] = {
            (scope, tensor.name): tensor.shape
            if as_stored and -1 not in tensor.signature[1:]
            else None
            for scope, tensor, _ in ends
        }
        if any(operator.op == "SPACE_TO_BATCH_ND" for operator in self.main.operators):
            # There the stored batch of 1 is only a placeholder.
            shapes = {key: shape and (None, *shape[1:]) for key, shape in shapes.items()}
        if self._sized_without_running and self.layers:
            if 16 * sum(map(prod, inputs.values())) > limits.MEMORY and not as_stored:
                raise CannotRun("the input is too large to lay out")
            try:
                self._sizer.resize(inputs)
            except CannotRun:
                if as_stored:  # it has a custom operator, and the file's shapes will do
                    return shapes
                raise
            shapes |= {
                ("", tensor.name): self._sizer.shape(i) for scope, tensor, i in ends if not scope
            }
        return shapes

    def pad_layers(self, trace: Trace) -> list[Layer]:
        return [
            Layer(name, operator.op, name, (f"subgraph {i}" if i else "", name))
            for i, graph in enumerate(self.graphs)
            for operator in graph.operators
            if operator.op in _PADS and any(graph.tensors[operator.inputs[1]].integers or [1])
            for name in [graph.tensors[operator.outputs[0]].name]
        ]

    def run(
        self, trace: Trace, feeds: Mapping[str, Array], budget: int = limits.MEMORY
    ) -> Interpreter:
        """An interpreter that has run, and holds every tensor."""
        cells = sum(prod(known(sized.output) or ()) for sized in trace.at())
        stored = sum(prod(tensor.shape) for tensor in self.main.tensors if not tensor.constant)
        as_stored = all(
            self.main.tensors[i].shape == s for i, s in self._by_index(trace.probes[0]).items()
        )
        if 4 * (stored if as_stored else 3 * cells) > budget:
            raise CannotRun(f"its activations are over the budget of {budget / 2**30:g} GiB")
        interpreter = Interpreter(self.path, keep_tensors=True)
        interpreter.run({index: feeds[self.main.tensors[index].name] for index in self.main.inputs})
        return interpreter

    def real(self, interpreter: Interpreter, index: int) -> Array | None:
        stored = interpreter.tensor(index) if index >= 0 else None
        return None if stored is None else self.main.tensors[index].real(stored)

    def observe(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str]
    ) -> Iterator[Observation]:
        if any(operator.op == "WHILE" for operator in self.main.operators):
            raise CannotRun("it has a loop, which LiteRT cannot be made to leave")
        interpreter, seen = self.run(trace, feeds), Observation()
        for layer in (layer for layer in self.layers if not layer.scope):
            for index in self._ends(layer)[1:]:
                if (shape := interpreter.shape(index)) is not None:
                    seen.shapes["", self.main.tensors[index].name] = shape
        yield seen
        for index, tensor in enumerate(self.main.tensors):
            if tensor.name in wanted and (value := self.real(interpreter, index)) is not None:
                yield Observation(tensors={tensor.name: value})

    def computed_operands(self, layer: Layer) -> list[str]:
        return [self.main.tensors[i].name for i in self.operators[layer][1].inputs if i >= 0]

    def operation(self, layer: Layer, tensors: Mapping[str, Array]) -> Operation | None:
        def real(index: int) -> Array | None:
            return tensors.get(self.main.tensors[index].name) if index >= 0 else None

        operator = self.operators[layer][1]
        x = None if layer.scope else real(window_ops.data_input(operator))
        lifted = None if x is None else window_ops.as_onnx(operator, x.shape[-1], real)
        if x is None or lifted is None:
            return None
        return Operation(lifted[0], [np.moveaxis(x, -1, 1).astype("f", order="C"), *lifted[1]], 13)


def _input(tensor: Tensor) -> Input:
    dims = tuple(n if n > 0 else "" for n in tensor.signature)
    return Input(tensor.name, dims, tensor.dtype if tensor.dtype.startswith(_NUMBERS) else "")
