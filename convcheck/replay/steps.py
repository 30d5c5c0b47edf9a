"""One run of a model in any format, as a graph of the tensors that it computed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from convcheck.errors import CannotRun
from convcheck.formats.model import Model
from convcheck.onnx_graph.builder import CannotWrite
from convcheck.onnx_graph.facts import Array
from convcheck.replay.rounded_constants import widened, widest
from convcheck.running import single_layer
from convcheck.running.operation import Operation
from convcheck.running.quantisation import Grid
from convcheck.running.quantised_operators import in_float
from convcheck.running.recording import Origin, Recording, as_numbers
from convcheck.running.roles import Role, plain_name, role_of

_OPERATIONS_KEPT = 24  # each holds a copy of its weights
_AFFINE = ("add", "addv2", "biasadd", "sub", "mul", "div", "realdiv", "qlinearadd", "qlinearmul")
_RECODING = ("quantize", "quantizelinear", "dynamicquantizelinear", "cast")


class Clamp(NamedTuple):
    """The bounds of a grid, and its step."""

    low: float
    high: float
    step: float


@dataclass(eq=False)
class Step:
    """One computed tensor, with the node that made it and its neighbours."""

    run: Steps
    position: int  # in running order
    tensor: str
    origin: Origin
    value: Array  # as recorded, with codes decoded and half precision widened
    parents: list[Step]
    children: list[Step] = field(default_factory=list)

    @property
    def layer(self) -> str:
        return self.origin.layer

    @property
    def grid(self) -> Grid | None:
        return self.origin.grid

    @cached_property
    def op(self) -> str:
        """Its operator, by a name that is the same in most formats."""
        return plain_name(self.origin.op)

    @cached_property
    def role(self) -> Role:
        return Role.OTHER if self.drops_out else role_of(self.op)

    @cached_property
    def drops_out(self) -> bool:
        """Whether it is a Dropout that was left on."""
        return self.op == "dropout" and not np.array_equal(self.value, self.parents[0].value, True)

    @property
    def computes(self) -> bool:
        """Whether it has values of its own."""
        return bool(self.parents) and self.role is not Role.LAYOUT

    @property
    def recodes(self) -> bool:
        """Whether it only rounds its input to another type or grid."""
        floats = all(each.value.dtype.kind == "f" for each in (self, *self.parents))
        return floats and (self.op in _RECODING or self.op.startswith("fakequant"))

    @property
    def scales(self) -> bool:
        """Whether it scales or shifts one tensor by constants, as a converter may fold it away."""
        reads = sum(name in self.run.by_tensor for name in self.origin.reads)
        return reads == 1 and (self.op in _AFFINE or "batchnorm" in self.op)

    @property
    def followers(self) -> Iterator[Step]:
        """The next steps that do more than move or round its values."""
        for child in self.children:
            yield from [child] if child.computes and not child.recodes else child.followers

    @property
    def unfinished(self) -> bool:
        """Whether all that reads it is a step that scales or shifts it, such as its bias."""
        followers = list(self.followers)
        return len(followers) == 1 and followers[0].scales

    @property
    def dropped_activation(self) -> tuple[float, float] | None:
        """The bounds of one that a quantiser left to the grid: a ReLU, or a clip at 6 or at 1.

        No calibration starts at exactly 0, or ends at such a round number, by chance.
        """
        if not (self.grid and self.computes):
            return None
        low, high = self.grid.bounds
        span = round(high - low, 4)
        if low == 0:
            return 0, span if span in (1, 6) else np.inf
        return (low, high) if span == 2 and abs(low + 1) < self.grid.step else None

    @property
    def grid_clamp(self) -> Clamp | None:
        """The range beyond which its grid clips, where that is no activation's doing."""
        if self.grid is None:
            return None
        if self.parents and not self.computes and self.parents[0].grid == self.grid:
            return self.parents[0].grid_clamp
        low, high = self.grid.bounds
        if self.dropped_activation and self.dropped_activation[1] < np.inf:
            low, high = 0 if low == 0 else -np.inf, np.inf
        return Clamp(low, high, self.grid.step)

    @cached_property
    def clamp(self) -> Clamp | None:
        """The same as recorded: a quantiser whose input stayed in range has clipped nothing."""
        found = self.grid_clamp
        if found and self.parents and not self.computes and self.parents[0].grid == self.grid:
            return self.parents[0].clamp
        if (
            found
            and self.recodes
            and self.parents[0].value.max(initial=0) <= found.high + found.step
        ):
            return found._replace(high=np.inf)
        return found

    @property
    def operation(self) -> Operation | None:
        """How to compute it again on real numbers, if it can be spelled as ONNX."""
        return self.run.operation(self)

    def compute(self, values: Mapping[Step, Array]) -> Array | None:
        """Its value from other values of its parents; None if it cannot take them."""
        named = self.run.by_name(self.origin.reads, values)
        if (
            self.operation
            and (result := self.run_as(self.operation.with_tensors(named))) is not None
        ):
            return result
        with suppress(CannotRun):
            return widest(self.run.model.rerun(self.tensor, named, self.run.recording))
        return None

    def run_as(self, operation: Operation) -> Array | None:
        """Its value under this operation; None if the operands do not suit the node."""
        try:
            result = single_layer.run(operation)
        except (CannotRun, CannotWrite, ValueError):
            return None
        bounds = self.dropped_activation
        return np.clip(result, *bounds) if bounds else widest(as_numbers(result))


