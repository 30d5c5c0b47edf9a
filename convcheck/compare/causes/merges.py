"""Convolutions that were merged into one, and not quite rightly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product

import numpy as np

from convcheck.compare.causes.operands import flipped
from convcheck.compare.scene import Hypothesis, Scene
from convcheck.compare.steps import Recipe, Role, Step
from convcheck.geometry import Ints, Kind, Windows
from convcheck.geometry.windows import ceil_div
from convcheck.graph.facts import Array


def _convolution(step: Step) -> Windows | None:
    windows = step.recipe and step.recipe.windows
    return windows if windows and windows.kind is Kind.CONV else None


def composition(scene: Scene) -> Iterator[Hypothesis]:
    """One kernel for two in a row computes both with no crop and no padding in between."""
    for first, second in product(
        scene.chain, (step for step in scene.region if step not in scene.chain)
    ):
        inner, outer = _convolution(first), _convolution(second)
        if not (inner and outer and first.recipe and second.recipe) or not set(
            second.parents
        ) <= set(scene.chain):
            continue
        if inner.outputs != outer.sizes or not scene.pairing.matched.isdisjoint(second.parents):
            continue
        margins = [(axis.before, max(0, axis.overhang)) for axis in outer.axes]
        wider = (
            a._replace(before=a.before + m[0] * a.stride, output=a.output + sum(m))
            for a, m in zip(inner.axes, margins, strict=True)
        )
        bare = (
            a._replace(size=a.size + sum(m), before=0, after=0)
            for a, m in zip(outer.axes, margins, strict=True)
        )
        a = replace(first.recipe, windows=inner._replace(axes=tuple(wider)))
        b = replace(second.recipe, windows=outer._replace(axes=tuple(bare)))
        merged = f"The converted model merges '{first.layer}' and '{second.layer}'"
        if width := max(
            ceil_div(max(m), axis.stride) for axis, m in zip(outer.axes, margins, strict=True)
        ):
            cells = f"{width} cell{'s' * (width > 1)}"
            message = f"{merged}. That is right inside, and wrong on a border {cells} wide."
            yield Hypothesis("merge-border", first, {first: a, second: b}, message, merged=True)
        for pair in ((a, flipped(b)), (flipped(a), b), (flipped(a), flipped(b))):
            message = f"{merged} without flipping the kernel, which is wrong everywhere."
            yield Hypothesis(
                "merge-kernel", first, {first: pair[0], second: pair[1]}, message, merged=True
            )


def off_centre_sum(scene: Scene) -> Iterator[Hypothesis]:
    """Parallel branches summed into the largest kernel, a smaller one not at its centre."""
    source = next(iter(scene.suspect.parents), None)
    branches = [step for step in scene.region if source in step.parents and step.recipe]
    extents = {
        step: [axis.extent for axis in windows.axes]
        for step in branches
        if (windows := _convolution(step))
    }
    if source is None or len(branches) < 2 or not extents:
        return
    widest = max(extents.values())
    smaller = [
        step
        for step in branches
        if extents.get(step) != widest and (step in extents or step.role is Role.OTHER)
    ]
    subsets = (
        subset
        for count in range(1, len(smaller) + 1)
        for subset in combinations(smaller[:3], count)
    )
    for subset, direction in product(
        subsets, sorted(product([1, -1, 0], repeat=len(widest)), key=lambda d: len(set(d)))
    ):
        changes = {}
        for step in subset:
            room = (
                w - e for w, e in zip(widest, extents.get(step, [1] * len(widest)), strict=True)
            )
            shift = tuple(side * (cells // 2) for side, cells in zip(direction, room, strict=True))
            if any(shift) and step.recipe:
                changes[step] = _moved(step.recipe, source, shift)
        if changes:
            names = " and ".join(f"'{step.layer}'" for step in changes)
            message = f"Parallel branches were summed into one kernel, with {names} off its centre."
            yield Hypothesis("merge-kernel", scene.suspect, changes, message, merged=True)


def _moved(recipe: Recipe, source: Step, shift: Ints) -> Recipe:
    if recipe.windows:
        axes = (
            a._replace(before=a.before + n) for a, n in zip(recipe.windows.axes, shift, strict=True)
        )
        return replace(recipe, windows=recipe.windows._replace(axes=tuple(axes)))
    at = next(i for i, operand in enumerate(recipe.operands) if operand is source)
    return (
        recipe.with_operand(at, _slide(source.stored, shift))
        if at
        else recipe.preceded_by(partial(_slide, shift=shift))
    )


def _slide(x: Array, shift: Ints) -> Array:
    """An identity branch with its one tap moved."""
    cells = (0, 0, *shift)
    padded = np.pad(x, [(abs(n), abs(n)) for n in cells])
    return padded[
        tuple(slice(abs(n) - n, abs(n) - n + size) for n, size in zip(cells, x.shape, strict=True))
    ]
