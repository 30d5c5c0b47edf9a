"""One layer's input sizes in a few cases, each with the model sizes that lead to it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from convcheck import limits
from convcheck.geometry import Ints
from convcheck.layers import Layer, Sized
from convcheck.sizes.boxes import Box
from convcheck.sizes.sweep import Sweep

Case = tuple[Ints | None, Box]  # the layer's input size; None is a branch that cannot run there
_Groups = dict[Ints | None, frozenset[int]]  # one variable's values, by the layer's input size


class Cases(NamedTuple):
    """The input sizes at which one layer has to be judged."""

    found: list[Case]
    mixed: bool  # one axis follows two variables, so each was moved only alone


def cases(
    sweeps: Sequence[Sweep], base_point: Ints, position: int, layer: Layer, base: Sized
) -> Cases | None:
    """The cases of the layer at `position`; None if there are too many, or a size is unknown."""
    base_sizes = layer.spatial(base.input)
    by_sweep = [_group_by_verdict(sweep, position, layer, base) for sweep in sweeps]
    groups = [each for each in by_sweep if each is not None]
    if base_sizes is None or len(groups) < len(sweeps):
        return None
    if prod(map(len, groups)) > limits.SIZE_CASES:
        return None
    variable_of_axis: dict[int, int] = {}
    for variable, each in enumerate(groups):
        for axis in _changing_axes(each, base_sizes):
            if axis in variable_of_axis:
                return Cases(found=_one_at_a_time(groups, sweeps, base_point), mixed=True)
            variable_of_axis[axis] = variable
    return Cases(found=_combinations(groups, variable_of_axis, base_sizes), mixed=False)


def _changing_axes(groups: _Groups, base_sizes: Ints) -> set[int]:
    """The axes of the layer's input that one variable changes."""
    return {
        axis
        for sizes in groups
        for axis, size in enumerate(sizes or ())
        if size != base_sizes[axis]
    }


def _one_at_a_time(
    groups: Sequence[_Groups], sweeps: Sequence[Sweep], base_point: Ints
) -> list[Case]:
    """A case for each group of each variable, with the other variables at the base."""
    base = tuple(frozenset([value]) for value in map(Sweep.equivalent, sweeps, base_point))
    return [
        (sizes, (*base[:variable], values, *base[variable + 1 :]))
        for variable, each in enumerate(groups)
        for sizes, values in each.items()
    ]


def _combinations(
    groups: Sequence[_Groups], variable_of_axis: dict[int, int], base_sizes: Ints
) -> list[Case]:
    """A case for each choice of one group per variable. Each axis follows its own variable."""
    found: list[Case] = []
    for combination in product(*(each.items() for each in groups)):
        sizes_by_variable, box = zip(*combination, strict=True)
        if None in sizes_by_variable:
            found.append((None, box))
            continue
        sizes = list(base_sizes)
        for axis, variable in variable_of_axis.items():
            sizes[axis] = sizes_by_variable[variable][axis]
        found.append((tuple(sizes), box))
    return found


def _group_by_verdict(sweep: Sweep, position: int, layer: Layer, base: Sized) -> _Groups | None:
    """The sweep's values in groups that are sure to share a verdict, each under one input size.

    None if the layer's size is unknown at some value, or its kernel changes.
    """
    by_size: dict[Sized | None, list[int]] = {}
    for value, row in sweep.layers.items():
        by_size.setdefault(row[position], []).append(value)
    if by_size.keys() == {None}:  # a branch that never runs is still ported
        by_size = {base: by_size[None]}
    groups: dict[Ints | None, tuple[Ints | None, list[int]]] = {}
    for sized, values in by_size.items():
        sizes = representative = None
        if sized:
            sizes = layer.spatial(sized.input)
            if sizes is None or base.kernel is None or sized.kernel != base.kernel:
                return None
            representative = tuple(map(base.kernel.representative, range(len(sizes)), sizes))
        _, members = groups.setdefault(representative, (sizes, []))
        members.extend(values)
    return {sizes: frozenset(values) for sizes, values in groups.values()}
