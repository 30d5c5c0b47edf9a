"""Pairs the inputs of two models, whatever their names, layouts, batches and sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, permutations, product
from math import prod
from typing import NamedTuple

from convcheck.formats.model import Model
from convcheck.geometry import Ints
from convcheck.layers import Input, Shape, Shapes, known
from convcheck.results.diff import InputPair, Layout
from convcheck.sizes.choose import usual_shapes

Plan = tuple[InputPair, ...]  # one way to feed both models

_MOST_PAIRINGS = 6
_CHANNELS = 4  # an open size that fits at this or less is no height or width


class Growth(NamedTuple):
    """How the sizes that neither model fixes differ from the usual ones."""

    height: int = 0  # added to an input's first such size
    width: int = 0  # and to its others
    batch: int | None = None
    length: int | None = None  # for those that size no window and are usually 1, as a sentence's


def axis_order(layout: Layout, rank: int) -> Ints:
    """The source's axes, in the converted model's order."""
    if layout == "nchw-to-nhwc":
        return (0, *range(2, rank), 1)
    return (0, rank - 1, *range(1, rank - 1)) if layout == "nhwc-to-nchw" else tuple(range(rank))


def _stated(given: Input, rank: int) -> Shape:
    return (
        (None,) * rank
        if given.dims is None
        else tuple(n if isinstance(n, int) else None for n in given.dims)
    )


@dataclass
class Planner:
    """Gives the plans for two models."""

    source: Model
    converted: Model
    sizes: Shapes  # that the user gave, as options or as data
    names: Mapping[str, str]
    layout: Layout | None = None

    def __post_init__(self) -> None:
        self.source.require_examples(self.sizes)

    @cached_property
    def _usual(self) -> Shapes:
        return usual_shapes(self.source)

    def grown(self, plan: Plan, growth: Growth) -> Plan | None:
        """The same pairs and layouts at other sizes."""
        ours, theirs = ({x.name: x for x in side.inputs} for side in (self.source, self.converted))
        found = []
        for pair in plan:
            links = self._links(ours[pair.source], theirs[pair.converted], growth)
            found += [link for link in links if link.layout == pair.layout][:1]
        return tuple(found) if len(found) == len(plan) else None

    def is_dynamic(self, plan: Plan) -> bool:
        """Whether both models, and the user, leave some size open."""
        resized = {self.grown(plan, each) for each in (Growth(), Growth(1, 1, batch=2, length=2))}
        return len(resized - {None}) > 1

    def free_size(self, plan: Plan) -> int | None:
        """The smallest open height or width, if there is one."""
        grown = self.grown(plan, Growth(1, 1)) or plan
        shapes = ((a.source_shape, b.source_shape) for a, b in zip(plan, grown, strict=True))
        return min(
            (m for a, b in shapes for m, n in zip(a, b, strict=True) if m != n), default=None
        )

    def _usual_shape(self, ours: Input, theirs: Input) -> Ints:
        """Where the source's sizes come from, if neither model states them."""
        if (given := known(self.sizes.get(ours.name))) is not None:
            return given
        usual = known(self._usual[ours.name]) or ()
        if ours.dims is None and theirs.dims is not None and len(theirs.dims) != len(usual):
            return known(usual_shapes(self.converted)[theirs.name]) or ()
        return usual

    def plans(self) -> Iterator[Plan]:
        """Each way to feed both, the likeliest first."""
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
            [list(self._links(*pair, Growth())) for pair in (*fixed, *zip(*order, strict=True))]
            for order in orders
        )
        for links in islice((links for links in options if links and all(links)), _MOST_PAIRINGS):
            yield from islice(product(*links), 8)

    def with_one_sample(self, plan: Plan) -> Plan | None:
        """The port on the first sample of an example, in case it has a batch of 1 baked in."""
        single = self.grown(plan, Growth(batch=1)) if self.source.sized_by_example else None
        if single is None or single == plan:
            return None
        pairs = zip(plan, single, strict=True)
        return tuple(replace(pair, converted_shape=one.converted_shape) for pair, one in pairs)

    def _links(self, ours: Input, theirs: Input, growth: Growth) -> Iterator[InputPair]:
        usual = self._usual_shape(ours, theirs)
        only_an_example = self.source.sized_by_example and growth != Growth()
        given = None if only_an_example else self.sizes.get(ours.name)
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
            for cost, a, b in self._shapes(mine, other, usual, layout, growth, given is not None)
        ]
        # An input is resized only if no layout fits as it is.
        fitting = [link for link in links if link[0] == 0] or links
        pairs = [*dict.fromkeys(pair for *_, pair in sorted(fitting, key=lambda link: link[:2]))]
        if self.source.channels_last == self.converted.channels_last:
            # Where nothing suggests another layout, trying one could only excuse a wrong axis.
            plain = {pair.converted_shape for pair in pairs if pair.layout == "same"}
            pairs = [x for x in pairs if x.layout == "same" or x.converted_shape not in plain]
        yield from pairs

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
        self, mine: Shape, other: Shape, usual: Ints, layout: Layout, growth: Growth, given: bool
    ) -> Iterator[tuple[int, Ints, Ints]]:
        """Shapes for both, each with how many stated sizes it overrides."""
        order = axis_order(layout, len(mine))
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
            shape = [a or b or c for a, b, c in zip(winner, loser, usual, strict=True)]
            # Channels may be open too, but weights fix them.
            fixed = {channels} if self.source.channels_last and len(usual) > 3 else set()
            free = [
                n for n in range(first, len(shape)) if not (winner[n] or loser[n] or n in fixed)
            ]
            for turn, axis in enumerate(n for n in free if usual[n] > _CHANNELS):
                shape[axis] = max(1, shape[axis] + (growth.width if turn else growth.height))
            for axis in (n for n in free if usual[n] == 1):
                shape[axis] = growth.length or 1
            moved = [shape[axis] for axis in order]
            if first:
                shape[0], moved[0] = self._batches(mine[0], theirs[0], given, usual[0], growth)
            yield len(clashes), tuple(shape), tuple(moved)

    def _batches(
        self, mine: int | None, theirs: int | None, given: bool, usual: int, growth: Growth
    ) -> tuple[int, int]:
        """Caffe's batch is only a default."""
        ours = None if self.source.framework == "caffe" and not given else mine
        other = None if self.converted.framework == "caffe" else theirs
        if self.source.sized_by_example and not (mine or theirs):
            # An export bakes in its example's batch, so that of a further run must be another.
            batch = usual + 1 if growth.batch == usual > 1 else growth.batch or usual
            return batch, batch
        # A TensorFlow graph may take a lone image, whose first axis is no batch.
        free = usual if self.source.channels_last else 1
        if growth.batch and free == 1 and not (mine or theirs):
            free = growth.batch
        return ours or other or free, other or ours or free
