"""The ways in which a tensor of the port may be one of the source's, in another layout."""

from __future__ import annotations

from functools import lru_cache
from itertools import islice, permutations
from math import prod
from typing import NamedTuple

import numpy as np

from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array

_SAMPLE = 256  # cells on which most pairs of tensors are turned away, unread
_MOST_ORDERS = 120  # all those of five axes


class Alignment(NamedTuple):
    """Two tensors have the same cells in the same order, once each has its axes in its order."""

    ours: Ints
    theirs: Ints
    shape: Ints  # that the port's tensor then has, in the source's layout

    def apply(self, theirs: Array) -> Array:
        """The port's tensor in the source's layout."""
        ordered = theirs.transpose(self.theirs).reshape([self.shape[axis] for axis in self.ours])
        return ordered.transpose(np.argsort(self.ours))

    @property
    def swaps_axes(self) -> bool:
        """Whether it does more than move the channels, as by swapping height and width."""
        usual = (self.ours in _moves(len(self.ours)), self.theirs in _moves(len(self.theirs)))
        return not all(usual)

    def keeps_axes(self, theirs: Ints) -> bool:
        """Whether it only moves the axes of a tensor of that shape, and splits or joins none."""
        return _sizes(self.shape, self.ours) == _sizes(theirs, self.theirs)

    def samples(self, ours: Array, theirs: Array) -> tuple[Array, Array]:
        """A few of the same cells of each."""
        at = sample(ours.size)
        return ours.transpose(self.ours).flat[at], theirs.transpose(self.theirs).flat[at]


@lru_cache(maxsize=256)
def sample(size: int) -> Array:
    if size <= _SAMPLE:
        return np.arange(size)
    return np.random.default_rng(0).integers(size, size=_SAMPLE)


def _moves(rank: int) -> list[Ints]:
    """No change, and the channels moved last or first."""
    plain = tuple(range(rank))
    return [plain, (0, *plain[2:], 1), (0, rank - 1, *plain[1:-1])] if rank > 2 else [plain]


def _long_axes(shape: Ints, order: Ints) -> Ints:
    return tuple(axis for axis in order if shape[axis] != 1)


def _sizes(shape: Ints, order: Ints) -> Ints:
    return tuple(shape[axis] for axis in _long_axes(shape, order))


@lru_cache(maxsize=4096)
def alignments(ours: Ints, theirs: Ints, strict: bool = False) -> tuple[Alignment, ...]:
    """For tensors of these shapes, the plainest first.

    Inner tensors may have any order and shape. A `strict` one is an output, which may differ only
    by axes of size 1, and by where its channels lie.
    """
    if prod(ours) != prod(theirs):
        return ()
    a, b = _moves(len(ours)), _moves(len(theirs))
    options = [(a[0], order) for order in b] + [(order, b[0]) for order in a[1:]]
    same_axes = sorted(_sizes(ours, a[0])) == sorted(_sizes(theirs, b[0]))
    if same_axes and not strict:
        options += [(a[0], order) for order in islice(permutations(b[0]), _MOST_ORDERS)]
    if same_axes or strict:
        fitting = [(p, q) for p, q in options if _sizes(ours, p) == _sizes(theirs, q)]
        options = fitting if strict else [*fitting, options[0]]
    distinct: dict[tuple[Ints, Ints], Alignment] = {}
    for p, q in options:
        distinct.setdefault((_long_axes(ours, p), _long_axes(theirs, q)), Alignment(p, q, ours))
    return tuple(distinct.values())


def reshapings(ours: Ints, theirs: Ints) -> list[Alignment]:
    """The ways to take a tensor of another shape as it is, those that change fewest sizes first."""
    plain, *_ = moves = _moves(len(theirs))
    options = [Alignment(plain, order, tuple(theirs[axis] for axis in order)) for order in moves]
    if len(ours) != len(theirs) or any(each.shape == ours for each in options):
        return []
    return sorted(options, key=lambda each: sum(map(int.__ne__, ours, each.shape)))


def rebatched(x: Array, own: int, other: int) -> Array:
    """A tensor of a run whose samples are all the same, as if the batch had been `other`."""
    if own == other or not x.ndim or len(x) % own:
        return x
    return np.concatenate([x[: len(x) // own]] * other)
