"""The input sizes at which a model goes through toolchains, and the search at each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from convcheck import limits
from convcheck.checking.measuring.bench import Bench
from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.subject import Subject
from convcheck.layers import Shapes
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.covering import covering


class SizesToRun:
    """Read `shapes`, of which the base comes first, and `notes`, which say if they are too few."""

    def __init__(self, sizes: AllSizes, benches: Sequence[Bench]) -> None:
        wanted, self._benches = covering(sizes), benches
        self.shapes, self.notes = wanted[: limits.TOOLCHAIN_SIZES], list[str]()
        if len(wanted) > len(self.shapes):
            self.notes.append(
                f"Its strides take {len(wanted)} input sizes to meet every remainder, of which"
                f" {len(self.shapes)} were run. Name the size that you ship with --input-shape."
            )
        # A toolchain that needs fixed sizes is given a batch of 1, and may know no other.
        self._batching = [bench for bench in benches if bench.toolchain.dynamic]
        self._larger_batch = _with_batch_of_two(sizes) if self._batching else None
        if self._larger_batch and self._larger_batch not in self.shapes:
            self.shapes.append(self._larger_batch)

    def search(self, subject: Subject) -> list[Search]:
        """One for each toolchain that is to run at the subject's size."""
        again = subject.shapes == self._larger_batch
        benches = self._batching if again else self._benches
        search = partial(Search, subject=subject, layers_are_known=again)
        return benches[0].workers.map(search, benches)


def _with_batch_of_two(sizes: AllSizes) -> Shapes | None:
    """The base size with two samples, if the model's batch is open and it fits together so."""
    shapes = sizes.space.base
    for batch in sizes.space.batches:
        shapes = batch.set(shapes, 2)
    return shapes if sizes.space.batches and sizes.model.trace([shapes]).valid(0) else None
