"""A model's inputs and layers as every format describes them, and their sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, cast

from convcheck.geometry import Ints, Kernel, Padding, Windows

Shape = tuple[int | None, ...]  # None is a size that is not known
Shapes = Mapping[str, Shape]  # by input name
Precision = Literal["single", "half", "integer"]
Key = tuple[str, str]  # a tensor's identity: its subgraph's path ("" is the main graph) and name


def known(shape: Shape | None) -> Ints | None:
    """The shape, if every dimension of it is known."""
    return None if shape is None or None in shape else cast(Ints, shape)


def spell(shape: Sequence[object] | None) -> str:
    """A shape as reports write it, such as 1x3x?x?."""
    if shape is None:
        return "?"
    return "x".join("?" if n is None else str(n) for n in shape) or "scalar"


@lru_cache(maxsize=2**16)
def place(padding: Padding, kernel: Kernel, sizes: Ints) -> Windows:
    """`padding.windows`, remembered, since the same few layers recur at the same few sizes."""
    return padding.windows(kernel, sizes)


class Input(NamedTuple):
    """One of a model's inputs, as its file declares it."""

    name: str
    dims: tuple[int | str, ...] | None  # a dynamic dimension is its name, or ""; None is any rank
    dtype: str  # numpy's name; "" for what is not a numeric tensor


class Sized(NamedTuple):
    """A layer's shapes and kernel at one input size. Shapes are in the file's own layout."""

    input: Shape | None
    output: Shape | None
    kernel: Kernel | None


@dataclass(frozen=True, eq=False)
class Site:
    """Any node that a finding can name, such as a layer or a Pad."""

    name: str
    op: str
    output: str  # as the user knows it; in a Caffe net, several layers may write one blob
    key: Key  # of the tensor that it makes

    @property
    def scope(self) -> str:
        """The path of its subgraph; "" in the main graph."""
        return self.key[0]

    @property
    def tensor(self) -> str:
        """The name under which a run gives its output."""
        return self.key[1]


@dataclass(frozen=True, eq=False)
class Layer(Site):
    """A Conv or Pool layer as its file states it: a WindowLayer, GlobalPool or UnknownLayer."""

    _: KW_ONLY
    kernel: Kernel | None = None  # if the file states it; it may leave it to the weights' shape
    channels_last: bool = False

    @property
    def unsized(self) -> Sized:
        """What is known of it before any input size is."""
        return Sized(None, None, self.kernel)

    def spatial(self, shape: Shape | None) -> Ints | None:
        """A shape without its batch and channels, if all the rest is known."""
        return None if shape is None else known(shape[1:-1] if self.channels_last else shape[2:])

    def with_spatial(self, shape: Shape, sizes: Ints) -> Shape:
        return (shape[0], *sizes, shape[-1]) if self.channels_last else (*shape[:2], *sizes)

    def windows(self, sized: Sized) -> Windows | None:
        """Where its windows lie at one size, if a rule places them and the size is known."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowLayer(Layer):
    """A layer that slides a kernel, under a padding rule that frameworks may read otherwise."""

    padding: Padding
    opset: int = 0  # of an ONNX layer

    def windows(self, sized: Sized) -> Windows | None:
        sizes = self.spatial(sized.input)
        if sized.kernel is None or sizes is None:
            return None
        return place(self.padding, sized.kernel, sizes)


class GlobalPool(Layer):
    """A pool over its whole input, which every framework computes alike."""


@dataclass(frozen=True, eq=False, kw_only=True)
class UnknownLayer(Layer):
    """A layer that seems to have windows, and that no input size would let us judge."""

    reason: str


class Misfit(NamedTuple):
    """The first node whose operands do not fit together."""

    node: str
    reason: str
    position: int = 0  # how many nodes were traced up to it
    input_too_small: bool = False  # for its kernel; a runtime may crash on that

    def __str__(self) -> str:
        return f"{self.node}: {self.reason}"


class Fact(NamedTuple):
    """What is known of a tensor without running the model."""

    dtype: int = 0  # ONNX's code; 0 is unknown
    shape: Shape | None = None
    value: tuple[float, ...] | None = None  # flat; only of the small tensors that shapes come from


@dataclass
class Trace:
    """The sizes throughout a model, worked out for one or more sets of input shapes at once.

    Each set is a probe. Lists have one entry for each probe, and integers are positions among them.
    """

    probes: Sequence[Shapes]
    layers: list[list[Sized]]  # in the order of the model's layers
    misfits: dict[int, Misfit] = field(default_factory=dict)
    cramped: set[int] = field(default_factory=set)  # some kernel exceeds its padded input
    idle: dict[str, set[int]] = field(default_factory=dict)  # by subgraph: it cannot run
    tensors: dict[Key, list[Fact]] = field(default_factory=dict)  # a constant has one entry

    def valid(self, probe: int) -> bool:
        """Whether the model fits together at that probe."""
        return probe not in self.misfits and probe not in self.cramped

    def at(self, probe: int = 0) -> list[Sized]:
        """Every layer's sizes at one probe."""
        return [column[probe] for column in self.layers]
