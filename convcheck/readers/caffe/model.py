"""A Caffe net: judged by its own layers, and run through the graph it is lowered to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto

from convcheck.geometry import Padding
from convcheck.graph.nodes import Node
from convcheck.layers import Key, Layer, Shape, Shapes, Trace
from convcheck.readers.caffe import cuts
from convcheck.readers.caffe.caffemodel import StoredLayer
from convcheck.readers.caffe.conversion import Conversion
from convcheck.readers.caffe.parameters import Parameters
from convcheck.readers.caffe.wiring import Step
from convcheck.readers.onnx.model import OnnxModel
from convcheck.readers.weights import Weights


class Source(NamedTuple):
    """What the files say, which is the same at every input size."""

    steps: list[Step]
    stored: list[StoredLayer] | None  # None without a caffemodel
    files: dict[str, Path]
    notes: tuple[str, ...]


class _Lowered(OnnxModel):
    """A graph whose windows are those of the net that it came from."""

    def __init__(self, proto: ModelProto, weights: Weights, windows: Sequence[Layer]) -> None:
        self._windows = tuple(windows)
        super().__init__(proto, weights)

    def _find_layers(self) -> tuple[Layer, ...]:
        return self._windows


class CaffeModel(_Lowered):
    """A net at given input shapes.

    Its own graph holds only what is computed exactly, and ends at each `cut`. Sizes are traced
    through a second graph, which goes on past a cut wherever the shapes are known.
    """

    native = "caffe"

    def __init__(self, source: Source, shapes: Shapes) -> None:
        self._source, self._shapes = source, shapes
        weights = Weights(source.files)  # seeded ones depend on the input size
        parameters = Parameters([step.layer for step in source.steps], source.stored, weights)
        conversion = Conversion(source.steps, parameters, shapes)
        graph = conversion.graph
        self.cut, self.seeded_weights = conversion.cut, parameters.seeded
        self.notes = (*_notes(conversion, parameters), *source.notes)
        self._origins = graph.origins
        self._outline: OnnxModel = _Lowered(graph.outline(), weights, conversion.windows)
        super().__init__(graph.model(conversion.outputs), weights, conversion.windows)

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        return self._outline.trace(probes, measured)

    def ported(self, paddings: Mapping[Key, Padding]) -> CaffeModel:
        other = copy(self)
        other._outline = self._outline.ported(paddings)
        other.layers = other._outline.layers
        return other

    def layer_name(self, node: Node) -> str:
        return self._origins[node.output]

    def at(self, shapes: Shapes) -> CaffeModel:
        return self if shapes == self._shapes else CaffeModel(self._source, shapes)


def _notes(conversion: Conversion, parameters: Parameters) -> Iterator[str]:
    """The cuts come first, since `diff` quotes that note."""
    if conversion.cut:
        yield cuts.note(conversion.cut, conversion.not_run)
    if parameters.filled:
        yield (
            f"Caffe loads no weights into {cuts.listed(list(parameters.filled))}"
            " from this caffemodel, so the filler is used, as in Caffe."
        )
