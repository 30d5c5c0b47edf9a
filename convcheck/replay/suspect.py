"""The place where two models part, and reruns of it under a hypothesis."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from convcheck.errors import CannotRun
from convcheck.geometry import Windows
from convcheck.onnx_graph.builder import CannotWrite
from convcheck.onnx_graph.facts import Array
from convcheck.replay.distance import Distance
from convcheck.replay.pairing import Pairing, downstream
from convcheck.replay.steps import Step, as_float
from convcheck.running import measures, single_layer
from convcheck.running.operation import Operation
from convcheck.running.roles import Role

_REGION = 16


@dataclass(frozen=True)
class Hypothesis:
    """A cause, with the changes to the source's operations that would give the port's values."""

    cause: str
    culprit: Step
    changes: Mapping[Step, Operation]
    message: str
    ported: Windows | None = None
    merged: bool = False  # it holds only if the converted model has one layer for several


class Reproduction(NamedTuple):
    """The two tensors that a hypothesis brought together, and how closely."""

    step: Step  # of the source, rerun
    target: Step  # of the converted model
    distance: Distance


def compute(operation: Operation) -> Array | None:
    """None if the operands do not suit the node, as they may not under a wrong hypothesis."""
    try:
        return single_layer.run(operation)
    except (CannotRun, CannotWrite, ValueError):
        return None


class Suspect:
    """A source step with no equal, the steps around it, and the converted ones near it."""

    def __init__(
        self,
        pairing: Pairing,
        step: Step,
        targets: Sequence[Step],
        *,
        certain: bool = False,
        within_noise: bool = False,
    ) -> None:
        self.pairing, self.step = pairing, step
        self.targets = targets  # the converted steps that a hypothesis may reproduce
        self.certain = certain  # the two differ, whether or not a cause is found
        self.within_noise = within_noise  # their values passed as equal
        siblings = [child for parent in step.parents for child in parent.children]
        starts = [step, *(other for other in siblings if other not in pairing.matched)]
        # The steps that are run again after a change.
        self.region = sorted(islice(downstream(starts), _REGION), key=lambda each: each.position)
        # What follows a layer may be fused into it, so the fault can lie anywhere before the next.
        layers_before = {step: int(step.role is Role.MIXES)}
        for later in self.region:
            counts = [layers_before[parent] for parent in later.parents if parent in layers_before]
            if counts and (later not in pairing.matched or step in pairing.matched or within_noise):
                layers_before[later] = max(counts) + int(later.role is Role.MIXES)
        self.chain = [each for each, count in layers_before.items() if count < 2]

    def operations(self) -> Iterator[tuple[Step, Operation]]:
        """The steps that may be at fault, and can be rerun."""
        return ((step, step.operation) for step in self.chain if step.operation)

    def target_operations(self) -> Iterator[tuple[Step, Operation]]:
        return ((step, step.operation) for step in self.targets if step.operation)

    def reproduce(self, hypothesis: Hypothesis) -> Reproduction | None:
        values: dict[Step, Array] = {}
        for step in self.region:
            # Between two linear layers in a row, a converter may move the bias along.
            changed = [parent for parent in step.parents if parent in values]
            follows = changed and (step.role is not Role.MIXES or changed[0].role is Role.MIXES)
            operation = hypothesis.changes.get(step) or (step.operation if follows else None)
            rerun = {parent.tensor: values[parent] for parent in values}
            stored = compute(operation.with_tensors(rerun)) if operation else None
            if stored is None:
                continue
            values[step] = stored
            if values.keys() >= hypothesis.changes.keys():
                for target in self.targets:
                    if (distance := self._explains(step, as_float(stored), target)) and (
                        not hypothesis.merged or len(self.layers_behind(target)) == 1
                    ):
                        return Reproduction(step, target, distance)
        return None

    def _explains(self, step: Step, value: Array, target: Step) -> Distance | None:
        tolerance, strict = self.pairing.tolerance, step.role is Role.LAYOUT
        distance = tolerance.within(value, step, target, self.pairing.allowed(step, target), strict)
        if distance is None or target.constant or (strict and target.children):
            return None
        if value.shape != step.value.shape:
            return None if self.within_noise else distance
        unchanged = tolerance.measure(step.value, step, target, strict)
        if unchanged and unchanged[0].error <= distance.error:
            return None
        # Slipping under the tolerance proves nothing: it must be far closer where it changes most.
        measured = tolerance.measure(value, step, target, strict)
        assert measured
        ours, before, theirs = (
            tolerance.clipped(x, step, target) for x in (value, step.value, measured[1])
        )
        change = np.nan_to_num(measures.errors(ours, before), nan=np.inf)
        most = change >= change.max() / 4
        now, was = (
            np.nan_to_num(measures.errors(x, theirs)[most], nan=np.inf).mean(dtype=float)
            for x in (ours, before)
        )
        return distance if 3 * now < was else None

    def layers_behind(self, target: Step) -> list[Step]:
        """The windows and products that the converted model took to get to a target."""
        steps = [target]
        for step in steps:
            steps += [x for x in step.parents if x not in self.pairing.matched and x not in steps][
                : _REGION - len(steps)
            ]
        return [step for step in steps if step.role is Role.MIXES]
