"""Gives two models the same input, whatever their names, layouts, batches and sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, permutations, product
from math import prod

import numpy as np

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.formats.model import Model
from convcheck.geometry import Ints
from convcheck.layers import Input, Shape, Shapes, known, spell
from convcheck.onnx_graph.facts import Array
from convcheck.results import InputPair, Layout
from convcheck.running.inputs import seeded
from convcheck.running.quantisation import Grid
from convcheck.sizes.choose import usual_shapes

_MOST_PAIRINGS = 6


@dataclass(frozen=True)
class Feeds:
    """The arrays for one run of each model, by input name."""

    pairs: tuple[InputPair, ...]
    source: dict[str, Array]
    converted: dict[str, Array]

    @property
    def batches(self) -> tuple[int, int] | None:
        """Both batch sizes, if they had to differ."""
        pair = self.pairs[0]
        differ = prod(pair.source_shape) != prod(pair.converted_shape)
        return (pair.source_shape[0], pair.converted_shape[0]) if differ else None


def _order(layout: Layout, rank: int) -> Ints:
    """The source's axes, in the converted model's order."""
    if layout == "nchw-to-nhwc":
        return (0, *range(2, rank), 1)
    return (0, rank - 1, *range(1, rank - 1)) if layout == "nhwc-to-nchw" else tuple(range(rank))


def is_flag(given: Input) -> bool:
    """Whether an input is one boolean, which most often turns training on."""
    return given.dtype == "bool" and all(n == 1 for n in given.dims or ())


def _stated(given: Input, rank: int) -> Shape:
    return (
        (None,) * rank
        if given.dims is None
        else tuple(n if isinstance(n, int) else None for n in given.dims)
    )


@dataclass
class Feeder:
    """Pairs the inputs of two models, and makes their values."""

    source: Model
    converted: Model
    sizes: Shapes  # that the user gave, as options or as data
    data: Mapping[str, Array]
    names: Mapping[str, str]
    layout: Layout | None = None
    positive_to: float | None = None  # seeded floats lie between zero and this, and are not signed
    flags: bool = False  # the value of each flag that both models take

    @cached_property
    def _usual(self) -> Shapes:
        return usual_shapes(self.source)

    def _usual_shape(self, ours: Input, theirs: Input) -> Ints:
        """Where the source's sizes come from, if neither model states them."""
        if (given := known(self.sizes.get(ours.name))) is not None:
            return given
        usual = known(self._usual[ours.name]) or ()
        if ours.dims is None and theirs.dims is not None and len(theirs.dims) != len(usual):
            return known(usual_shapes(self.converted)[theirs.name]) or ()
        return usual

    def unset_flags(self, plan: Sequence[InputPair]) -> list[str]:
        """The source's flags that both models take, and that the user gave no value."""
        paired = {pair.source for pair in plan}.difference(self.data)
        return [x.name for x in self.source.inputs if is_flag(x) and x.name in paired]

    def plans(self, grow: int = 0) -> Iterator[tuple[InputPair, ...]]:
        """Each way to feed both, the likeliest first. Sizes that neither fixes `grow`."""
        ours, theirs = self.source.inputs, self.converted.inputs
        by_argument = {self.converted.argument(x.name): x.name for x in theirs}
        arguments = {x.name: self.source.argument(x.name) for x in ours}
        named = {name: by_argument[key] for name, key in arguments.items() if key in by_argument}
        named = named or {x.name: x.name for x in ours if x.name in by_argument.values()}
        named = {a: b for a, b in named.items() if b not in self.names.values()} | dict(self.names)
        fixed = [(a, b) for a in ours for b in theirs if named.get(a.name) == b.name]
        left = [a for a in ours if all(a is not pair[0] for pair in fixed)]
        right = [b for b in theirs if all(b is not pair[1] for pair in fixed)]
        count = min(len(left), len(right))
        orders = product(
            islice(permutations(left, count), 1 if count == len(left) else 24),
            islice(permutations(right, count), 720),
        )
        options = (
            [list(self._links(*pair, grow)) for pair in (*fixed, *zip(*order, strict=True))]
            for order in orders
        )
        for links in islice((links for links in options if links and all(links)), _MOST_PAIRINGS):
            yield from islice(product(*links), 8)

    def _links(self, ours: Input, theirs: Input, grow: int) -> Iterator[InputPair]:
        usual = self._usual_shape(ours, theirs)
        given = self.sizes.get(ours.name)
        mine = given if given is not None else _stated(ours, len(usual))
        other = _stated(theirs, len(mine))
        if len(other) != len(mine):
            shape = known(given) or usual
            target = tuple(n or 1 for n in other)
            if prod(shape) == prod(target):
                yield InputPair(ours.name, theirs.name, shape, target, "same")
            return
        links = [
            (cost, turn, InputPair(ours.name, theirs.name, a, b, layout))
            for turn, layout in enumerate(self._layouts(len(mine)))
            for cost, a, b in self._shapes(mine, other, usual, layout, grow, given is not None)
        ]
        # An input is resized only if no layout fits as it is.
        fitting = [link for link in links if link[0] == 0] or links
        yield from dict.fromkeys(pair for *_, pair in sorted(fitting, key=lambda link: link[:2]))

    def _layouts(self, rank: int) -> Sequence[Layout]:
        if rank < 3:
            return ["same"]
        if self.layout:
            return [self.layout]
        last = [side.channels_last for side in (self.source, self.converted)]
        likely: Layout = (
            "same" if last[0] == last[1] else "nchw-to-nhwc" if last[1] else "nhwc-to-nchw"
        )
        return list(dict.fromkeys([likely, "same", "nchw-to-nhwc", "nhwc-to-nchw"]))

    def _shapes(
        self, mine: Shape, other: Shape, usual: Ints, layout: Layout, grow: int, given: bool
    ) -> Iterator[tuple[int, Ints, Ints]]:
        """Shapes for both, each with how many stated sizes it overrides."""
        order = _order(layout, len(mine))
        theirs = tuple(other[order.index(axis)] for axis in range(len(mine)))
        first = 1 if len(mine) > 1 else 0
        clashes = [
            axis
            for axis in range(first, len(mine))
            if mine[axis] and theirs[axis] and mine[axis] != theirs[axis]
        ]
        channels = (
            len(mine) - 1
            if layout == "nhwc-to-nchw" or (layout == "same" and self.source.channels_last)
            else 1
        )
        if channels in clashes or (clashes and len(mine) < 3):
            return
        winners = []
        if not clashes or given or self.converted.resizable:
            winners.append((mine, theirs))
        if clashes and not given and self.source.resizable:
            winners.append((theirs, mine))
        for winner, loser in winners:
            free = [n + grow if n > 4 else n for n in usual]
            if self.source.channels_last and len(usual) > 2:
                free[channels] = usual[channels]  # they may be open, and its weights fix them
            shape = [a or b or c for a, b, c in zip(winner, loser, free, strict=True)]
            moved = [shape[axis] for axis in order]
            if first:
                shape[0], moved[0] = self._batches(mine[0], theirs[0], given, usual[0])
            yield len(clashes), tuple(shape), tuple(moved)

    def _batches(
        self, mine: int | None, theirs: int | None, given: bool, usual: int
    ) -> tuple[int, int]:
        """Caffe's batch is only a default."""
        ours = None if self.source.framework == "caffe" and not given else mine
        other = None if self.converted.framework == "caffe" else theirs
        # A TensorFlow graph may take a lone image, whose first axis is no batch.
        free = usual if self.source.channels_last else 1
        return ours or other or free, other or ours or free

    def feeds(self, plan: tuple[InputPair, ...]) -> Feeds:
        ours, theirs = ({x.name: x for x in side.inputs} for side in (self.source, self.converted))
        feeds = Feeds(plan, {}, {})
        for seed, pair in enumerate(plan):
            a, b = ours[pair.source], theirs[pair.converted]
            grids = self.source.input_grid(a.name), self.converted.input_grid(b.name)
            real = self._values(a, b, pair.source_shape, grids, seed)
            moved = real.transpose(_order(pair.layout, real.ndim))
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

    def _unpaired(self, side: Model, given: Input) -> Array:
        """The value of an input that only one model has."""
        if side is self.source and given.name in self.data:
            return self.data[given.name]
        if is_flag(given):
            return np.zeros([1 for _ in given.dims or ()], bool)
        _require_seedable(side, given)
        asked = self.sizes.get(given.name) if side is self.source else None
        shape = known(usual_shapes(side)[given.name] if asked is None else asked)
        return seeded(shape or (), given.dtype or "f")

    def _values(
        self,
        ours: Input,
        theirs: Input,
        shape: Ints,
        grids: tuple[Grid | None, Grid | None],
        seed: int,
    ) -> Array:
        if 4 * prod(shape) > limits.MEMORY or not (ours.dtype and theirs.dtype):
            raise ConvcheckError(
                f"input '{ours.name}' ({spell(shape)}) is too large, or not numbers"
            )
        if ours.name in self.data:
            array = self.data[ours.name]
            return grids[0].decode(array) if grids[0] and array.dtype.kind in "iu" else array
        if is_flag(ours):
            return np.full(shape, self.flags)
        _require_seedable(self.source, ours)
        _require_seedable(self.converted, theirs)
        narrowest = min(
            ours.dtype,
            theirs.dtype,
            key=lambda name: (np.dtype(name).kind == "f", np.dtype(name).itemsize),
        )
        grid = grids[0] or grids[1]
        return seeded(shape, narrowest, seed, grid=grid, positive_to=self.positive_to)


def _require_seedable(side: Model, given: Input) -> None:
    if given.name in side.needs_data:
        raise ConvcheckError(f"input '{given.name}' decides when a loop ends; give it as --data")


def _stored(real: Array, given: Input, grid: Grid | None) -> Array:
    if grid and np.dtype(given.dtype).kind in "iu":
        real = grid.encode(real)
    return np.array(real, given.dtype, order="C")  # arithmetic makes a scalar of a 0-d array
