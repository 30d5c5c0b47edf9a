"""Every input size that a model is judged at, and which of them are safe."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial

from convcheck.formats.model import Model
from convcheck.layers import Trace
from convcheck.results.check import SizeAxis, Sizes
from convcheck.sizes import wording
from convcheck.sizes.boxes import Box, all_valid, intersect, merge, volume
from convcheck.sizes.cases import Cases, cases
from convcheck.sizes.patterns import pattern
from convcheck.sizes.space import Space
from convcheck.sizes.sweep import Sweep, sweep_variables

# What one finding leaves safe: the sizes in some boxes, or None if that is not known.
SafeSizes = Sequence[Box] | None


class AllSizes:
    """The sizes at which a model fits together: the one in `space`, and all that it can move to.

    It knows nothing of verdicts. `check` asks it for a layer's cases, and hands back the safe ones.
    """

    def __init__(self, model: Model, space: Space, sweeps: Sequence[Sweep] | None = None) -> None:
        """`sweeps` are given only where earlier ones still hold."""
        self.model, self.space = model, space
        self.sweeps = sweep_variables(model, space) if sweeps is None else sweeps
        self._examples = {space.base_point: space.trace}
        self._describe = cache(partial(wording.when, self.sweeps))

    @property
    def cut_short(self) -> bool:
        """Whether there were too many sizes to try them all."""
        return any(sweep.cut_short for sweep in self.sweeps)

    @cached_property
    def varying(self) -> Trace:
        """A trace in which only what cannot change with the input size has a single entry."""
        dynamic = self.space.variables or self.space.chosen
        return self.model.trace([self.space.base] * 2) if dynamic else self.space.trace

    def cases(self, position: int) -> Cases | None:
        """The sizes that reach the model's layer at `position`; None if they cannot be followed."""
        if not self.sweeps:
            return None
        layer, sized = self.model.layers[position], self.space.trace.layers[position][0]
        return cases(self.sweeps, self.space.base_point, position, layer, sized)

    def fixed_axes(self, position: int) -> dict[int, int]:
        """The size of each spatial axis of a layer's input that no input size can change."""
        layer = self.model.layers[position]
        here = layer.spatial(self.space.trace.layers[position][0].input)
        rows = dict.fromkeys(
            row[position] for sweep in self.sweeps for row in sweep.layers.values()
        )
        seen = [layer.spatial(sized.input) for sized in rows if sized]
        # Only a sweep with no end shows that an axis never changes.
        endless = sum(sweep.stop is None for sweep in self.sweeps) == len(self.space.variables)
        if here is None or None in seen or not endless:
            return {}
        return {
            axis: size
            for axis, size in enumerate(here)
            if all(sizes and sizes[axis] == size for sizes in seen)
        }

    def describe(self, boxes: Sequence[Box]) -> str:
        """These sizes in words, such as "when the height is even"."""
        return self._describe(tuple(merge(boxes)))

    def example(self, boxes: Sequence[Box]) -> Trace:
        """The model at one of these sizes: one already in use if there is one, else the nearest."""
        for point, trace in self._examples.items():
            probed = list(map(Sweep.equivalent, self.sweeps, point))
            if any(all(map(frozenset.__contains__, box, probed)) for box in boxes):
                return trace
        base = self.space.base_point
        nearest = (tuple(map(Sweep.nearest, self.sweeps, box, base)) for box in merge(boxes))
        point = min(nearest, key=partial(_distance, base))
        self._examples[point] = self.model.trace([self.space.at(point)])
        return self._examples[point]

    def summary(self, restrictions: Iterable[SafeSizes]) -> Sizes | None:
        """The sizes that all the restrictions leave safe; None for a model with just one size."""
        if not self.sweeps:
            return None
        axes, judged = tuple(map(_axis, self.sweeps)), wording.judged_sizes(self.sweeps)
        safe = [all_valid(self.sweeps)]
        for boxes in restrictions:
            if boxes is None:
                text = f"{judged}, as far as sizes could be followed; none is known to be safe."
                return Sizes(axes=axes, safe=None, summary=text)
            safe = intersect(safe, merge(boxes))
        if not safe:
            return Sizes(axes=axes, safe=(), summary=f"{judged}. No size is safe.")
        safe = sorted(merge(safe), key=volume, reverse=True)
        probed = [sweep.probed for sweep in self.sweeps]
        rows = tuple(tuple(map(pattern, self.sweeps, box, probed)) for box in safe)
        lead = wording.safe_sizes_lead(self.sweeps, safe)
        listed = wording.safe_sizes(axes, rows, self.space.base_point)
        return Sizes(axes=axes, safe=rows, summary=f"{judged}. {lead} {listed}.")


def _axis(sweep: Sweep) -> SizeAxis:
    """A sweep as a result shows it."""
    return SizeAxis(
        name=sweep.variable.name,
        dims=sweep.variable.dims,
        valid=pattern(sweep, sweep.layers, among=sweep.probed),
        covered=(sweep.probed.start, sweep.stop),
    )


def _distance(point: Sequence[int], other: Sequence[int]) -> int:
    return sum(abs(m - n) for m, n in zip(point, other, strict=True))
