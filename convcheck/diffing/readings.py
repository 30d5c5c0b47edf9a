"""How to lay the outputs of any run beside each other, as one replay has shown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from convcheck.onnx_graph.facts import Array
from convcheck.replay import outputs
from convcheck.replay.alignment import Alignment, rebatched
from convcheck.replay.rounded_constants import widest
from convcheck.replay.walk import Replay
from convcheck.running.quantisation import Grid
from convcheck.running.recording import as_numbers


class Reading(NamedTuple):
    """One pair of outputs. Each tuple has the source's and then the port's."""

    names: tuple[str, str]
    grids: tuple[Grid | None, Grid | None]
    batches: tuple[int, int]
    alignment: Alignment

    def aligned(self, *runs: Mapping[str, object]) -> tuple[Array, Array]:
        """Both as real numbers, and in the source's layout if they are of one size."""
        ours, theirs = (
            _real(run[name], grid)
            for run, name, grid in zip(runs, self.names, self.grids, strict=True)
        )
        if ours.size != theirs.size:
            theirs = rebatched(theirs, own=self.batches[1], other=self.batches[0])
        ranks = len(self.alignment.ours), len(self.alignment.theirs)
        if ours.size == theirs.size and (ours.ndim, theirs.ndim) == ranks:
            theirs = self.alignment._replace(shape=ours.shape).apply(theirs)
        return ours, theirs


def _real(value: object, grid: Grid | None) -> Array:
    array = as_numbers(value)
    return grid.decode(array) if grid and array.dtype.kind in "iu" else widest(array)


def readings(replay: Replay, batches: tuple[int, int]) -> dict[str, Reading]:
    """By the source's name, for the outputs whose shapes agree."""
    found = {}
    for a, b in replay.outputs.items():
        ours, theirs = replay.pairing.source.outputs[a], replay.pairing.port.outputs[b]
        if match := outputs.end_to_end(replay.pairing, ours, theirs):
            found[a] = Reading((a, b), (ours.grid, theirs.grid), batches, match.alignment)
    return found
