"""Finds, among all of a dump's tensors in all their layouts, those nearest to an array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from math import inf, prod
from typing import NamedTuple

import numpy as np

from convcheck.formats.dump.tensors import Tensor, plain_name
from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import Alignment, alignments, sample

_HUGE, _TINY = 1e15, 1e-60
_RADII = (1e-5, 2e-3, inf)  # relative errors: of float32, of half precision, and any


class Likeness(NamedTuple):
    """A tensor in one layout, and how far a sample of it is from the array's."""

    error: float  # relative, and at most 2
    tensor: Tensor
    alignment: Alignment


class _Table:
    """A sample of each tensor of one size, in each layout that gives one shape."""

    def __init__(self, rows: list[tuple[Tensor, Alignment]], cells: Array) -> None:
        self.rows, self._cells, self._squares = rows, cells, np.square(cells).sum(1)
        # Two samples that are near each other are no further apart along any one direction.
        direction = np.random.default_rng(0).standard_normal(cells.shape[1])
        self._direction = direction / (np.linalg.norm(direction) or 1)
        along = cells @ self._direction
        self._order = np.argsort(along)
        self._along = along[self._order]

    def within(self, radius: float, cells: Array) -> list[int]:
        """The rows whose error is at most the radius, the nearest first."""
        own = cells @ cells
        rows, table = np.arange(len(self.rows)), self._cells
        if radius < 1:
            along, reach = cells @ self._direction, radius / (1 - radius) * own**0.5 + _TINY
            start, end = np.searchsorted(self._along, [along - reach, along + reach])
            rows = np.sort(self._order[start:end])
            table = table[rows]
        # One product ranks them all; only those that are asked for are measured exactly.
        squares = self._squares[rows]
        errors = (squares + own - 2 * (table @ cells)) / (np.maximum(squares, own) + _TINY)
        ranks = np.argsort(errors.round(12), kind="stable")
        return list(rows[ranks[errors[ranks] <= radius**2]].tolist())

    def likeness(self, row: int, cells: Array) -> Likeness:
        return Likeness(_error(cells, self._cells[row]), *self.rows[row])


class Catalogue:
    """Keeps a few cells of every tensor, so that a search reads none of them again."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        self.read = lru_cache(maxsize=8)(Tensor.read)
        self._by_size: dict[int, list[Tensor]] = defaultdict(list)
        self._tables: dict[Ints, _Table] = {}
        self.places = {tensor: at for at, tensor in enumerate(tensors)}
        self.by_name: dict[str, list[Tensor]] = defaultdict(list)
        for tensor in tensors:
            self.by_name[plain_name(tensor.name)].append(tensor)
            self._by_size[tensor.size].append(tensor)

    def nearest(
        self, x: Array, taken: Container[Tensor], within: float = inf
    ) -> Iterator[Likeness]:
        """All of its size that are not taken, the nearest first. It may stop beyond `within`."""
        if x.size not in self._by_size:
            return
        table, cells, given = self._table(x.shape), _cells(x), set[int]()
        # Most searches end with a tensor that is all but equal, so those are looked for first.
        for radius in _RADII:
            for at in table.within(radius, cells):
                if at not in given and table.rows[at][0] not in taken:
                    given.add(at)
                    yield table.likeness(at, cells)
            if radius >= within:
                return

    def likenesses(self, x: Array, tensor: Tensor) -> list[Likeness]:
        """One tensor in each layout that gives the array's shape."""
        layouts = alignments(x.shape, tensor.shape)
        errors = (_error(_cells(x), _cells_in(self.read(tensor), each)) for each in layouts)
        return [Likeness(e, tensor, each) for e, each in zip(errors, layouts, strict=True)]

    def _table(self, shape: Ints) -> _Table:
        if shape not in self._tables:
            tensors = self._by_size[prod(shape)]
            rows = [(x, each) for x in tensors for each in alignments(shape, x.shape)]
            cells = np.stack([_cells_in(self.read(tensor), each) for tensor, each in rows])
            self._tables[shape] = _Table(rows, cells)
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
