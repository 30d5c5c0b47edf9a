"""A value that the port's number type cannot hold."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect

# An infinity from these is no fault by itself. It is meant, as in a mask, or the next step takes it
# back, as in a sigmoid.
_MAY_BE_MEANT = ("exp", "pad", "where", "select", "log", "cast", "add", "maxpool")
# Where outputs do differ, one from these is a value that grew too large, and no division by 0.
_GROWING = ("exp", "pow", "mul", "square", "cast", "add")


def _first_infinite(step: Step) -> bool:
    if step.value.dtype.kind != "f" or not np.isinf(step.value).any():
        return False
    return all(np.isfinite(parent.value).all() for parent in step.parents)


def overflows_half(target: Step) -> bool:
    """Whether a step of the port is too large for half precision.

    onnxruntime passes on more bits than it shows, so later steps may agree though a GPU's will not.
    """
    if (
        target.origin.dtype != "float16"
        or target.op in _MAY_BE_MEANT
        or not _first_infinite(target)
    ):
        return False
    wide = target.compute({parent: parent.value for parent in target.parents})
    return wide is not None and bool(np.isfinite(wide).all())


def overflow(suspect: Suspect) -> Iterator[Hypothesis]:
    """The two agree wherever the port has a number at all."""
    first = next(filter(_first_infinite, suspect.port_steps), None)
    if first is None or not (overflows_half(first) or first.op in _GROWING):
        return
    kind = first.origin.dtype
    message = f"The converted model's '{first.layer}' passes the largest {kind}, and is infinite."
    for step in (step for step in reversed(suspect.source_steps) if step.computes):
        ours = suspect.value(step)
        for target, theirs in suspect.aligned(step):
            lost = ~np.isfinite(theirs)
            if lost.any() and (target is first or not lost.all()):
                values = {step: np.where(lost, theirs, ours)}
                yield Hypothesis("overflow", step, {}, message, values=values, targets=(target,))
