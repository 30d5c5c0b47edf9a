"""What to add around an unpadded or evenly padded layer so that it gives the wanted windows."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from convcheck.geometry.windows import Axis, Ints, Kind, Windows, ceil_div

Pair = tuple[int, int]


def input_margins(layer: Windows) -> tuple[Pair, ...]:
    """Cells to add to each side of the input (negative: to cut) for a layer with no padding."""
    if layer.kind is not Kind.DECONV:
        # The declared pad reads better than the least one, wherever it adds no window.
        return tuple(
            (a.before, a.after if 0 <= a.after - a.overhang < a.stride else a.overhang)
            for a in layer.axes
        )
    return tuple(
        (
            max(0, ceil_div(-axis.before, axis.stride)),
            max(0, ceil_div(axis.before + axis.output - axis.uncropped, axis.stride)),
        )
        for axis in layer.axes
    )


def transposed_starts(layer: Windows) -> Ints:
    """Where the wanted outputs begin once a transposed convolution has its input margins."""
    return tuple(max(axis.before, axis.before % axis.stride) for axis in layer.axes)


def over_pad(axis: Axis) -> int:
    """The least pad for both sides whose windows include all of this axis's."""
    steps = max(0, ceil_div(axis.overhang - axis.before, axis.stride))
    return axis.before + steps * axis.stride


def rescaled_runs(layer: Windows, axis: Axis) -> list[tuple[int, int, int]]:
    """An average's outputs along one axis as runs of one divisor: (start, stop, divisor)."""
    head = min(axis.output, max(0, ceil_div(axis.before, axis.stride)))
    tail = max(head, axis.output - max(0, ceil_div(axis.overhang, axis.stride)))
    starts = sorted({*range(head + 1), *range(tail, axis.output + 1)})
    runs: list[tuple[int, int, int]] = []
    for start, stop in pairwise(starts):
        divisor = layer.divisor(axis, start)
        # Caffe divides 0 by 0 only where a window starts just past the padding.
        if not divisor and start * axis.stride - axis.before != axis.size + axis.after:
            divisor = axis.kernel
        if runs and runs[-1][2] == divisor:
            start = runs.pop()[0]
        runs.append((start, stop, divisor))
    return runs


def needs_rescaling(layer: Windows) -> bool:
    """Whether some window of an average divides by less than the whole kernel."""
    return layer.kind is Kind.AVERAGE and any(
        divisor != axis.kernel for axis in layer.axes for *_, divisor in rescaled_runs(layer, axis)
    )


def slices(layer: Windows, starts: Iterable[int]) -> str:
    """The layer's outputs within a larger tensor, as Python spells it."""
    return ", ".join(f"{at}:{at + n}" for at, n in zip(starts, layer.outputs, strict=True))
