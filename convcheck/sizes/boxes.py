"""Sets of points, held as boxes that do not overlap."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod

from convcheck.sizes.sweep import Sweep

Box = tuple[frozenset[int], ...]  # a set of values for each variable


def all_valid(sweeps: Sequence[Sweep]) -> Box:
    """The box of every valid value of every variable."""
    return tuple(frozenset(sweep.layers) for sweep in sweeps)


def volume(box: Box) -> int:
    """How many points a box holds."""
    return prod(map(len, box))


def merge(boxes: Sequence[Box]) -> list[Box]:
    """The same points in fewer boxes."""
    merged = list(boxes)
    for axis in reversed(range(len(boxes[0]) if boxes else 0)):
        by_rest: dict[Box, frozenset[int]] = {}
        for box in merged:
            rest = box[:axis] + box[axis + 1 :]
            by_rest[rest] = by_rest.get(rest, frozenset()) | box[axis]
        merged = [(*rest[:axis], values, *rest[axis:]) for rest, values in by_rest.items()]
    return merged


def intersect(ours: Sequence[Box], theirs: Sequence[Box]) -> list[Box]:
    """The points that lie in both sets."""
    overlaps = (tuple(map(frozenset.intersection, *pair)) for pair in product(ours, theirs))
    return merge([box for box in overlaps if all(box)])


def as_alternatives(boxes: Sequence[Box], whole: Box) -> list[frozenset[int]] | None:
    """Each variable's values that put a point in the boxes, whatever the other variables are.

    None if the boxes hold further points, which take several variables to describe.
    """
    sufficient = [_sufficient(boxes, whole, axis) for axis in range(len(whole))]
    remaining = tuple(map(frozenset.difference, whole, sufficient))
    return sufficient if volume(whole) - volume(remaining) == sum(map(volume, boxes)) else None


def _sufficient(boxes: Sequence[Box], whole: Box, axis: int) -> frozenset[int]:
    """The values of one variable at which the boxes hold every point of the whole."""
    needed = volume(whole) // len(whole[axis])
    shares = [(box[axis], volume(box) // len(box[axis])) for box in boxes]
    return frozenset(
        value
        for value in whole[axis]
        if sum(points for values, points in shares if value in values) == needed
    )
