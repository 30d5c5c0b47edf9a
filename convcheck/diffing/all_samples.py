"""Runs every sample through both models, for their outputs, and picks those worth a replay."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from convcheck.diffing.comparison import Comparison, Outcome
from convcheck.diffing.feeding import Feeder
from convcheck.diffing.given_data import Fitted
from convcheck.errors import about
from convcheck.formats.model import Model, Runner
from convcheck.onnx_graph.facts import Array
from convcheck.replay.steps import is_constant
from convcheck.results.diff import OutputPair
from convcheck.running.agreement import Agreement
from convcheck.running.samples import Batch, Progress, Samples


class Pick(NamedTuple):
    """A run that stood out."""

    rank: tuple[float, ...]
    label: str
    feeder: Feeder


class AllSamples:
    """One pass over the user's data. Making it does all the work."""

    def __init__(
        self, comparison: Comparison, first: Outcome, data: Fitted, progress: Progress | None
    ) -> None:
        """`first` is the replay of the first run, which showed what belongs together."""
        self._agreements = {name: Agreement() for name in first.readings}
        self._picks: dict[object, Pick] = {}
        self._first = first
        feeder, plan = comparison.feeder, first.result.inputs
        sides = feeder.source, feeder.converted
        runs = [_Run(*each) for each in zip(sides, comparison.criteria.labels, strict=True)]
        done = 0
        batch = (data.source if data.source.count > 1 else data.converted).batch
        # Where the two batches differ, a run holds one sample throughout.
        step = 1 if feeder.feeds(plan).batches else batch
        both = zip(_batches(data.source, step), _batches(data.converted, step), strict=False)
        for ours, theirs in both:
            labels = ours.labels if data.source.count > 1 else theirs.labels
            fed = replace(feeder, data=ours.arrays, converted_data=theirs.arrays)
            with about(f"sample {labels[0]}"):
                feeds = fed.feeds(fed.plan_for_its_data(plan))
                outputs = runs[0](feeds.source), runs[1](feeds.converted)
            size = max((pair.source_shape for pair in feeds.pairs), key=len)
            self._add(labels, size[0] if len(size) > 1 else 1, outputs, fed)
            done += len(labels)
            if progress:
                progress(done, data.count)

    def _add(
        self,
        labels: tuple[str, ...],
        batch: int,
        outputs: tuple[Mapping[str, object], Mapping[str, object]],
        feeder: Feeder,
    ) -> None:
        telling = 0
        for name, reading in self._first.readings.items():
            ours, theirs = reading.aligned(*outputs)
            found = self._agreements[name].add(labels, batch, ours, theirs)
            for label, badness in zip(labels, found, strict=False):
                self._offer("cosine", Pick(badness, label, feeder))
                # Each output has its own, since the noise of one may dwarf a fault in another.
                self._offer(("error", name), Pick((badness.error,), label, feeder))
            if any(self._first.untested.gaps):
                telling += not is_constant(ours) and bool(np.isfinite(ours).all())
        if telling:  # the first sample may be one in which a detector finds nothing
            self._offer("telling", Pick((telling,), labels[0], feeder))

    def _offer(self, kind: object, pick: Pick) -> None:
        if kind not in self._picks or pick.rank > self._picks[kind].rank:
            self._picks[kind] = pick

    @property
    def picks(self) -> list[Pick]:
        """The worst first, and each run once."""
        distinct: dict[int, Pick] = {}
        for pick in (pick for pick in self._picks.values() if any(pick.rank)):
            distinct.setdefault(id(pick.feeder), pick)
        return list(distinct.values())

    @property
    def cosines(self) -> dict[str, float | None]:
        return {name: each.cosine for name, each in self._agreements.items()}

    def over_all(self, pair: OutputPair) -> OutputPair:
        """An output's figures, in place of those of one run."""
        if (found := self._agreements.get(pair.source)) is None:
            return pair
        return replace(
            pair,
            max_abs_error=found.largest_error if found.comparable else None,
            relative_error=found.relative_error if found.comparable else None,
            cosine=found.cosine,
            top1_agreement=found.top1_agreement,
            worst_sample=found.worst,
        )


def _batches(samples: Samples, step: int) -> Iterator[Batch]:
    return samples.batches(step) if samples.count > 1 else repeat(Batch((), samples.first))


class _Run:
    """A model's outputs, from a runner that is made again only for other input shapes."""

    def __init__(self, model: Model, label: str) -> None:
        self._model, self._label = model, label
        self._shapes: object = None
        self._runner: Runner | None = None

    def __call__(self, feeds: Mapping[str, Array]) -> Mapping[str, object]:
        shapes = {name: x.shape for name, x in feeds.items()}
        with about(self._label):
            if self._runner is None or shapes != self._shapes:
                self._shapes, self._runner = shapes, self._model.at(shapes).runner(shapes)
            return self._runner(feeds)
