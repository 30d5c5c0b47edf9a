"""The values that an integer input may take, from what a run showed it to be used for."""

from __future__ import annotations

import numpy as np

from convcheck.replay.steps import Step, Steps

_PIXELS = range(256)
_MASK_READERS = ("where", "select", "selectv2", "not", "logicalnot", "equal", "notequal", "and")


def ranges(source: Steps) -> dict[str, range]:
    """By input name. One that is a mere guess starts above 0."""
    found = {name: _range(step) for name, step in source.inputs.items()}
    return {name: each for name, each in found.items() if each}


def _range(given: Step) -> range | None:
    """The rows of the smallest table that it indexes, a mask's 0 and 1, pixels, or else counts."""
    if given.value.dtype.kind not in "iu" or given.value.dtype.itemsize == 1:
        return None
    reached, readers = [given], list[Step]()
    for step in (child for each in reached for child in each.children):
        moves = not step.computes or step.op in ("cast", "expand") or "slice" in step.op
        (reached if moves else readers).append(step)
    tables = (x.operation for x in readers if x.op.startswith("gather"))
    rows = [x.input.shape[x.attributes.get("axis", 0)] for x in tables if x and 0 in x.constants]
    if rows:
        return range(min(rows))
    if "mask" in given.layer.lower() or any(map(_reads_a_mask, (*reached, *readers))):
        return range(2)
    # Each input gets other counts, so that two cannot change places unseen.
    return _PIXELS if given.value.ndim > 3 else range(2, 10 + given.position)


def _reads_a_mask(step: Step) -> bool:
    """As a truth value, or as in 1 - mask."""
    if step.op == "sub" and step.operation:
        return np.array_equal(np.ravel(step.operation.constants.get(0, 0)), [1])
    return step.op in _MASK_READERS or (step.op == "cast" and step.value.dtype == bool)