class Steps:
    """All the steps of one run."""

    def __init__(self, model: Model, recording: Recording) -> None:
        self.model, self.recording = model, recording
        self.rounds = model.precision != "single"
        self.operation = lru_cache(_OPERATIONS_KEPT)(self._operation)
        self.by_tensor: dict[str, Step] = {}
        self.steps: list[Step] = []  # in running order
        for name, origin in recording.origins.items():
            self._add(name, origin, recording.tensors[name])
        for name, tensor in recording.output_tensors.items():
            if tensor not in self.by_tensor and tensor in recording.tensors:
                self._add(tensor, Origin(name, "Constant"), as_numbers(recording.tensors[tensor]))
        outputs = recording.output_tensors.items()
        self.outputs = {name: self.by_tensor[y] for name, y in outputs if y in self.by_tensor}
        self.inputs = {step.layer: step for step in self.steps if step.op == "input"}

    def _add(self, name: str, origin: Origin, value: Array) -> None:
        parents = [*dict.fromkeys(self.by_tensor[x] for x in origin.reads if x in self.by_tensor)]
        step = Step(self, len(self.steps), name, origin, widest(value), parents)
        # Converters repeat a node, or merge repeated ones, so repeats count as one step.
        siblings = parents[0].children[-8:] if parents else ()
        if twin := next((other for other in siblings if _repeats(step, other)), None):
            self.by_tensor[name] = twin
            return
        self.by_tensor[name] = step
        self.steps.append(step)
        for parent in parents:
            parent.children.append(step)

    def by_name(self, names: tuple[str, ...], values: Mapping[Step, Array]) -> dict[str, Array]:
        return {x: values[self.by_tensor[x]] for x in names if self.by_tensor.get(x) in values}

    def _operation(self, step: Step) -> Operation | None:
        found = self.model.operation(step.tensor, self.recording) if step.parents else None
        if found is None:
            return None
        grid = step.parents[0].grid
        found = widened(in_float(found, grid.step if grid else 1), self.rounds)
        return replace(found, idiom=widened(found.idiom, self.rounds)) if found.idiom else found


def is_constant(x: Array) -> bool:
    """Whether a tensor has one value throughout, and so matches by luck."""
    return not x.any() or (x.size > 1 and bool(x.min() == x.max()))


def _repeats(step: Step, other: Step) -> bool:
    alike = (step.op, step.parents, step.grid) == (other.op, other.parents, other.grid)
    same = alike and np.array_equal(step.value, other.value)
    return same and not is_constant(step.value)
