"""Runs the user's further samples through toolchains, and picks those that deserve a search."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from convcheck import limits
from convcheck.checking.measuring import reference
from convcheck.checking.measuring.bench import Bench, save_inputs
from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.parts import Part
from convcheck.errors import CannotRun
from convcheck.onnx_graph.facts import Array
from convcheck.running.repeated_run import RepeatedRun
from convcheck.running.samples import Batch, Progress, Samples

_MOST_SUSPECTS = 2  # in one toolchain: the worst may be only rounding that the model magnifies


Feeds = Mapping[str, Array]


class AllSamples:
    """Making one does all the work. `searches` are of the first batch. Raises CannotRun."""

    def __init__(
        self, searches: Sequence[Search], samples: Samples, progress: Progress | None
    ) -> None:
        self._searches, self._samples = searches, samples
        self._subject, self._workers = searches[0].subject, searches[0].bench.workers
        # For each batch that a toolchain has run, by its position.
        self._badness: dict[Bench, dict[int, float]] = {x.bench: {0: 0} for x in searches}
        self._done = 1
        first = {name: self._subject.values[name] for name in self._subject.shapes}
        later = ({**first, **batch.arrays} for batch in islice(samples.batches(), 1, None))
        for _, alike in groupby(later, key=lambda feeds: [x.shape for x in feeds.values()]):
            while self._run_some(alike):  # each turn takes the next few
                if progress:
                    progress(min(self._done * samples.batch, samples.count), samples.count)

    def count(self, bench: Bench) -> int:
        """How many samples a toolchain has run. One that fails ends its job."""
        return min(len(self._badness[bench]) * self._samples.batch, self._samples.count)

    def suspects(self) -> Iterator[tuple[Batch, list[Bench]]]:
        """The batches on which outputs differ most, each with the toolchains where they do."""
        worst = {bench: _worst(figures) for bench, figures in self._badness.items()}
        last = max((at for each in worst.values() for at in each), default=-1)
        for at, batch in enumerate(islice(self._samples.batches(), last + 1)):
            if benches := [bench for bench in worst if at in worst[bench]]:
                yield batch, benches

    def _run_some(self, alike: Iterator[Feeds]) -> bool:
        """As many of one size as may share a conversion. False if none was left."""
        if (feeds := next(alike, None)) is None:
            return False
        values = reference.run(self._subject.graph, feeds)
        parts = [self._subject.whole(x.runs_dynamic, values) for x in self._searches]
        size = sum(x.nbytes for x in values.values()) * (1 + len(parts))
        more = islice(alike, limits.SAMPLE_BYTES // (size or 1))
        with self._workers.folder() as folder:
            saved = _saved(parts[0], chain([feeds], more), folder)
            jobs = list(zip(self._badness, parts, strict=True))
            found = self._workers.map(partial(_badness_of_each, saved), jobs)
        for figures, new in zip(self._badness.values(), found, strict=True):
            figures.update(enumerate(new, self._done))
        self._done += len(saved)
        return True


def _saved(part: Part, all_feeds: Iterable[Feeds], parent: Path) -> list[Path]:
    """A folder for each run, with its inputs and the reference's outputs, so that none is held."""
    try:
        run = RepeatedRun(part.graph, part.trace, as_stored=True, optimise=False)
    except CannotRun:
        run = RepeatedRun(part.graph, part.trace, as_stored=False, optimise=False)
    folders: list[Path] = []
    for feeds in all_feeds:
        folders.append(folder := parent / str(len(folders)))
        folder.mkdir()
        save_inputs(folder, [feeds[name] for name in part.inputs])
        outputs = run(feeds)
        for at, name in enumerate(part.outputs):
            if name in part.values:
                np.save(folder / f"expected{at}.npy", outputs[name])
    return folders


def _badness_of_each(folders: Sequence[Path], where: tuple[Bench, Part]) -> list[float]:
    """0 for a run whose outputs are plainly equal, and else their relative error."""
    bench, part = where
    figures = []
    for turn, (ending, outputs) in enumerate(bench.jobs(part, folders)):
        files = enumerate(folders[turn] / f"expected{at}.npy" for at in range(len(part.outputs)))
        expected = {part.outputs[at]: np.load(file) for at, file in files if file.exists()}
        trial = bench.judged(replace(part, values=expected), ending, outputs, rounding=None)
        figures.append((trial.agreement.relative or math.inf) if trial.rule else 0)
    return figures


def _worst(figures: Mapping[int, float]) -> list[int]:
    differing = (at for at, figure in figures.items() if figure)
    return sorted(differing, key=lambda at: -figures[at])[:_MOST_SUSPECTS]
