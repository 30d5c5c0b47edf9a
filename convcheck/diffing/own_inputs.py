"""Starts a replay of two models whose inputs differ on purpose."""

from __future__ import annotations

from itertools import islice

import numpy as np

from convcheck.diffing.input_pairs import axis_order
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import Alignment, alignments
from convcheck.replay.pairing import Pairing
from convcheck.replay.steps import Step
from convcheck.results.diff import InputPair
from convcheck.running.roles import Role

_MOST_CHANNELS = 4


def keep_apart(pairing: Pairing, pair: InputPair) -> None:
    """The source goes on from its own input, so the first tensors to match are computed ones.

    Whatever the port does to undo its preprocessing then belongs to its first block.
    """
    step, target = pairing.source.inputs[pair.source], pairing.port.inputs[pair.converted]
    (match,) = pairing.matches.pop(target)
    alignment, rank = match.alignment, step.value.ndim
    if rank == target.value.ndim:
        back = tuple(np.argsort(axis_order(pair.layout, rank)).tolist())
        alignment = Alignment(tuple(range(rank)), back, step.value.shape)
    rounded = (_rounded_alike(pairing, step, each) for each in _first_grids(target)[::-1])
    value = next((each for each in rounded if each is not None), step.value)
    pairing.anchor(match._replace(alignment=alignment, value=value, fit=None))


def _first_grids(target: Step) -> list[Step]:
    """The quantised tensors from an input of the port up to its first layer."""
    chain = [target]
    while len(after := chain[-1].children) == 1 and after[0].role is not Role.MIXES:
        chain += after
    return [step for step in chain if step.grid]


def _rounded_alike(pairing: Pairing, step: Step, target: Step) -> Array | None:
    """The source's input as a grid of the port rounds and clips it, so that no layer inherits that.

    That is known only if each channel is one of the port's, scaled and shifted.
    """
    ours, theirs = step.value, pairing.shown(target)
    axis = next((n for n in range(1, ours.ndim) if 1 < ours.shape[n] <= _MOST_CHANNELS), None)
    layouts = alignments(ours.shape, theirs.shape, True) if ours.dtype.kind == "f" else ()
    for layout in layouts:
        both = ours, layout.apply(theirs)
        mine, other = (x[None] if axis is None else np.moveaxis(x, axis, 0) for x in both)
        lines = ((_on_a_line(x, y, target) for y in other) for x in mine)
        found = [x for each in lines for x in islice((y for y in each if y is not None), 1)]
        if len(found) == len(mine):
            return found[0] if axis is None else np.stack(found, axis)
    return None


def _on_a_line(ours: Array, theirs: Array, target: Step) -> Array | None:
    """`theirs` in our units, if it is a line through ours but for the target's grid."""
    assert target.grid
    low, high = target.grid.bounds
    slack = 2 * target.grid.step  # an earlier grid may have rounded it too
    inside = (theirs > low + slack) & (theirs < high - slack)
    if not (inside.any() and np.ptp(ours[inside]) and np.ptp(theirs[inside])):
        return None
    gain, offset = np.polyfit(ours[inside].astype(float), theirs[inside], 1)
    # A grid that starts at 0 under negative values is a ReLU, which the source does not have.
    line = np.clip(ours * gain + offset, low or -np.inf, high)
    if not gain or np.abs(line - theirs).max() > slack:
        return None
    return np.asarray((theirs - offset) / gain, ours.dtype)
