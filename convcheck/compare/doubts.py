"""Whether a tensor with no equal is a drift.

Converters fuse and merge layers, so many such tensors are innocent: an equal tensor further on
vouches for them, unless it could have hidden their difference.
"""

from __future__ import annotations

from collections.abc import Collection
from enum import IntEnum

import numpy as np

from convcheck.compare.pairing import Pairing
from convcheck.compare.steps import Recording, Role, Step

_DWARFED = 10  # a tensor this many times smaller vanishes in the tolerance of a Concat or a sum
_SATURATED = 0.99
_CLOSE_FOR_INTEGERS = 0.1


class Doubt(IntEnum):
    NONE = 0  # an equal tensor follows
    MASKED = 1  # one follows, past something that could hide a drift; only a proof counts
    OPEN = 2  # none does


def doubts(run: Recording, pairing: Pairing, outputs: Collection[str]) -> dict[Step, Doubt]:
    ends = {run.outputs[name] for name in outputs}
    quantised = pairing.yardstick.precision == "integer"
    errors = {
        x: p.distance.error
        for step, p in pairing.partners.items()
        if p.equal
        for x in (step, p.step)
    }
    after: dict[Step, Doubt] = {}  # what all that follows a step leaves open
    found: dict[Step, Doubt] = {}
    for step in reversed(run.steps):
        passed_up = (
            max(after[child], Doubt.MASKED) if dwarfs(child, step) else found[child]
            for child in step.children
        )
        doubt = after[step] = max([Doubt.OPEN if step in ends else Doubt.NONE, *passed_up])
        if step.role is Role.MASKS:
            # A global pool brings even a gross drift down to the size of quantisation noise.
            doubt = max(doubt, Doubt.OPEN if quantised else Doubt.MASKED)
        elif step in errors:
            loose = quantised and errors[step] > _CLOSE_FOR_INTEGERS
            doubt = Doubt.MASKED if loose else Doubt.NONE
            if not pairing.matched.issuperset(step.parents) and _saturated(step):
                doubt = max(after[step], Doubt.MASKED)
        found[step] = doubt
    return found


def dwarfs(child: Step, step: Step) -> bool:
    joins = len(child.parents) > 1 or child.op.lower().startswith(("add", "sub", "where", "select"))
    return joins and child.scale > _DWARFED * step.scale


def _saturated(step: Step) -> bool:
    x = step.value
    at_ends = np.count_nonzero((x == x.min()) | (x == x.max()))
    return bool(step.constant or (x.size > 100 and at_ends > _SATURATED * x.size))
