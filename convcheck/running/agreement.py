"""How well two models agree on one output, over any number of samples."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.results.check import WorstSample
from convcheck.running import measures

_COSINE_DIGITS = 6  # beyond them lies float32's rounding, and the error ranks the samples


class Badness(NamedTuple):
    """How far one sample's outputs are apart, in an order that sorts the worst last."""

    turned: float  # 1 less the cosine
    error: float  # over the sample's largest value; infinite for another shape, or NaN


class Agreement:
    """Running figures. All that it keeps of a sample is its cosine."""

    def __init__(self) -> None:
        self.worst: WorstSample | None = None
        self.comparable = True  # no sample had another shape, or NaN in one model
        self.largest_error, self._scale = 0.0, 0.0
        self._badness = Badness(-1, -1)
        self._cosines = array("d")
        self._same_class, self._classified = 0.0, 0

    def add(self, labels: Sequence[str], batch: int, ours: Array, theirs: Array) -> list[Badness]:
        """One run's outputs, of whose `batch` the samples with `labels` come first."""
        return [self._add(*each) for each in _by_sample(labels, batch, ours, theirs)]

    def _add(self, label: str, ours: Array, theirs: Array) -> Badness:
        largest, relative = measures.largest_error(ours, theirs)
        cosine = None
        if largest is None or relative is None:
            self.comparable, badness = False, Badness(math.inf, math.inf)
        else:
            self.largest_error = max(self.largest_error, largest)
            self._scale = max(self._scale, measures.scale(ours))
            cosine = measures.centred_cosine(ours, theirs) if ours.dtype.kind == "f" else None
            turned = 0 if cosine is None else round(1 - cosine, _COSINE_DIGITS)
            badness = Badness(turned, relative)
        if cosine is not None:
            self._cosines.append(cosine)
        scores = ours.shape == theirs.shape and ours.size and ours.dtype.kind != "b"
        if scores and (share := measures.top1_agreement(ours, theirs)) is not None:
            self._same_class += share
            self._classified += 1
        if badness > self._badness:
            self._badness, self.worst = badness, WorstSample(label, cosine, relative)
        return badness

    @property
    def relative_error(self) -> float:
        return self.largest_error / (self._scale or 1)

    @property
    def cosine(self) -> float | None:
        """The median over the samples, each with its mean removed."""
        return float(np.median(self._cosines)) if self._cosines else None

    @property
    def top1_agreement(self) -> float | None:
        return self._same_class / self._classified if self._classified else None

    @property
    def badness(self) -> Badness:
        """The worst sample's."""
        return self._badness


def _by_sample(
    labels: Sequence[str], batch: int, ours: Array, theirs: Array
) -> Iterator[tuple[str, Array, Array]]:
    """An output with no batch axis, such as a list of boxes, stands for its whole run."""
    if ours.shape == theirs.shape and ours.shape[:1] == (batch,):
        for at, label in enumerate(labels):
            yield label, ours[at : at + 1], theirs[at : at + 1]
    else:
        yield labels[0] if len(labels) == 1 else f"{labels[0]} to {labels[-1]}", ours, theirs
