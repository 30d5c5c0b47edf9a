"""Convolutions that were merged into one, and not quite rightly."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import combinations, product

import numpy as np

from convcheck.geometry import Ints, Kind
from convcheck.geometry.windows import ceil_div
from convcheck.onnx_graph.facts import Array
from convcheck.replay.causes.operands import flipped
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect
from convcheck.running.operation import Operation
from convcheck.running.roles import Role


def _convolution(suspect: Suspect, step: Step) -> Operation | None:
    found = suspect.rerun.operation(step) if step.role is Role.MIXES else None
    return found if found and found.windows and found.windows.kind is Kind.CONV else None


def _single_layers(suspect: Suspect) -> tuple[Step, ...]:
    """The targets that the port computes with one window layer."""
    blocks = {target: suspect.pairing.block(target).steps for target in suspect.targets}
    return tuple(x for x in blocks if sum(step.role is Role.MIXES for step in blocks[x]) == 1)


def composition(suspect: Suspect) -> Iterator[Hypothesis]:
    """One kernel for two in a row computes both with no crop and no padding in between."""
    later = (step for step in suspect.region if step not in suspect.source_steps)
    for first, second in product(suspect.source_steps, later):
        if not (
            set(second.parents) <= set(suspect.source_steps) and suspect.follows_linearly(second)
        ):
            continue
        a, b = _convolution(suspect, first), _convolution(suspect, second)
        if not (a and b and a.windows and b.windows) or a.windows.outputs != b.windows.sizes:
            continue
        inner, outer, targets = a.windows, b.windows, _single_layers(suspect)
        margins = [(axis.before, max(0, axis.overhang)) for axis in outer.axes]
        wider = (
            a._replace(before=a.before + m[0] * a.stride, output=a.output + sum(m))
            for a, m in zip(inner.axes, margins, strict=True)
        )
        bare = (
            a._replace(size=a.size + sum(m), before=0, after=0)
            for a, m in zip(outer.axes, margins, strict=True)
        )
        a = a.with_windows(inner._replace(axes=tuple(wider)))
        b = b.with_windows(outer._replace(axes=tuple(bare)))
        merged = f"The converted model merges '{first.layer}' and '{second.layer}'"
        if width := max(
            ceil_div(max(m), axis.stride) for axis, m in zip(outer.axes, margins, strict=True)
        ):
            cells = f"{width} cells" if width > 1 else "1 cell"
            message = f"{merged}. That is right inside, and wrong on a border {cells} wide."
            yield Hypothesis("merge-border", first, {first: a, second: b}, message, targets=targets)
        for pair in ((a, flipped(b)), (flipped(a), b), (flipped(a), flipped(b))):
            message = f"{merged} without flipping the kernel, which is wrong everywhere."
            yield Hypothesis(
                "merge-kernel", first, {first: pair[0], second: pair[1]}, message, targets=targets
            )


def off_centre_sum(suspect: Suspect) -> Iterator[Hypothesis]:
    """Parallel branches summed into the largest kernel, a smaller one not at its centre."""
    layers = (step for step in suspect.source_steps if step.role is Role.MIXES)
    if (first := next(layers, None)) is None:
        return
    source = first.parents[0]
    branches = [step for step in suspect.source_steps if source in step.parents and step.operation]
    extents = {
        step: [axis.extent for axis in found.windows.axes]
        for step in branches
        if (found := _convolution(suspect, step)) and found.windows
    }
    if len(branches) < 2 or not extents:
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
            if any(shift) and (operation := suspect.rerun.operation(step)):
                changes[step] = _moved(operation, source, shift)
        if changes:
            names = " and ".join(f"'{step.layer}'" for step in changes)
            message = f"Parallel branches were summed into one kernel, with {names} off its centre."
            yield Hypothesis(
                "merge-kernel", first, changes, message, targets=_single_layers(suspect)
            )


def _moved(operation: Operation, source: Step, shift: Ints) -> Operation:
    if operation.windows:
        axes = (
            a._replace(before=a.before + n)
            for a, n in zip(operation.windows.axes, shift, strict=True)
        )
        return operation.with_windows(operation.windows._replace(axes=tuple(axes)))
    at = next(at for at, name in operation.computed.items() if source.run.by_tensor[name] is source)
    if at:
        return operation.with_operand(at, _slide(np.asarray(operation.operands[at]), shift))
    return operation.with_changed_input(partial(_slide, shift=shift))


def _slide(x: Array, shift: Ints) -> Array:
    """An identity branch with its one tap moved."""
    cells = (0, 0, *shift)
    padded = np.pad(x, [(abs(n), abs(n)) for n in cells])
    return padded[
        tuple(slice(abs(n) - n, abs(n) - n + size) for n, size in zip(cells, x.shape, strict=True))
    ]
