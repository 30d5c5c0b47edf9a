"""Where an input shows nothing, so that equal tensors would prove nothing.

A Log turns signed values into NaN, a mean of 128 before a ReLU turns them into zeros, and they may
never reach a ReLU6's bound.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convcheck.replay.steps import Step, Steps
from convcheck.running.roles import Role

_BOUNDED = ("clip", "relu6")


class Untested(NamedTuple):
    """The layers on which an input showed nothing. It is false if there are none."""

    undefined: Step | None  # the first layer whose output is largely NaN
    starved: Step | None  # the first that reads one value throughout
    unreached: bool  # one model has more bounded activations, and some bound was never met

    def __bool__(self) -> bool:
        return bool(self.undefined or self.starved or self.unreached)

    @classmethod
    def of(cls, source: Steps, converted: Steps) -> Untested:
        layers = [step for step in source.steps if step.role is Role.MIXES and step.parents]
        ours, theirs = (
            [step for step in run.steps if step.op.lower() in _BOUNDED and step.parents]
            for run in (source, converted)
        )
        return cls(
            next(filter(_undefined, layers), None),
            next((step for step in layers if step.parents[0].constant), None),
            len(ours) != len(theirs)
            and any(step.value.max() >= step.parents[0].value.max() for step in ours + theirs),
        )


def _undefined(step: Step) -> bool:
    return bool(np.isnan(step.value.max()) and np.isnan(step.value).mean() > 0.4)
