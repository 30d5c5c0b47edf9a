"""One layer's input sizes in a few classes, each with the model sizes that lead to it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from convcheck import limits
from convcheck.geometry import Ints
from convcheck.layers import Layer, Sized
from convcheck.sizes.sweep import Line

Box = tuple[frozenset[int], ...]  # a set of values for each variable
Case = tuple[Ints | None, Box]  # None is a branch that cannot run there


class Cases(NamedTuple):
    found: list[Case]
    mixed: bool  # one axis follows two variables, so each was moved only alone


def cases(lines: Sequence[Line], home: Ints, at: int, layer: Layer, base: Sized) -> Cases | None:
    """None if the layer's size is not known throughout."""
    usual = layer.spatial(base.input)
    classes = [_classes(line, at, layer, base) for line in lines]
    known = [each for each in classes if each is not None]
    if usual is None or len(known) < len(lines) or prod(map(len, known)) > limits.SIZE_CASES:
        return None
    moved = [
        {a for sizes in filter(None, each) for a, n in enumerate(sizes) if n != usual[a]}
        for each in known
    ]
    if sum(map(len, moved)) > len(set().union(*moved)):
        rest = tuple(frozenset([line.twin(n)]) for line, n in zip(lines, home, strict=True))
        alone = [
            (sizes, (*rest[:i], values, *rest[i + 1 :]))
            for i, each in enumerate(known)
            for sizes, values in each.items()
        ]
        return Cases(alone, mixed=True)
    owner = {axis: i for i, axes in enumerate(moved) for axis in axes}
    found: list[Case] = []
    for combination in product(*(each.items() for each in known)):
        parts, box = zip(*combination, strict=True)
        sizes = (parts[owner[axis]][axis] if axis in owner else n for axis, n in enumerate(usual))
        found.append((None if None in parts else tuple(sizes), box))
    return Cases(found, mixed=False)


def _classes(
    line: Line, at: int, layer: Layer, base: Sized
) -> dict[Ints | None, frozenset[int]] | None:
    """The line's values, under one input size for each class of sizes that get one verdict."""
    by_size: dict[Sized | None, list[int]] = {}
    for value, row in line.layers.items():
        by_size.setdefault(row[at], []).append(value)
    if by_size.keys() == {None}:  # a branch that never runs is still ported
        by_size = {base: by_size[None]}
    classes: dict[Ints | None, tuple[Ints | None, list[int]]] = {}
    for sized, values in by_size.items():
        sizes = label = None
        if sized:
            sizes = layer.spatial(sized.input)
            if sizes is None or base.kernel is None or sized.kernel != base.kernel:
                return None
            label = tuple(map(base.kernel.representative, range(len(sizes)), sizes))
        classes.setdefault(label, (sizes, []))[1].extend(values)
    return {sizes: frozenset(values) for sizes, values in classes.values()}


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
    overlaps = (tuple(map(frozenset.intersection, a, b)) for a, b in product(ours, theirs))
    return merge([box for box in overlaps if all(box)])
