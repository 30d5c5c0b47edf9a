"""What a toolchain is held to: onnxruntime with optimisation off."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from convcheck import limits
from convcheck.errors import CannotRun, OverBudget
from convcheck.geometry.onnx_runtimes import depends_on_version
from convcheck.layers import Fact, Trace, known
from convcheck.onnx_graph.explicit import explicit_editor
from convcheck.onnx_graph.facts import Array, of_array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.running import graph_run
from convcheck.running.pieces import Cuts


class Tensors(Mapping[str, Array]):
    """A run's tensors. Given a folder, those that memory has no room for go there."""

    def __init__(self, folder: Path | None = None) -> None:
        self.facts: dict[str, Fact] = {}
        self.ranges: dict[str, tuple[float, float]] = {}  # least and largest; NaN if one is
        self._folder, self._room = folder, limits.KEPT_TENSOR_BYTES
        self._kept: dict[str, Array | Path] = {}

    def add(self, name: str, value: object) -> None:
        """Only what every toolchain can be handed counts: an array of plain numbers."""
        if name in self.facts or not (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
            return
        self.facts[name] = of_array(value)
        self.ranges[name] = (float(value.min()), float(value.max())) if value.size else (0, 0)
        if self._folder and value.nbytes > self._room:
            np.save(file := self._folder / f"{len(self._kept)}.npy", value)
            self._kept[name] = file
        else:
            self._room -= value.nbytes
            self._kept[name] = value

    @property
    def undefined(self) -> set[str]:
        """Those that hold NaN."""
        return {name for name, (least, _) in self.ranges.items() if math.isnan(least)}

    def is_blank(self, name: str) -> bool:
        """Whether it has one value throughout, and so shows nothing."""
        least, largest = self.ranges.get(name, (0, 1))
        return least == largest and (
            not least or math.prod(known(self.facts[name].shape) or ()) > 1
        )

    def __getitem__(self, name: str) -> Array:
        found = self._kept[name]
        return np.load(found) if isinstance(found, Path) else found

    def __contains__(self, name: object) -> bool:
        return name in self._kept

    def __iter__(self) -> Iterator[str]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)


def run(
    graph: OnnxGraph,
    feeds: Mapping[str, Array],
    wanted: Collection[str] = (),
    *,
    known_trace: Trace | None = None,
    folder: Path | None = None,
    alter: Callable[[str, Array], Array] | None = None,
) -> Tensors:
    """The inputs, the outputs and the wanted tensors. Raises CannotRun.

    A layer means what the ONNX text says only where onnxruntime refuses it, or where its versions
    differ. `alter` changes each tensor as it is made.
    """
    shapes = [{name: x.shape for name, x in feeds.items()}]
    trace = known_trace or graph.trace(shapes)
    editor = explicit_editor(graph, trace, only=depends_on_version)
    if editor.edits:
        graph = OnnxGraph(editor.result(), graph.weights)
        trace = graph.trace(shapes)

    def attempt(as_stored: bool) -> Tensors:
        tensors = Tensors(folder)
        for name, x in feeds.items():
            tensors.add(name, x)
        for piece in graph_run.run(
            graph,
            trace,
            feeds,
            wanted,
            as_stored=as_stored,
            budget=limits.DIFF_MEMORY,
            cuts=Cuts.EVERYWHERE if alter else Cuts.BY_MEMORY,
            alter=alter,
        ):
            for name, x in (piece.tensors | piece.outputs).items():
                tensors.add(name, x)
        return tensors

    try:
        return attempt(as_stored=True)
    except OverBudget:
        raise
    except CannotRun:
        return attempt(as_stored=False)
