"""The frozen types that readers produce and everything else consumes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, cast

from convcheck.geometry import Ints, Kernel, Padding, Windows

Shape = tuple[int | None, ...]
Shapes = Mapping[str, Shape]  # by input name
Precision = Literal["single", "half", "integer"]
Key = tuple[str, str]  # a tensor's identity: its subgraph path and its name


def known(shape: Shape | None) -> Ints | None:
    """The shape, if every dimension of it is known."""
    return None if shape is None or None in shape else cast(Ints, shape)


def spell(shape: Sequence[object] | None) -> str:
    if shape is None:
        return "?"
    return "x".join("?" if n is None else str(n) for n in shape) or "scalar"


@lru_cache(maxsize=2**16)
def place(padding: Padding, kernel: Kernel, sizes: Ints) -> Windows:
    return padding.windows(kernel, sizes)


class Input(NamedTuple):
    name: str
    dims: tuple[int | str, ...] | None  # a dynamic dimension is its name, or ""
    dtype: str  # numpy's name; "" for what is not a numeric tensor


class Sized(NamedTuple):
    """A layer at one input size. Shapes are in the file's own layout."""

    input: Shape | None
    output: Shape | None
    kernel: Kernel | None


@dataclass(frozen=True, eq=False)
class Layer:
    """A Conv or Pool layer as its file states it."""

    name: str
    op: str
    output: str
    key: Key
    padding: Padding | None = None  # None for a global pool, and for what cannot be judged
    kernel: Kernel | None = None  # None also where only the weights' shape gives it
    channels_last: bool = False
    opset: int = 0  # of an ONNX layer
    obstacle: str | None = None  # why no size would let it be judged

    @property
    def scope(self) -> str:
        return self.key[0]

    @property
    def unsized(self) -> Sized:
        return Sized(None, None, self.kernel)

    def spatial(self, shape: Shape | None) -> Ints | None:
        return None if shape is None else known(shape[1:-1] if self.channels_last else shape[2:])

    def with_spatial(self, shape: Shape, sizes: Ints) -> Shape:
        return (shape[0], *sizes, shape[-1]) if self.channels_last else (*shape[:2], *sizes)

    def windows(self, sized: Sized) -> Windows | None:
        sizes = self.spatial(sized.input)
        if self.padding is None or sized.kernel is None or sizes is None:
            return None
        return place(self.padding, sized.kernel, sizes)


class Misfit(NamedTuple):
    """The first node whose operands do not fit together."""

    node: str
    reason: str
    position: int = 0

    def __str__(self) -> str:
        return f"{self.node}: {self.reason}"


class Fact(NamedTuple):
    """What is known of a tensor without running the model."""

    dtype: int = 0  # ONNX's code; 0 is unknown
    shape: Shape | None = None
    value: tuple[float, ...] | None = None  # flat; only of the small tensors that shapes come from


@dataclass
class Trace:
    """Sizes through a model at many input sizes at once. Each list has one entry a probe."""

    probes: Sequence[Shapes]
    layers: list[list[Sized]]
    misfits: dict[int, Misfit] = field(default_factory=dict)
    cramped: set[int] = field(default_factory=set)  # a kernel exceeds its padded input
    idle: dict[str, set[int]] = field(default_factory=dict)  # by subgraph: it cannot run
    tensors: dict[Key, list[Fact]] = field(default_factory=dict)  # a constant has one entry

    def valid(self, probe: int) -> bool:
        return probe not in self.misfits and probe not in self.cramped

    def at(self, probe: int = 0) -> list[Sized]:
        return [column[probe] for column in self.layers]
