"""What every reader gives the commands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from convcheck.graph.facts import Array
from convcheck.graph.nodes import Node
from convcheck.layers import Input, Key, Layer, Precision, Shape, Shapes, Trace


class Operation(NamedTuple):
    """One layer, ready to run alone."""

    node: Node
    operands: list[Array | None]  # None is an input that is left out
    opset: int


@dataclass
class Observation:
    """What a run of the model, or one piece of a run, showed."""

    shapes: dict[Key, Shape] = field(default_factory=dict)
    tensors: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    carried_bytes: int = 0  # what the run holds for its later pieces

    @classmethod
    def joined(cls, pieces: Iterable[Observation]) -> Observation:
        """All that the pieces of one run showed."""
        whole = cls()
        for piece in pieces:
            whole.shapes |= piece.shapes
            whole.tensors |= piece.tensors
            whole.outputs |= piece.outputs
        return whole


class Model(ABC):
    inputs: tuple[Input, ...]
    layers: tuple[Layer, ...]
    notes: tuple[str, ...] = ()
    native: str | None = None  # the framework whose own file this is
    seeded_weights = False

    @property
    @abstractmethod
    def precision(self) -> Precision:
        """The coarsest kind of number that it computes with."""

    @abstractmethod
    def trace(self, probes: Sequence[Shapes], measured: Mapping[Key, Shape] | None = None) -> Trace:
        """Every layer's sizes at each of the given input shapes."""

    @abstractmethod
    def pad_layers(self, trace: Trace) -> list[Layer]:
        """The layers that do nothing but pad."""

    @abstractmethod
    def observe(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str]
    ) -> Iterator[Observation]:
        """Run once, in pieces whose tensors are dropped as the next starts. Raises CannotRun."""

    @abstractmethod
    def computed_operands(self, layer: Layer) -> list[str]:
        """The tensors that a run must give before a layer can be run alone."""

    @abstractmethod
    def operation(self, layer: Layer, tensors: Mapping[str, Array]) -> Operation | None:
        """A layer with the operands that reached it, if it can be run alone."""

    def where_size_is_lost(self, layer: Layer, trace: Trace) -> str:
        """Words that follow "its size is unknown"."""
        return "until the model runs"

    def size_follows_data(self, layer: Layer, trace: Trace) -> bool:
        """Whether the size that one run shows for a layer may be another with other values."""
        return False

    def at(self, shapes: Shapes) -> Self:
        """The model to run at these input shapes."""
        return self
