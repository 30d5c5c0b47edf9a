"""Chooses a few small sizes at which two dynamic models show what one size would hide.

A lost ceil_mode or a wrong pad shows only where that layer's input leaves some remainder by its
stride. So the sizes are chosen to give every layer every remainder, two to a run: one as the height
and one as the width. A size at which the two models' deepest maps differ comes first.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from typing import NamedTuple

from convcheck.diffing.input_pairs import Growth, Plan, Planner
from convcheck.errors import ConvcheckError
from convcheck.formats.model import Model
from convcheck.geometry import Axis
from convcheck.layers import Shapes
from convcheck.sizes.choose import usual_shapes

_MOST_SIZES = 6
_SMALL = 32  # cells on a side, where the search starts
_SEARCHED = 72  # sizes in a row: more than twice the usual total stride
_FEWEST_CELLS = 2  # in the input of a layer with a stride; one alone shows nothing
# For formats that list no layers: odd and even sizes, then ones that any usual stride divides.
_BLIND = (1, -1, 2, 3, 32, 64)
_ROUND = Growth(64, 32)

Axes = dict[tuple[int, int], Axis]  # of a model's layers at one size, by layer and axis


class _Shown(NamedTuple):
    """What one size would show."""

    remainders: frozenset[tuple[int, ...]]  # each with its model, layer and axis
    parts: bool  # the models' smallest maps differ


def growths(planner: Planner, plan: Plan) -> list[Growth]:
    """Each further run to make. The first has a batch of 2, if the batch is free."""
    free = planner.free_size(plan)
    if free is None:
        return [Growth(batch=2)]
    # Small sizes first. A model that needs more is tried around its usual size.
    for first in dict.fromkeys([min(free, _SMALL) - free, -min(free, _SEARCHED) // 2, 0]):
        shown = _shown(planner, plan, [0, *range(first, first + _SEARCHED)])
        if len(shown) > 2:
            break
    chosen = _covering(shown) or list(_BLIND)
    pairs = zip_longest(chosen[::2], chosen[1::2], fillvalue=chosen[0])
    first_run, *others = (Growth(height, width) for height, width in pairs)
    if planner.source.sized_by_example:
        # It may refuse all of those, as a U-Net does whose halves must meet.
        return [Growth(batch=2), first_run, *others, _ROUND]
    return [first_run._replace(batch=2), *others]


def _covering(shown: dict[int, _Shown]) -> list[int]:
    """Greedily, the growths that add most to what the usual size shows."""
    usual = shown.pop(0, None)
    if usual is None or not usual.remainders:
        return []
    covered = usual.remainders
    chosen = [more for more in shown if shown[more].parts and not usual.parts][:1]
    while len(chosen) < min(_MOST_SIZES, len(shown)):
        covered = covered.union(*(shown[more].remainders for more in chosen))
        others = (more for more in shown if more not in chosen)
        best = max(others, key=lambda more: len(shown[more].remainders - covered))
        if shown[best].remainders <= covered and len(chosen) >= 2:
            break
        chosen.append(best)
    return chosen


def _shown(planner: Planner, plan: Plan, tried: list[int]) -> dict[int, _Shown]:
    """For each growth at which the source fits together. If the port does not, a run says why."""
    grown = {more: planner.grown(plan, Growth(more, more)) for more in tried}
    plans = {more: each for more, each in grown.items() if each}
    ours = _traced(planner.source, {n: {x.source: x.source_shape for x in plans[n]} for n in plans})
    theirs = _traced(
        planner.converted, {n: {x.converted: x.converted_shape for x in plans[n]} for n in plans}
    )
    found = {}
    for more in ours:
        sides = ours[more], theirs.get(more, {})
        axes = [(side, *place, x) for side, each in enumerate(sides) for place, x in each.items()]
        if more >= 0 or all(x.size >= _FEWEST_CELLS or x.stride == 1 for x in sides[0].values()):
            smallest = {min(x.output for x in each.values()) for each in sides if each}
            remainders = frozenset((side, at, n, x.size % x.stride) for side, at, n, x in axes)
            found[more] = _Shown(remainders, parts=len(smallest) > 1)
    return found


def _traced(model: Model, probes: Mapping[int, Shapes]) -> dict[int, Axes]:
    """For each growth at which the model fits together."""
    try:
        unpaired = any(len(shapes) < len(model.inputs) for shapes in probes.values())
        usual = usual_shapes(model) if unpaired else {}
        trace = model.trace([{**usual, **shapes} for shapes in probes.values()])
    except ConvcheckError:
        return {}
    found: dict[int, Axes] = {more: {} for at, more in enumerate(probes) if trace.valid(at)}
    for at, more in enumerate(probes):
        for position, sized in enumerate(trace.at(at) if more in found else ()):
            windows = model.layers[position].windows(sized)
            found[more] |= {(position, n): x for n, x in enumerate(windows.axes if windows else ())}
    return found
