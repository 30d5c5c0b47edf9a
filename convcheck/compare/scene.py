"""The place where two models part, and reruns of it under a hypothesis."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from convcheck.compare.distance import Distance
from convcheck.compare.pairing import Pairing, downstream
from convcheck.compare.steps import Recipe, Role, Step, as_float
from convcheck.confirm import alone, measures
from convcheck.geometry import Windows
from convcheck.graph.facts import Array
from convcheck.graph.nodes import Node
from convcheck.readers.model import Operation
from convcheck.rewrite import CannotWrite
from convcheck.runtimes import CannotRun

_REGION = 16


@dataclass(frozen=True)
class Hypothesis:
    cause: str
    culprit: Step
    changes: Mapping[Step, Recipe]
    message: str
    ported: Windows | None = None
    merged: bool = False  # it holds only if the converted model has one layer for several


class Reproduction(NamedTuple):
    step: Step  # of the source, rerun
    target: Step  # of the converted model
    distance: Distance


def compute(recipe: Recipe, values: Mapping[Step, Array]) -> Array | None:
    """None if the operands do not suit the node, as they may not under a wrong hypothesis."""
    operands = [values.get(x, x.stored) if isinstance(x, Step) else x for x in recipe.operands]
    try:
        if operands[0] is not None:
            x = np.moveaxis(operands[0], -1, 1) if recipe.channels_last else operands[0]
            operands[0] = recipe.prepare(x) if recipe.prepare else x
        arrays = [None if x is None else np.asarray(x, order="C") for x in operands]
        y = alone.run(Operation(Node(recipe.node), arrays, recipe.opset), recipe.windows)
    except (CannotRun, CannotWrite, ValueError):
        return None
    y = np.moveaxis(y, 1, -1) if recipe.channels_last else y
    return recipe.activation(y) if recipe.activation else y


class Scene:
    """`suspect` is a source step with no equal; `targets` are the converted ones near it."""

    def __init__(
        self,
        pairing: Pairing,
        suspect: Step,
        targets: Sequence[Step],
        *,
        certain: bool = False,
        within_noise: bool = False,
    ) -> None:
        self.pairing, self.suspect, self.targets = pairing, suspect, targets
        self.certain = certain  # the two differ, whether or not a cause is found
        self.within_noise = within_noise  # their values passed as equal
        siblings = [child for parent in suspect.parents for child in parent.children]
        starts = [suspect, *(step for step in siblings if step not in pairing.matched)]
        self.region = sorted(islice(downstream(starts), _REGION), key=lambda step: step.position)
        # What follows a layer may be fused into it, so the fault can lie anywhere before the next.
        layers_before = {suspect: int(suspect.role is Role.MIXES)}
        for step in self.region:
            counts = [layers_before[parent] for parent in step.parents if parent in layers_before]
            if counts and (
                step not in pairing.matched or suspect in pairing.matched or within_noise
            ):
                layers_before[step] = max(counts) + (step.role is Role.MIXES)
        self.chain = [step for step, count in layers_before.items() if count < 2]

    def recipes(self) -> Iterator[tuple[Step, Recipe]]:
        """The steps that may be at fault, and can be rerun."""
        return ((step, step.recipe) for step in self.chain if step.recipe)

    def target_recipes(self) -> Iterator[tuple[Step, Recipe]]:
        return ((step, step.recipe) for step in self.targets if step.recipe)

    def reproduce(self, hypothesis: Hypothesis) -> Reproduction | None:
        values: dict[Step, Array] = {}
        for step in self.region:
            # Between two linear layers in a row, a converter may move the bias along.
            changed = [parent for parent in step.parents if parent in values]
            follows = changed and (step.role is not Role.MIXES or changed[0].role is Role.MIXES)
            recipe = hypothesis.changes.get(step) or (step.recipe if follows else None)
            stored = compute(recipe, values) if recipe else None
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
        yardstick, strict = self.pairing.yardstick, step.role is Role.LAYOUT
        distance = yardstick.within(value, step, target, self.pairing.allowed(step, target), strict)
        if distance is None or target.constant or (strict and target.children):
            return None
        if value.shape != step.value.shape:
            return None if self.within_noise else distance
        unchanged = yardstick.measure(step.value, step, target, strict)
        if unchanged and unchanged[0].error <= distance.error:
            return None
        # Slipping under the tolerance proves nothing: it must be far closer where it changes most.
        measured = yardstick.measure(value, step, target, strict)
        assert measured
        ours, before, theirs = (
            yardstick.clipped(x, step, target) for x in (value, step.value, measured[1])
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
