"""What a run of a model gives, as plain data, whatever the format and the runtime."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
    quantises: bool = False  # the node itself computes with rounded operands
    dtype: str = ""  # in which the run gave it; `Recording.add` fills this in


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
    refusal: str | None = None  # why it had to be rewritten to run, if it did
    # By tensor, what its format needs to make it again, where the graph is known only from the run.
    calls: Mapping[str, Any] = field(default_factory=dict)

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
            whole.calls = {**whole.calls, **piece.calls}
            whole.refusal = whole.refusal or piece.refusal
        return whole

    def add(self, name: str, value: object, origin: Origin) -> None:
        """Note a tensor that depends on the inputs, if it holds numbers.

        A change of layout keeps its input's grid, and codes on a grid are decoded.
        """
        if not is_numbers(value):
            return
        parent = next((self.origins[x] for x in origin.reads if x in self.origins), None)
        if parent and not origin.grid and role_of(origin.op) is Role.LAYOUT:
            origin = origin._replace(grid=parent.grid)
        array = np.asarray(value)
        self.origins[name] = origin._replace(dtype=array.dtype.name)
        self.tensors[name] = self.decoded(name, array)

    def decoded(self, name: str, stored: Array) -> Array:
        """The numbers that a value of this tensor stands for."""
        grid = self.origins[name].grid
        return grid.decode(stored) if grid and stored.dtype.kind in "iu" else stored

    def encoded(self, name: str, real: Array) -> Array:
        """A value for this tensor, in the type that the model's own nodes take."""
        origin = self.origins[name]
        if origin.grid and np.dtype(origin.dtype).kind in "iu":
            return origin.grid.encode(real)
        return np.asarray(real, origin.dtype, order="C")

    def operand(self, name: str) -> Operand:
        """A tensor as an operation takes it; None if it was not recorded."""
        value = self.tensors.get(name)
        return Computed(name, value) if value is not None and name in self.origins else value


def is_numbers(value: object) -> bool:
    """Whether a runtime's value is an array that can be measured as it is."""
    if not isinstance(value, np.ndarray | np.generic):
        return False
    return value.dtype.kind in "biuf" or value.dtype.name == "bfloat16"


def as_numbers(value: object) -> Array:
    """Any output as an array that differs wherever the output does: text, a sequence or a map."""
    if is_numbers(value):
        return np.asarray(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "c":
        return np.stack([value.real, value.imag], -1)
    if isinstance(value, np.ndarray):
        return np.array([_fingerprint(cell) for cell in value.flat], np.int64).reshape(value.shape)
    if isinstance(value, dict):
        return np.array([(_fingerprint(key), cell) for key, cell in value.items()], np.float64)
    if isinstance(value, list):
        parts = [part for x in map(as_numbers, value) for part in (x.shape, x.ravel())]
        return np.concatenate([[len(value)], *parts], dtype=np.float64)
    return np.array(_fingerprint(value))


def _fingerprint(value: object) -> int:
    return zlib.crc32(value if isinstance(value, bytes) else str(value).encode())
