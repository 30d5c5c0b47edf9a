"""Sizes and runs one of the subgraphs that a caller can feed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import prod
from pathlib import Path

from convcheck import limits
from convcheck.geometry import Ints
from convcheck.graph.facts import Array
from convcheck.layers import Input, Shape, Shapes, known
from convcheck.readers.tflite import mediapipe
from convcheck.readers.tflite.flatbuffer import Subgraph, Tensor
from convcheck.runtimes import CannotRun
from convcheck.runtimes.litert import Interpreter

_DECIDED_AT_RUN_TIME = ("SHAPE", "IF", "WHILE", "WHERE")
_NUMBERS = ("float", "int8", "int16", "int32", "int64", "uint", "bool")
_BYTES_PER_INPUT_CELL = 16  # LiteRT reserves every tensor as it sizes them: a few floats a cell


class EntryPoint:
    """The subgraph of a signature, or the first one in a file that has none."""

    def __init__(self, path: Path, graph: Subgraph, taken: Collection[str] = ()) -> None:
        """`taken` holds the input names of the file's other entry points."""
        self.path, self.graph = path, graph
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

    def run(self, feeds: Mapping[str, Array]) -> Interpreter:
        """An interpreter that has run, and holds every tensor."""
        model: Path | bytes = self.path
        if self.graph.has(mediapipe.TRANSPOSED_CONV):
            if not self.as_stored({name: x.shape for name, x in feeds.items()}):
                raise CannotRun(f"its {mediapipe.TRANSPOSED_CONV} runs only at the stored size")
            model = mediapipe.with_built_in_operators(self.path, self.graph)
        interpreter = Interpreter(model, self.graph.position, keep_tensors=True)
        interpreter.run({index: feeds[x.name] for index, x in self.inputs.items()})
        return interpreter

    def real(self, interpreter: Interpreter, index: int) -> Array | None:
        """A tensor's value after a run, decoded if it is quantised."""
        stored = interpreter.tensor(index) if index >= 0 else None
        return None if stored is None else self.graph.tensors[index].real(stored)


def stored_shapes(graph: Subgraph, indices: Collection[int]) -> dict[int, Shape | None]:
    """The shapes that the file states, where they are more than placeholders."""
    batch_is_placeholder = graph.has("SPACE_TO_BATCH_ND")

    def stated(tensor: Tensor) -> Shape | None:
        if -1 in tensor.signature[1:]:
            return None
        return (None, *tensor.shape[1:]) if batch_is_placeholder and tensor.shape else tensor.shape

    return {index: stated(graph.tensors[index]) for index in indices}
