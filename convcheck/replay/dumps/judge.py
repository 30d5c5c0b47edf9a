"""Whether a dump's tensor is one of the source's, to within the device's rounding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.replay import rounding
from convcheck.replay.blocks import Block, whole_block
from convcheck.replay.dumps.arithmetic import FP32, INT8, Arithmetic, grid_of
from convcheck.replay.fit import Fit, fit
from convcheck.replay.rerun import Rerun
from convcheck.replay.steps import Clamp, Step
from convcheck.running import measures
from convcheck.running.noise import REACH_IN_STEPS, SHAKE, SHAKE_IN_STEPS
from convcheck.running.operation import Operation
from convcheck.running.roles import Role
from convcheck.running.shaking import REACH_IN_SHAKES, Shaker

FUSED = 2  # layers in a row that a device may fuse; beyond that, rounding is measured
_BOTH_ROUNDED = 2**0.5  # a reach counts the rounding of a layer's input, and its weights add theirs
_SHAKES = 4
_HALF_CODES = 127


class Judge(NamedTuple):
    """What counts as equal."""

    arithmetic: Arithmetic
    tolerance: float | None  # the user's, which replaces the rest

    @property
    def rounds(self) -> bool:
        return self.arithmetic is not FP32

    def fit(self, step: Step, rerun: Rerun, theirs: Array, inherited: Iterable[Array] = ()) -> Fit:
        """Of a tensor in the source's layout, against what the rerun gives for the step."""
        ours, block = rerun.value(step), whole_block(step, rerun.known)
        grids = [step.grid_clamp] if step.grid_clamp else []
        if self.arithmetic is INT8 and theirs.dtype.kind == "f":
            grids.append(grid_of(theirs))
        reaches = chain(self._reaches(step, rerun, grids), inherited)
        found = fit(ours, theirs, grids, reaches, self.tolerance, self.rounds or step.run.rounds)
        return found._replace(vague=found.vague or not rerun.stale.isdisjoint(block.steps))

    def _reaches(self, step: Step, rerun: Rerun, grids: list[Clamp]) -> Iterator[Array]:
        shape = np.atleast_1d(rerun.value(step)).shape
        if grids:
            yield np.full(shape, REACH_IN_STEPS * max(grid.step for grid in grids), np.float32)
        yield self.reach(step, rerun)

    def reach(self, step: Step, rerun: Rerun) -> Array:
        """How far the device's rounding since the known tensors can move each cell."""
        block = whole_block(step, rerun.known)
        if block.depth > FUSED or self.arithmetic is INT8:
            return self._measured(step, block, rerun)
        reach = rounding.reach(block, rerun.value, rerun.operation, self.arithmetic.dtype)
        return reach * np.float32(_BOTH_ROUNDED if self.rounds else 1)

    def _measured(self, end: Step, block: Block, rerun: Rerun) -> Array:
        """How far runs with noise in every tensor move the last. A bound would grow too fast."""
        ours = rerun.value(end)
        moved = np.zeros(np.atleast_1d(ours).shape, np.float32)
        for seed in range(_SHAKES):
            other = self._shaken(block, rerun, Shaker(seed))[end]
            if other.shape == ours.shape:
                np.fmax(moved, np.nan_to_num(measures.errors(ours, other), posinf=0), out=moved)
        # So few runs may leave some cell nearly still.
        floor = measures.rms(moved) if ours.dtype.kind == "f" else 0
        return np.asarray(REACH_IN_SHAKES * np.maximum(moved, np.minimum(floor, 30 * moved)))

    def _shaken(self, block: Block, rerun: Rerun, shaker: Shaker) -> dict[Step, Array]:
        def shake(step: Step, x: Array, is_seen: bool) -> Array:
            if x.dtype.kind != "f" or not x.size or (step.parents and not step.computes):
                return x
            own = step.origin.dtype if step.origin.dtype in SHAKE else "float32"
            x = shaker.rounded(x, max(own, self.arithmetic.dtype, key=SHAKE.__getitem__))
            grid = step.grid.step if step.grid else 0
            if self.arithmetic is INT8 and not is_seen:
                grid = float(np.ptp(np.nan_to_num(x, posinf=0, neginf=0))) / (2 * _HALF_CODES)
            return x + np.float32(SHAKE_IN_STEPS * grid) * shaker.noise(x.shape) if grid else x

        values = {x: shake(x, rerun.value(x), bool(x.parents)) for x in block.feeders}
        last_reader = {parent: step for step in block.steps for parent in step.parents}
        for step in block.steps:
            result, operation = None, rerun.changes.get(step) or step.operation
            if operation:
                operation = operation.with_tensors(step.run.by_name(step.origin.reads, values))
                if self.arithmetic is INT8 and step.role is Role.MIXES:
                    operation = _with_shaken_weights(operation, shaker)
                result = step.run_as(operation)
            if result is None:
                result = step.compute({parent: values[parent] for parent in step.parents})
            result = rerun.value(step) if result is None else result
            values[step] = shake(step, result, step is block.steps[-1])
            for parent in (x for x in step.parents if last_reader[x] is step):
                del values[parent]
        return values


def _with_shaken_weights(operation: Operation, shaker: Shaker) -> Operation:
    weights = operation.constants.get(1)
    if weights is None or weights.dtype.kind != "f":
        return operation
    by = SHAKE_IN_STEPS * measures.scale(weights) / _HALF_CODES
    shaken = (weights + by * shaker.noise(weights.shape)).astype(weights.dtype)
    return operation.with_operand(1, shaken)
