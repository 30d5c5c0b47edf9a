"""Makes the values for a plan, and gives both models the same ones."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from convcheck import limits
from convcheck.diffing.input_pairs import Growth, Plan, Planner, axis_order
from convcheck.errors import ConvcheckError
from convcheck.formats.model import Model
from convcheck.geometry import Ints
from convcheck.layers import Input, known, spell
from convcheck.onnx_graph.facts import Array
from convcheck.results.diff import InputPair
from convcheck.running.inputs import seeded, spanning
from convcheck.running.quantisation import Grid
from convcheck.sizes.choose import usual_shapes


@dataclass(frozen=True)
class Feeds:
    """The arrays for one run of each model, by input name."""

    pairs: Plan
    source: dict[str, Array]
    converted: dict[str, Array]

    @property
    def batches(self) -> tuple[int, int] | None:
        """Both batch sizes, if they had to differ."""
        shapes = ((pair.source_shape, pair.converted_shape) for pair in self.pairs)
        return next(((a[0], b[0]) for a, b in shapes if prod(a) != prod(b)), None)


def is_flag(given: Input) -> bool:
    """Whether an input is one boolean, which most often turns training on."""
    return given.dtype == "bool" and all(n == 1 for n in given.dims or ())


@dataclass(frozen=True)
class Feeder:
    """One kind of values for the inputs of two models."""

    planner: Planner
    data: Mapping[str, Array]
    positive_to: float | None = None  # seeded floats lie between zero and this, and are not signed
    gain: float = 1  # for signed ones
    flags: Collection[str] = ()  # those that are true
    integer_ranges: Mapping[str, range] = field(default_factory=dict)
    converted_data: Mapping[str, Array] = field(default_factory=dict)  # the port's own

    @property
    def source(self) -> Model:
        return self.planner.source

    @property
    def converted(self) -> Model:
        return self.planner.converted

    @property
    def whole(self) -> bool:
        """Whether both models run to their ends, as a Caffe net that is cut does not."""
        return not (self.source.cuts or self.converted.cuts)

    def is_dynamic(self, plan: Plan) -> bool:
        return not (self.data or self.converted_data) and self.planner.is_dynamic(plan)

    def is_given(self, pair: InputPair) -> bool:
        """Whether a pair's values are the user's."""
        return pair.source in self.data or pair.converted in self.converted_data

    def differs(self, pair: InputPair) -> bool:
        """Whether the user gave each of a pair its own values."""
        return pair.source in self.data and pair.converted in self.converted_data

    def plan_for_its_data(self, plan: Plan) -> Plan:
        """The same pairs for another sample, which may have another size."""
        sizes = {**self.planner.sizes, **{name: x.shape for name, x in self.data.items()}}
        if sizes == self.planner.sizes:
            return plan
        if resized := replace(self.planner, sizes=sizes).grown(plan, Growth()):
            return resized
        raise ConvcheckError("the converted model does not take its size")

    def seeds_floats(self, plan: Plan) -> bool:
        """Whether `positive_to` or `gain` would change any input."""
        dtypes = {x.name: x.dtype for x in self.source.inputs if x.name not in self.data}
        return any(
            "float" in dtypes.get(pair.source, "")
            and not (
                self.source.input_grid(pair.source) or self.converted.input_grid(pair.converted)
            )
            for pair in plan
            if not self.is_given(pair)
        )

    def unset_flags(self, plan: Plan) -> list[str]:
        """The source's flags that both models take, and that the user gave no value."""
        paired = {pair.source for pair in plan if not self.is_given(pair)}
        return [x.name for x in self.source.inputs if is_flag(x) and x.name in paired]

    def feeds(self, plan: Plan) -> Feeds:
        ours, theirs = ({x.name: x for x in side.inputs} for side in (self.source, self.converted))
        feeds = Feeds(plan, {}, {})
        for seed, pair in enumerate(plan):
            a, b = ours[pair.source], theirs[pair.converted]
            grids = self.source.input_grid(a.name), self.converted.input_grid(b.name)
            order = axis_order(pair.layout, len(pair.source_shape))
            _require_room(a, pair.source_shape)
            _require_room(b, pair.converted_shape)
            own = self._ports_own(pair, grids[1])
            if own is None or a.name in self.data:
                real = self._values(a, b, pair.source_shape, grids, seed)
            else:
                real = np.resize(own, [pair.source_shape[n] for n in order])
                real = real.transpose(np.argsort(order))
            moved = real.transpose(order) if own is None else own
            if real.size != prod(pair.converted_shape):  # the first sample stands for all
                real, moved = (
                    np.resize(real[:1], real.shape),
                    np.resize(moved[:1], pair.converted_shape),
                )
            feeds.source[a.name] = _stored(real, a, grids[0])
            feeds.converted[b.name] = _stored(moved.reshape(pair.converted_shape), b, grids[1])
        for side, fed in ((self.source, feeds.source), (self.converted, feeds.converted)):
            for given in (given for given in side.inputs if given.name not in fed):
                fed[given.name] = self._unpaired(side, given)
        return feeds

    def _ports_own(self, pair: InputPair, grid: Grid | None) -> Array | None:
        if (array := self.converted_data.get(pair.converted)) is None:
            return None
        if array.shape != pair.converted_shape:
            raise ConvcheckError(
                f"the data for the port's '{pair.converted}' is {spell(array.shape)}, and the"
                f" source's input makes that {spell(pair.converted_shape)}"
            )
        return grid.decode(array) if grid and array.dtype.kind in "iu" else array

    def _unpaired(self, side: Model, given: Input) -> Array:
        """The value of an input that only one model has."""
        if given.name in (data := self.data if side is self.source else self.converted_data):
            return data[given.name]
        if is_flag(given):
            return np.zeros([1 for _ in given.dims or ()], bool)
        _require_seedable(side, given)
        asked = self.planner.sizes.get(given.name) if side is self.source else None
        shape = known(usual_shapes(side)[given.name] if asked is None else asked)
        _require_room(given, shape or ())
        values = self.integer_ranges.get(given.name) if side is self.source else None
        if values or given.dtype == "bool":
            return spanning(shape or (), values or range(2)).astype(given.dtype)
        return seeded(shape or (), given.dtype or "f")

    def _values(
        self,
        ours: Input,
        theirs: Input,
        shape: Ints,
        grids: tuple[Grid | None, Grid | None],
        seed: int,
    ) -> Array:
        if not (ours.dtype and theirs.dtype):
            raise ConvcheckError(f"input '{ours.name}' ({spell(shape)}) is not numbers")
        if ours.name in self.data:
            array = self.data[ours.name]
            return grids[0].decode(array) if grids[0] and array.dtype.kind in "iu" else array
        if is_flag(ours):
            return np.full(shape, ours.name in self.flags)
        _require_seedable(self.source, ours)
        _require_seedable(self.converted, theirs)
        if "bool" in (ours.dtype, theirs.dtype):
            return spanning(shape, range(2), seed).astype(bool)
        if ours.name in self.integer_ranges:
            return spanning(shape, self.integer_ranges[ours.name], seed)
        narrowest = min(
            ours.dtype,
            theirs.dtype,
            key=lambda name: (np.dtype(name).kind == "f", np.dtype(name).itemsize),
        )
        grid = grids[0] or grids[1]
        values = seeded(shape, narrowest, seed, grid=grid, positive_to=self.positive_to)
        return values if grid or self.gain == 1 or "float" not in narrowest else values * self.gain


def _require_room(given: Input, shape: Ints) -> None:
    if 4 * prod(shape) > limits.MEMORY:
        raise ConvcheckError(f"input '{given.name}' ({spell(shape)}) is too large")


def _require_seedable(side: Model, given: Input) -> None:
    if given.name in side.needs_data:
        raise ConvcheckError(f"input '{given.name}' decides when a loop ends; give it as --data")


def _stored(real: Array, given: Input, grid: Grid | None) -> Array:
    if grid and np.dtype(given.dtype).kind in "iu":
        real = grid.encode(real)
    return np.array(real, given.dtype, order="C")  # arithmetic makes a scalar of a 0-d array
