"""Finds, among all of a dump's tensors in all their layouts, those nearest to an array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from convcheck.formats.dump.tensors import Tensor
from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import Alignment, alignments, sample

_HUGE, _TINY = 1e15, 1e-60


class Likeness(NamedTuple):
    """A tensor in one layout, and how far a sample of it is from the array's."""

    error: float  # relative, and at most 2
    tensor: Tensor
    alignment: Alignment


class _Table(NamedTuple):
    """A sample of each tensor of one size, in each layout that gives one shape."""

    rows: list[tuple[Tensor, Alignment]]
    cells: Array
    squares: Array  # the sum of them, in each row


class Catalogue:
    """Keeps a few cells of every tensor, so that a search reads none of them again."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        self.read = lru_cache(maxsize=8)(Tensor.read)
        self._by_size: dict[int, list[Tensor]] = defaultdict(list)
        self._tables: dict[Ints, _Table] = {}
        for tensor in tensors:
            self._by_size[tensor.size].append(tensor)

    def nearest(self, x: Array, taken: Container[Tensor]) -> Iterator[Likeness]:
        """All of its size that are not taken, the nearest first."""
        if x.size not in self._by_size:
            return
        rows, table, squares = self._table(x.shape)
        cells = _cells(x)
        # One product ranks them all; only those that are asked for are measured exactly.
        own = cells @ cells
        errors = (squares + own - 2 * (table @ cells)) / (np.maximum(squares, own) + _TINY)
        for at in np.argsort(errors.round(12), kind="stable"):
            if rows[at][0] not in taken:
                yield Likeness(_error(cells, table[at]), *rows[at])

    def _table(self, shape: Ints) -> _Table:
        if shape not in self._tables:
            tensors = self._by_size[prod(shape)]
            rows = [(x, each) for x in tensors for each in alignments(shape, x.shape)]
            cells = np.stack([_cells_in(self.read(tensor), each) for tensor, each in rows])
            self._tables[shape] = _Table(rows, cells, squares=np.square(cells).sum(1))
        return self._tables[shape]


def distance(ours: Array, theirs: Array) -> float:
    """As `Likeness.error`, between two arrays of one shape."""
    return _error(_cells(ours), _cells(theirs))


def spread(x: Array) -> float:
    """The `distance` of a constant. An offset in common must not make two tensors alike."""
    return distance(x, np.broadcast_to(x.mean(), x.shape))


def _error(a: Array, b: Array) -> float:
    return float(((a - b) @ (a - b) / (max(a @ a, b @ b) + _TINY)) ** 0.5)


def _cells(x: Array) -> Array:
    return _tamed(x.flat[sample(x.size)])


def _cells_in(theirs: Array, layout: Alignment) -> Array:
    """The same cells that `_cells(layout.apply(theirs))` gives, with nothing copied."""
    if not layout.shape:
        return _cells(theirs)
    index = np.unravel_index(sample(theirs.size), layout.shape)
    sizes = [layout.shape[axis] for axis in layout.ours]
    at = np.ravel_multi_index([index[axis] for axis in layout.ours], sizes)
    return _tamed(theirs.transpose(layout.theirs).flat[at])


def _tamed(cells: Array) -> Array:
    """A sample only sorts, so it can do without masks and overflows."""
    return np.where(np.abs(cells.astype(float)) < _HUGE, cells, 0).astype(float)
