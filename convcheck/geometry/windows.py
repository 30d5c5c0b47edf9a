"""A Conv or Pool layer as rows of windows, and when two such layers are the same function."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from fractions import Fraction
from functools import lru_cache
from math import prod
from typing import NamedTuple, Protocol

Ints = tuple[int, ...]
AXIS_NAMES = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def trunc_div(a: int, b: int) -> int:
    """Division as C rounds it, toward zero."""
    return a // b if a >= 0 else ceil_div(a, b)


class Kind(StrEnum):
    """What a layer computes from each window."""

    CONV = "convolution"
    DECONV = "transposed convolution"
    MAX = "max pool"
    AVERAGE = "average pool"
    NORM = "Lp pool"

    @property
    def pools(self) -> bool:
        return self not in (Kind.CONV, Kind.DECONV)


class Axis(NamedTuple):
    """The windows along one spatial axis.

    In a transposed convolution the windows lie on the output, and the pads are crops.
    """

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0
    output: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def slack(self) -> int:
        """How far a window can slide inside the padded input."""
        return self.size + self.before + self.after - self.extent

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input; negative if it stops short."""
        return (self.output - 1) * self.stride + self.extent - self.before - self.size

    @property
    def uncropped(self) -> int:
        """The output size of a transposed convolution before any crop."""
        return (self.size - 1) * self.stride + self.extent

    def padded(self, before: int, after: int) -> Axis:
        return Axis(self.size, self.kernel, self.stride, self.dilation, before, after)

    def giving(self, output: int) -> Axis:
        """The same axis with this output size."""
        return Axis(*self[:6], output)

    def floored(self) -> Axis:
        return self.giving(self.slack // self.stride + 1)

    def truncated(self) -> Axis:
        """Round as C does, which finds a window even in an input that is a little too small."""
        return self.giving(trunc_div(self.slack, self.stride) + 1)

    def ceiled(self, *, clip: bool) -> Axis:
        """Round up. With `clip`, drop a last window that starts past the input."""
        last = ceil_div(self.slack, self.stride)
        if clip and last * self.stride >= self.size + self.before:
            last -= 1
        return self.giving(last + 1)

    def same_total(self) -> int:
        """The padding that gives ceil(size / stride) windows; negative if cells are spare."""
        return (ceil_div(self.size, self.stride) - 1) * self.stride + self.extent - self.size

    def split(self, total: int, *, odd_first: bool = False) -> Axis:
        """Share a padding between the two sides. The odd cell goes last, unless `odd_first`."""
        before = ceil_div(total, 2) if odd_first else total // 2
        return self.padded(before, total - before)

    def taps(self, window: int, low: int, high: int) -> tuple[range, range]:
        """The kernel taps of one window that fall in [low, high), and the cells under them."""
        start = window * self.stride - self.before
        first = max(0, ceil_div(low - start, self.dilation))
        stop = min(self.kernel, ceil_div(high - start, self.dilation))
        cells = range(start + first * self.dilation, start + stop * self.dilation, self.dilation)
        return range(first, stop), cells


class Kernel(NamedTuple):
    """What every framework carries over unchanged."""

    kind: Kind
    size: Ints
    stride: Ints
    dilation: Ints

    def over(self, sizes: Ints) -> Iterator[Axis]:
        """Unpadded axes at an input size, for a `Padding` to complete."""
        return map(Axis, sizes, self.size, self.stride, self.dilation)

    def extent(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def settled(self, axis: int) -> int:
        """From this input size up, a layer's verdicts repeat with its stride."""
        if not self.kind.pools:
            return self.extent(axis)
        # A pool's lone window may cover the whole input, wherever it starts.
        return self.extent(axis) + self.stride[axis]

    def representative(self, axis: int, size: int) -> int:
        """The smallest input size that is sure to get the same verdicts as `size`."""
        settled = self.settled(axis)
        return size if size < settled else settled + (size - settled) % self.stride[axis]


class Windows(NamedTuple):
    """A whole layer at one input size."""

    kind: Kind
    axes: tuple[Axis, ...]
    counts_padding: bool = False  # whether an average's divisor includes the declared pads

    @property
    def kernel(self) -> Kernel:
        _, size, stride, dilation, *_ = zip(*self.axes, strict=True)
        return Kernel(self.kind, size, stride, dilation)

    @property
    def sizes(self) -> Ints:
        return tuple([axis.size for axis in self.axes])

    @property
    def outputs(self) -> Ints:
        return tuple([axis.output for axis in self.axes])

    @property
    def padded(self) -> bool:
        return any(axis.before or axis.after for axis in self.axes)

    @property
    def dilated(self) -> bool:
        return any(axis.dilation > 1 and axis.kernel > 1 for axis in self.axes)

    @property
    def fits(self) -> bool:
        """Whether the padded input holds the kernel, and the output is not empty."""
        slides = self.kind is not Kind.DECONV
        return all(axis.output > 0 and not (slides and axis.slack < 0) for axis in self.axes)

    def divisor(self, axis: Axis, window: int) -> int:
        """One axis's factor of an average's divisor."""
        before, after = (axis.before, axis.after) if self.counts_padding else (0, 0)
        return len(axis.taps(window, -before, axis.size + after)[0])

    def reads(self, axis: Axis, window: int) -> tuple[range, ...]:
        """What one window computes from. Only convolutions tell their taps apart."""
        reach = axis.output if self.kind is Kind.DECONV else axis.size
        taps, cells = axis.taps(window, 0, reach)
        return (cells,) if self.kind.pools else (cells, taps)


class Padding(Protocol):
    """One framework's settings for a layer: a frozen dataclass that places the windows."""

    def __hash__(self) -> int: ...

    def windows(self, kernel: Kernel, sizes: Ints) -> Windows: ...


def telling_windows(kind: Kind, ours: Axis, theirs: Axis) -> list[int]:
    """Windows near either edge, and one beyond. Those in between behave like that one."""
    count, reach = ours.size, max(abs(ours.before), abs(theirs.before))
    if kind is not Kind.DECONV:
        count, reach = ours.output, max(reach, ours.overhang, theirs.overhang)
    edge = min(count, reach // ours.stride + 2)
    return [*range(edge), *range(max(edge, count - edge), count)]


def same_cells(ours: Windows, theirs: Windows) -> bool:
    """The same output size, and every output reads the same cells with the same taps."""
    if ours.outputs != theirs.outputs:
        return False
    return all(
        ours.reads(a, i) == theirs.reads(b, i)
        for a, b in zip(ours.axes, theirs.axes, strict=True)
        if a.before != b.before
        for i in telling_windows(ours.kind, a, b)
    ) or (_reads_nothing(ours) and _reads_nothing(theirs))


@lru_cache(maxsize=2**12)
def exact(ours: Windows, theirs: Windows) -> bool:
    """Whether two layers with one kernel compute the same function."""
    if ours == theirs:
        return True
    if not same_cells(ours, theirs):
        return False
    return ours.kind is not Kind.AVERAGE or _reads_nothing(ours) or _same_divisors(ours, theirs)


def _reads_nothing(layer: Windows) -> bool:
    return any(
        not any(layer.reads(axis, i)[0] for i in telling_windows(layer.kind, axis, axis))
        for axis in layer.axes
    )


def _same_divisors(ours: Windows, theirs: Windows) -> bool:
    # A divisor is a product over the axes, so a constant ratio on one may cancel another's.
    ratios = [
        {
            Fraction(ours.divisor(a, i), theirs.divisor(b, i))
            for i in telling_windows(ours.kind, a, b)
            if ours.reads(a, i)[0]
        }
        for a, b in zip(ours.axes, theirs.axes, strict=True)
    ]
    return all(len(axis) == 1 for axis in ratios) and prod(min(axis) for axis in ratios) == 1
