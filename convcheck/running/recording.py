"""What a run of a model gives, as plain data, whatever the format and the runtime."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convcheck.layers import Key, Shape
from convcheck.onnx_graph.facts import Array
from convcheck.running.operation import Computed, Operand
from convcheck.running.quantisation import Grid
from convcheck.running.roles import Role, role_of


class Origin(NamedTuple):
    """How a model makes one of its tensors."""

    layer: str  # the name by which the user knows the node that makes it
    op: str  # in the format's own spelling; "Input" for an input
    reads: tuple[str, ...] = ()  # the tensors that the node reads
    grid: Grid | None = None  # if the file states that it is quantised
    unrounded: bool = False  # known to come before any quantised or half-precision value


@dataclass
class Recording:
    """What a run of a model showed, or one piece of a run."""

    tensors: dict[str, Array] = field(default_factory=dict)

    # From a run for some tensors:
    outputs: dict[str, Array] = field(default_factory=dict)  # the model's own
    shapes: dict[Key, Shape] = field(default_factory=dict)  # of each layer's input and output
    carried_bytes: int = 0  # what the run holds for its later pieces

    # From a run for every tensor:
    feeds: Mapping[str, Array] = field(default_factory=dict)  # by input name
    # Of the tensors that depend on the inputs' values, each after those that it reads.
    origins: dict[str, Origin] = field(default_factory=dict)
    output_tensors: dict[str, str] = field(default_factory=dict)  # by the output's name

    @classmethod
    def joined(cls, pieces: Iterable[Recording]) -> Recording:
        """All that the pieces of one run showed."""
        whole = cls()
        for piece in pieces:
            whole.tensors |= piece.tensors
            whole.outputs |= piece.outputs
            whole.shapes |= piece.shapes
            whole.feeds = {**whole.feeds, **piece.feeds}
            whole.origins |= piece.origins
            whole.output_tensors |= piece.output_tensors
        return whole

    def add(self, name: str, value: object, origin: Origin) -> None:
        """Note a tensor that depends on the inputs, if it holds any numbers to compare.

        A change of layout keeps its input's grid, and codes on a grid are decoded.
        """
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
            return
        if not value.size:
            return
        parent = next((self.origins[x] for x in origin.reads if x in self.origins), None)
        if parent and not origin.grid and role_of(origin.op) is Role.LAYOUT:
            origin = origin._replace(grid=parent.grid)
        array = np.asarray(value)
        if origin.grid and array.dtype.kind in "iu":
            array = origin.grid.decode(array)
        self.tensors[name], self.origins[name] = array, origin

    def operand(self, name: str) -> Operand:
        """A tensor as an operation takes it; None if it was not recorded."""
        value = self.tensors.get(name)
        return Computed(name, value) if value is not None and name in self.origins else value
