"""Sizes and runs one of the subgraphs that a caller can feed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import prod
from pathlib import Path

import numpy as np

from convcheck import limits
from convcheck.errors import CannotRun
from convcheck.formats.model import Runner
from convcheck.formats.tflite import mediapipe
from convcheck.formats.tflite.flatbuffer import Subgraph, Tensor
from convcheck.geometry import Ints
from convcheck.layers import Input, Shape, Shapes, known
from convcheck.onnx_graph.facts import Array
from convcheck.running.operation import Operand
from convcheck.running.quantisation import Grid
from convcheck.running.recording import Origin, Recording
from convcheck.running.roles import Role, role_of
from convcheck.runtimes.litert import Interpreter

_DECIDED_AT_RUN_TIME = ("SHAPE", "IF", "WHILE", "WHERE")
_STATEFUL = ("LSTM", "RNN", "SVDF", "VAR_HANDLE")
_NUMBERS = ("float", "int8", "int16", "int32", "int64", "uint", "bool")
_BYTES_PER_INPUT_CELL = 16  # LiteRT reserves every tensor as it sizes them: a few floats a cell


class EntryPoint:
    """The subgraph of a signature, or the first one in a file that has none."""

    def __init__(
        self, path: Path, graph: Subgraph, prefix: str, taken: Collection[str], may_loop: bool
    ) -> None:
        """`prefix` goes before its tensors' names. `taken` holds other entry points' inputs."""
        self._may_loop = may_loop
        self.path, self.graph, self.prefix = path, graph, prefix
        self.names = [prefix + tensor.name for tensor in graph.tensors]  # as a run gives them
        self._sizer = Interpreter(path, graph.position)
        self._sized_without_running = not graph.has(*_DECIDED_AT_RUN_TIME)
        self.inputs: dict[int, Input] = {}
        for index in graph.inputs:
            tensor = graph.tensors[index]
            self.inputs[index] = Input(
                name=f"{graph.scope}/{tensor.name}" if tensor.name in taken else tensor.name,
                dims=tuple(n if n > 0 else "" for n in tensor.signature),
                dtype=tensor.dtype if tensor.dtype.startswith(_NUMBERS) else "",
            )

    def _by_index(self, shapes: Shapes) -> dict[int, Ints]:
        return {index: known(shapes[x.name]) or () for index, x in self.inputs.items()}

    def as_stored(self, shapes: Shapes) -> bool:
        """Whether its inputs have the shapes that the file's other shapes follow from."""
        return all(self.graph.tensors[i].shape == s for i, s in self._by_index(shapes).items())

    def shapes(self, probe: Shapes, indices: Collection[int]) -> dict[int, Shape | None]:
        """The shapes of some tensors at these input shapes. Raises CannotRun."""
        inputs, as_stored = self._by_index(probe), self.as_stored(probe)
        if indices and self._sized_without_running:
            cells = sum(map(prod, inputs.values()))
            if _BYTES_PER_INPUT_CELL * cells > limits.MEMORY and not as_stored:
                raise CannotRun("the input is too large to lay out")
            try:
                self._sizer.resize(inputs)
                return {index: self._sizer.shape(index) for index in indices}
            except CannotRun:
                if not as_stored:  # else it has a custom operator, and the file's shapes will do
                    raise
        return stored_shapes(self.graph, indices) if as_stored else dict.fromkeys(indices)

    def _interpreter(self, shapes: Shapes, keep_tensors: bool) -> Interpreter:
        model: Path | bytes = self.path
        if self.graph.has(mediapipe.TRANSPOSED_CONV):
            if not self.as_stored(shapes):
                raise CannotRun(f"its {mediapipe.TRANSPOSED_CONV} runs only at the stored size")
            model = mediapipe.with_built_in_operators(self.path, self.graph)
        return Interpreter(
            model, self.graph.position, keep_tensors=keep_tensors, may_loop=self._may_loop
        )

    def run(self, feeds: Mapping[str, Array]) -> Interpreter:
        """An interpreter that has run, and holds every tensor."""
        interpreter = self._interpreter({name: x.shape for name, x in feeds.items()}, True)
        interpreter.run({index: feeds[x.name] for index, x in self.inputs.items()})
        return interpreter

    def runner(self, shapes: Shapes) -> Runner:
        """One interpreter for many samples, unless a run would leave state for the next."""
        kept = self._interpreter(shapes, keep_tensors=False)
        stateful = any(word in x.op for x in self.graph.operators for word in _STATEFUL)

        def run(feeds: Mapping[str, Array]) -> dict[str, Array | None]:
            interpreter = self._interpreter(shapes, keep_tensors=False) if stateful else kept
            interpreter.run({index: feeds[x.name] for index, x in self.inputs.items()})
            return {self.names[at]: self.real(interpreter, at) for at in self.graph.outputs}

        return run

    def record_everything(self, feeds: Mapping[str, Array]) -> Recording:
        """Run it, for all that it computes. Quantised tensors are decoded."""
        graph, names, interpreter = self.graph, self.names, self.run(feeds)
        recording = Recording(feeds=feeds)
        recording.output_tensors = {names[index]: names[index] for index in graph.outputs}

        def add(index: int, op: str, reads: tuple[str, ...], quantises: bool = False) -> None:
            tensor = graph.tensors[index]
            origin = Origin(tensor.name, op, reads=reads, grid=tensor.grid, quantises=quantises)
            recording.add(names[index], self.real(interpreter, index), origin)

        for index in graph.inputs:
            add(index, "Input", ())
        for operator in graph.operators:
            reads = tuple(names[index] for index in operator.inputs if index >= 0)
            from_inputs = operator.op != "SHAPE" and not recording.origins.keys().isdisjoint(reads)
            for index in operator.outputs:
                if from_inputs:
                    add(index, operator.op, reads, bool(graph.steps_of(operator)))
                elif (value := self.real(interpreter, index)) is not None:
                    recording.tensors[names[index]] = value  # such as decoded weights
        for index in (index for index in graph.outputs if names[index] not in recording.tensors):
            if (value := self.real(interpreter, index)) is not None:  # text, or a constant
                recording.tensors[names[index]] = value
        return recording

    def operand(self, index: int, recording: Recording) -> Operand:
        """One of an operator's inputs, decoded: from the file if it is stored there."""
        if index < 0:
            return None
        if self.graph.tensors[index].constant:
            return self.real(self._sizer, index)
        return recording.operand(self.names[index])

    def input_grid(self, name: str) -> Grid | None:
        """The grid that an input has, or gets with nothing but changes of layout before."""
        reached = [index for index, given in self.inputs.items() if given.name == name]
        for operator in self.graph.operators if reached else ():
            recodes = role_of(operator.op) is Role.LAYOUT or operator.op == "QUANTIZE"
            if recodes and operator.inputs[:1] == (reached[-1],):
                reached.append(operator.outputs[0])
        return next(filter(None, (self.graph.tensors[index].grid for index in reached)), None)

    def real(self, interpreter: Interpreter, index: int) -> Array | None:
        """A tensor's value after a run, decoded if it is quantised."""
        stored = interpreter.tensor(index) if index >= 0 else None
        # LiteRT gives a tensor with no axes as a numpy scalar.
        return None if stored is None else self.graph.tensors[index].real(np.asarray(stored))


def stored_shapes(graph: Subgraph, indices: Collection[int]) -> dict[int, Shape | None]:
    """The shapes that the file states, where they are more than placeholders."""
    batch_is_placeholder = graph.has("SPACE_TO_BATCH_ND")

    def stated(tensor: Tensor) -> Shape | None:
        if -1 in tensor.signature[1:]:
            return None
        return (None, *tensor.shape[1:]) if batch_is_placeholder and tensor.shape else tensor.shape

    return {index: stated(graph.tensors[index]) for index in indices}
