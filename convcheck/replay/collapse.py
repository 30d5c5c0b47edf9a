"""A branch whose every possible value is lost in a grid that it shares with larger ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from convcheck.replay.pairing import Pairing
from convcheck.replay.steps import Step

_FEWEST_STEPS = 4
_SPANS = {"sigmoid": 1, "logistic": 1, "hardsigmoid": 1, "softmax": 1, "tanh": 2, "relu6": 6}


class Collapse(NamedTuple):
    """A branch of the port, and the grid that hides it."""

    branch: Step
    span: float  # the width of its possible range
    target: Step  # the port's tensor that has the grid
    grid_step: float
    join: Step  # the source's at that place


def find_all(pairing: Pairing) -> Iterator[Collapse]:
    """Small values never suffice, since another input might give larger ones."""
    for target in pairing.port.steps:
        if not (target.grid and target.computes and (target.recodes or _joins(target))):
            continue
        step = target.grid.step
        branches = (each for parent in target.parents for each in _branches(parent))
        lost = next((each for each in branches if each[1] < _FEWEST_STEPS * step), None)
        # TFLite brings each branch to the shared grid before it joins them.
        places = [*filter(_joins, target.followers if target.recodes else ()), target]
        places = places[-1:] if any(map(_joins, target.parents)) else places
        ours = next((pairing.matches[x][-1].step for x in places if x in pairing.matches), None)
        if lost and ours and not (ours.grid and ours.grid.step > step / 2):
            yield Collapse(*lost, target=target, grid_step=step, join=ours)


def _joins(step: Step) -> bool:
    return "concat" in step.op


def _branches(step: Step) -> Iterator[tuple[Step, float]]:
    """The tensors that arrive here unchanged and have a known range, with its width."""
    if step.op in _SPANS:
        yield step, _SPANS[step.op]
    elif step.grid and step.computes:
        low, high = step.grid.bounds
        # A constant, such as a dead branch, gets a grid of no width and loses nothing.
        if low < high and step.value.any():
            yield step, high - low
    elif _joins(step) or not step.computes:
        for parent in step.parents:
            yield from _branches(parent)
