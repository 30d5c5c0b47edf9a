"""Finds, among all of a dump's tensors in all their layouts, those nearest to an array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convcheck.formats.dump.tensors import Tensor
from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import Alignment, alignments, sample

_HUGE = 1e15  # its square is still a float32


class Likeness(NamedTuple):
    """A tensor in one layout, and how far a sample of it is from the array's."""

    error: float  # relative, and at most 2
    tensor: Tensor
    alignment: Alignment


class Catalogue:
    """Keeps a few cells of every tensor, so that a search reads none of them again."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        self.read = lru_cache(maxsize=8)(Tensor.read)
        self._by_size: dict[int, list[Tensor]] = defaultdict(list)
        self._tables: dict[Ints, tuple[list[tuple[Tensor, Alignment]], Array]] = {}
        for tensor in tensors:
            self._by_size[tensor.size].append(tensor)

    def nearest(self, x: Array, taken: Container[Tensor]) -> Iterator[Likeness]:
        """All of its size that are not taken, the nearest first."""
        if x.size not in self._by_size:
            return
        rows, table = self._table(x.shape)
        errors = _errors(_cells(x), table)
        for at in np.argsort(errors, kind="stable"):
            if rows[at][0] not in taken:
                yield Likeness(float(errors[at]), *rows[at])

    def _table(self, shape: Ints) -> tuple[list[tuple[Tensor, Alignment]], Array]:
        if shape not in self._tables:
            tensors = self._by_size[int(np.prod(shape))]
            rows = [(x, each) for x in tensors for each in alignments(shape, x.shape)]
            cells = [_cells_in(self.read(tensor), each) for tensor, each in rows]
            self._tables[shape] = rows, np.stack(cells)
        return self._tables[shape]


def distance(ours: Array, theirs: Array) -> float:
    """As `Likeness.error`, between two arrays of one shape."""
    return float(_errors(_cells(ours), _cells(theirs)[None])[0])


def _errors(cells: Array, table: Array) -> Array:
    sizes = np.maximum(np.linalg.norm(table, axis=1), np.linalg.norm(cells))
    return np.asarray(np.linalg.norm(table - cells, axis=1) / (sizes + 1e-30))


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
    return np.where(np.abs(cells.astype(float)) < _HUGE, cells, 0).astype(np.float32)
