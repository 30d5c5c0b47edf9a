"""A Caffe net: judged by its own layers, and run through the graph it is lowered to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto

from convcheck.formats.caffe import cuts
from convcheck.formats.caffe.caffemodel import StoredLayer
from convcheck.formats.caffe.conversion import Conversion
from convcheck.formats.caffe.parameters import Parameters
from convcheck.formats.caffe.wiring import Step
from convcheck.formats.onnx.model import OnnxModel
from convcheck.geometry import Padding
from convcheck.layers import Key, Shape, Shapes, Trace
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.weights import Weights


class Source(NamedTuple):
    """What the files say, which is the same at every input size."""

    steps: list[Step]
    stored: list[StoredLayer] | None  # None without a caffemodel
    files: dict[str, Path]
    notes: tuple[str, ...]


class _LoweredGraph(OnnxGraph):
    """A graph that holds only what is computed exactly, and ends at each cut.

    Sizes are traced through its outline, which goes on past a cut wherever the shapes are known.
    """

    def __init__(self, exact: ModelProto, outline: OnnxGraph) -> None:
        super().__init__(exact, outline.weights, outline.layers)
        self._outline = outline

    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        return self._outline.trace(probes, measured)

    def ported(self, paddings: Mapping[Key, Padding]) -> OnnxGraph:
        other = copy(self)
        other._outline = self._outline.ported(paddings)
        other.layers = other._outline.layers
        return other


class CaffeModel(OnnxModel):
    """A net at given input shapes."""

    framework = "caffe"
    resizable = True

    def __init__(self, source: Source, shapes: Shapes) -> None:
        self._source, self._shapes = source, shapes
        weights = Weights(source.files)  # seeded ones depend on the input size
        parameters = Parameters([step.layer for step in source.steps], source.stored, weights)
        conversion = Conversion(source.steps, parameters, shapes)
        lowered = conversion.graph
        self.cuts, self.seeded_weights = conversion.cut, parameters.seeded
        self._origins = lowered.origins
        notes = (*_notes(conversion, parameters), *source.notes)
        outline = OnnxGraph(lowered.outline(), weights, conversion.windows)
        super().__init__(_LoweredGraph(lowered.model(conversion.outputs), outline), notes)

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
