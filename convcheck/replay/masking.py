"""Whether a tensor with no equal is a drift.

Converters fuse and merge layers, so many such tensors are innocent: an equal tensor further on
vouches for them, unless it could have hidden their difference.
"""

from __future__ import annotations

from collections.abc import Collection
from enum import IntEnum

import numpy as np

from convcheck.replay.pairing import Pairing
from convcheck.replay.steps import Step, Steps
from convcheck.running.roles import Role

_DWARFED = 10  # a tensor this many times smaller vanishes in the tolerance of a Concat or a sum
_SATURATED = 0.99
_CLOSE_FOR_INTEGERS = 0.1


class Masking(IntEnum):
    """How far the tensors after a step clear it, the most doubtful last."""

    VOUCHED_FOR = 0  # an equal tensor follows
    MASKED = 1  # one follows, past something that could hide a drift; only a proof counts
    OPEN = 2  # none does


def maskings(run: Steps, pairing: Pairing, outputs: Collection[str]) -> dict[Step, Masking]:
    ends = {run.outputs[name] for name in outputs}
    quantised = pairing.tolerance.precision == "integer"
    errors = {
        x: p.distance.error
        for step, p in pairing.partners.items()
        if p.equal
        for x in (step, p.step)
    }
    after: dict[Step, Masking] = {}  # what all that follows a step leaves open
    found: dict[Step, Masking] = {}
    for step in reversed(run.steps):
        passed_up = (
            max(after[child], Masking.MASKED) if hides_by_size(child, step) else found[child]
            for child in step.children
        )
        masking = after[step] = max(
            [Masking.OPEN if step in ends else Masking.VOUCHED_FOR, *passed_up]
        )
        if step.role is Role.MASKS:
            # A global pool brings even a gross drift down to the size of quantisation noise.
            masking = max(masking, Masking.OPEN if quantised else Masking.MASKED)
        elif step in errors:
            loose = quantised and errors[step] > _CLOSE_FOR_INTEGERS
            masking = Masking.MASKED if loose else Masking.VOUCHED_FOR
            if not pairing.matched.issuperset(step.parents) and _saturated(step):
                masking = max(after[step], Masking.MASKED)
        found[step] = masking
    return found


def hides_by_size(child: Step, step: Step) -> bool:
    joins = len(child.parents) > 1 or child.op.lower().startswith(("add", "sub", "where", "select"))
    return joins and child.scale > _DWARFED * step.scale


def _saturated(step: Step) -> bool:
    x = step.value
    at_ends = np.count_nonzero((x == x.min()) | (x == x.max()))
    return bool(step.constant or (x.size > 100 and at_ends > _SATURATED * x.size))
