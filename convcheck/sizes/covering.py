"""A few sizes at which to run a dynamic model, so that each stride meets every remainder."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

from convcheck.layers import Shapes
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.sweep import Sweep

_CANDIDATES = 256  # valid sizes of one axis, the nearest to the base, that are chosen from

_Remainder = tuple[int, int, int]  # a layer's position, one of its axes, and size modulo stride


def covering(sizes: AllSizes) -> list[Shapes]:
    """The base first. Each axis starts at another of its sizes, so that not all are square."""
    space = sizes.space
    picks = [_picks(sizes, *each) for each in zip(sizes.sweeps, space.base_point, strict=False)]
    others = [
        tuple(axis[(turn + at) % len(axis)] for at, axis in enumerate(picks))
        for turn in range(max(map(len, picks), default=0))
    ]
    found = [space.base]
    for point in others:
        # Sizes that are valid one at a time need not be so together.
        alone = [
            tuple(point[i] if i == at else n for i, n in enumerate(space.base_point))
            for at in range(len(point))
        ]
        valid = sizes.model.trace([space.at(each) for each in (point, *alone)]).valid
        chosen = [point] if valid(0) else [x for at, x in enumerate(alone, 1) if valid(at)]
        found += (shapes for shapes in map(space.at, chosen) if shapes not in found)
    return found


def _picks(sizes: AllSizes, sweep: Sweep, base: int) -> list[int]:
    """One axis's sizes beside the base. Each is the one that meets most of what is left."""
    meets = {size: set(_remainders(sizes, sweep, size)) for size in _near(sweep, base)}
    left = set().union(*meets.values()) - meets.pop(base, set())
    picks: list[int] = []
    while meets and (left or not picks):
        picks.append(max(meets, key=lambda size: len(meets[size] & left)))
        left -= meets.pop(picks[-1])
    return picks or [base]


def _near(sweep: Sweep, base: int) -> Iterator[int]:
    """Larger sizes first, in which every kernel has room."""
    reach = max(sweep.period, _CANDIDATES)
    nearby = chain(range(base, base + reach + 1), range(base - 1, max(base - reach, base // 2), -1))
    return islice((n for n in nearby if sweep.equivalent(n) in sweep.layers), _CANDIDATES)


def _remainders(sizes: AllSizes, sweep: Sweep, size: int) -> Iterator[_Remainder]:
    rows = zip(sizes.model.layers, sweep.layers[sweep.equivalent(size)], strict=True)
    for position, (layer, sized) in enumerate(rows):
        if sized and (windows := layer.windows(sized)):
            for at, axis in enumerate(windows.axes):
                yield position, at, axis.size % axis.stride
