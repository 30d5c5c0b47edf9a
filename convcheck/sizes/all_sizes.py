"""Every input size that a model is judged at, and which of them are safe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial

from convcheck.formats.model import Model
from convcheck.layers import Trace
from convcheck.results import Sizes
from convcheck.sizes import patterns
from convcheck.sizes.cases import Box, Cases, cases, intersect, merge
from convcheck.sizes.space import Space
from convcheck.sizes.sweep import Line, sweep

# What one finding leaves safe: the sizes in some boxes, or None if that is not known.
SafeSizes = Sequence[Box] | None


class AllSizes:
    """The sizes at which a model fits together: the one in `space`, and all that it can move to.

    It knows nothing of verdicts. `check` asks it for a layer's cases, and hands back the safe ones.
    """

    def __init__(self, model: Model, space: Space, lines: Sequence[Line] | None = None) -> None:
        """`lines` are given only where an earlier sweep still holds."""
        self.model, self.space = model, space
        self.lines = sweep(model, space) if lines is None else lines
        self._examples = {space.home: space.trace}
        self._describe = cache(partial(patterns.when, self.lines))

    @property
    def cut_short(self) -> bool:
        """Whether there were too many sizes to try them all."""
        return any(line.cut_short for line in self.lines)

    @cached_property
    def varying(self) -> Trace:
        """A trace in which only what cannot change with the input size has a single entry."""
        dynamic = self.space.variables or self.space.chosen
        return self.model.trace([self.space.base] * 2) if dynamic else self.space.trace

    def cases(self, position: int) -> Cases | None:
        """The sizes that reach the model's layer at `position`; None if they cannot be followed."""
        if not self.lines:
            return None
        layer, sized = self.model.layers[position], self.space.trace.layers[position][0]
        return cases(self.lines, self.space.home, position, layer, sized)

    def fixed_axes(self, position: int) -> dict[int, int]:
        """The size of each spatial axis of a layer's input that no input size can change."""
        layer = self.model.layers[position]
        here = layer.spatial(self.space.trace.layers[position][0].input)
        rows = dict.fromkeys(row[position] for line in self.lines for row in line.layers.values())
        seen = [layer.spatial(sized.input) for sized in rows if sized]
        # Only a line with no end shows that an axis never changes.
        endless = sum(line.stop is None for line in self.lines) == len(self.space.variables)
        if here is None or None in seen or not endless:
            return {}
        return {axis: n for axis, n in enumerate(here) if all(s and s[axis] == n for s in seen)}

    def describe(self, boxes: Sequence[Box]) -> str:
        """These sizes in words, such as "when the height is even"."""
        return self._describe(tuple(merge(boxes)))

    def example(self, boxes: Sequence[Box]) -> Trace:
        """The model at one of these sizes: one already in use if there is one, else the nearest."""
        for point, trace in self._examples.items():
            twins = list(map(Line.twin, self.lines, point))
            if any(all(map(frozenset.__contains__, box, twins)) for box in boxes):
                return trace
        home = self.space.home
        nearest = (tuple(map(Line.nearest, self.lines, box, home)) for box in merge(boxes))
        point = min(nearest, key=lambda p: sum(abs(m - n) for m, n in zip(p, home, strict=True)))
        self._examples[point] = self.model.trace([self.space.at(point)])
        return self._examples[point]

    def summary(self, restrictions: Iterable[SafeSizes]) -> Sizes | None:
        """The sizes that all the restrictions leave safe; None for a model with just one size."""
        if not self.lines:
            return None
        safe = [tuple(frozenset(line.layers) for line in self.lines)]
        for boxes in restrictions:
            if boxes is None:
                return patterns.summarise(self.lines, None, self.space.home)
            safe = intersect(safe, merge(boxes))
        return patterns.summarise(self.lines, safe, self.space.home)
