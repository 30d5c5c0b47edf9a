"""What is known of one tensor at every probe: one fact for each, or a single one if all agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from convcheck.layers import Fact, Misfit
from convcheck.onnx_graph.facts import UNKNOWN

Column = list[Fact]
Misfits = dict[int, Misfit]  # by probe
ABSENT = [UNKNOWN]  # the column of a tensor that is left out, or was not reached
T = TypeVar("T")


def per_probe(column: list[T], probes: int) -> list[T]:
    """The column with an entry for each probe."""
    return column * probes if len(column) == 1 else column


def rows_of(columns: Sequence[Column], probes: int) -> list[tuple[Fact, ...]]:
    """The columns side by side: a row for each probe, or a single one if no column varies."""
    if all(len(column) == 1 for column in columns):
        return [tuple([column[0] for column in columns])]
    return list(zip(*[per_probe(column, probes) for column in columns], strict=True))
