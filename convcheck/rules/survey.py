"""A dynamic model's layers over all its sizes: where each drifts, and which sizes are left."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from convcheck.geometry import Framework
from convcheck.layers import Layer, Trace
from convcheck.readers.model import Model
from convcheck.results import Sizes
from convcheck.rules.verdict import Panel, verdict_at
from convcheck.sizes import patterns
from convcheck.sizes.cases import Box, cases, intersect, merge
from convcheck.sizes.space import Space
from convcheck.sizes.sweep import Line


class Sighting(NamedTuple):
    """A layer has a finding for a framework, or for the file itself, at this size."""

    framework: Framework | None
    trace: Trace
    when: str | None


class Survey:
    def __init__(self, model: Model, panel: Panel, space: Space, lines: Sequence[Line]) -> None:
        self.model, self.panel, self.space, self.lines = model, panel, space, lines
        self.safe: list[Box] | None = [tuple(frozenset(line.layers) for line in lines)]
        self._witnesses = {space.home: space.trace}
        self._when = cache(partial(patterns.when, lines))

    @property
    def sizes(self) -> Sizes | None:
        return patterns.summarise(self.lines, self.safe, self.space.home) if self.lines else None

    def sightings(self, at: int, layer: Layer) -> tuple[list[Sighting], bool] | None:
        """Also says whether they cover every size. None if the layer cannot be followed."""
        sized = self.space.trace.layers[at][0]
        followed = cases(self.lines, self.space.home, at, layer, sized) if self.lines else None
        if followed is None:
            return None
        troubled: dict[Framework | None, list[Box]] = {}
        safe = []
        for sizes, box in followed.found:
            verdict = verdict_at(layer, sized.kernel, sizes, self.panel) if sizes else None
            for framework in verdict.rules if verdict else ():
                troubled.setdefault(framework, []).append(box)
            if not (verdict and self.panel.errors(verdict)):
                safe.append(box)
        if self.safe and len(safe) < len(followed.found):
            self.safe = intersect(self.safe, merge(safe))
        found = [
            Sighting(
                framework,
                self._witness(boxes),
                "at some sizes" if followed.mixed else self._when(tuple(merge(boxes))),
            )
            for framework, boxes in troubled.items()
        ]
        return found, not (followed.mixed or any(line.cut_short for line in self.lines))

    def _witness(self, boxes: Sequence[Box]) -> Trace:
        """A size in the boxes: one already in use if there is one, or else the nearest."""
        for point, trace in self._witnesses.items():
            twins = list(map(Line.twin, self.lines, point))
            if any(all(map(frozenset.__contains__, box, twins)) for box in boxes):
                return trace
        home = self.space.home
        nearest = (tuple(map(Line.nearest, self.lines, box, home)) for box in merge(boxes))
        point = min(nearest, key=lambda p: sum(abs(m - n) for m, n in zip(p, home, strict=True)))
        self._witnesses[point] = self.model.trace([self.space.at(point)])
        return self._witnesses[point]
