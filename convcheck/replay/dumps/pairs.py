"""A step of the source beside a tensor of the dump."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convcheck.formats.dump.tensors import Tensor, plain_name
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import Alignment
from convcheck.replay.blocks import Block
from convcheck.replay.fit import Fit
from convcheck.replay.steps import Step
from convcheck.running.roles import Role


class Pair(NamedTuple):
    """The two may or may not be equal."""

    step: Step
    tensor: Tensor
    alignment: Alignment
    theirs: Array  # in the source's layout
    ours: Array  # on the tensors that the dump has before it
    block: Block
    fit: Fit | None  # None for a fault

    @property
    def as_anchor(self) -> dict[Step, Array]:
        with np.errstate(invalid="ignore"):
            return {self.step: self.theirs.astype(self.ours.dtype, "C", copy=False)}

    @property
    def reads_only_inputs(self) -> bool:
        return not any(x.parents for x in self.block.feeders)

    @property
    def has_weights(self) -> bool:
        return any(map(has_weights, self.block.steps))


def has_weights(step: Step) -> bool:
    return step.role is Role.MIXES and "pool" not in step.op


def is_named(tensor: Tensor, step: Step) -> bool:
    """Whether a tensor has the name of the step's own, or of the output that it is."""
    outputs = (name for name, each in step.run.outputs.items() if each is step)
    return plain_name(tensor.name) in map(plain_name, (step.tensor, *outputs))
