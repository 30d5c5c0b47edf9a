"""One run of a model in any format, as a graph of the tensors that it computed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from convcheck.formats.model import Model
from convcheck.onnx_graph.facts import Array
from convcheck.running import measures
from convcheck.running.operation import Operation
from convcheck.running.quantisation import Grid
from convcheck.running.quantised_operators import in_float
from convcheck.running.recording import Recording
from convcheck.running.roles import Role, role_of


def as_float(array: Array) -> Array:
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)


@dataclass(eq=False)
class Step:
    """One computed tensor, with the node that made it and its neighbours. See `Origin`."""

    run: Steps
    position: int  # in running order
    tensor: str
    layer: str
    op: str
    role: Role
    grid: Grid | None
    unrounded: bool
    stored: Array  # in its own type, except that quantised values are decoded
    parents: list[Step]
    children: list[Step] = field(default_factory=list)

    @cached_property
    def value(self) -> Array:
        """As floats, which is how it is compared."""
        return as_float(self.stored)

    @cached_property
    def scale(self) -> float:
        """Its largest magnitude."""
        return measures.scale(self.value)

    @cached_property
    def rms(self) -> float:
        """The same in every layout, so it finds a tensor's equal without comparing to all."""
        return measures.rms(self.value)

    @cached_property
    def operation(self) -> Operation | None:
        """How to compute it again on real numbers, if that can be done."""
        found = self.run.model.operation(self.tensor, self.run.recording) if self.parents else None
        return found and in_float(found)

    @property
    def pads(self) -> bool:
        return "pad" in self.op.lower()

    @property
    def constant(self) -> bool:
        """Whether it has one value throughout, and so matches by luck."""
        return not self.scale or (self.value.size > 1 and self.value.min() == self.value.max())


class Steps:
    """All the steps of one run."""

    def __init__(self, model: Model, recording: Recording, batch: int = 1) -> None:
        """Of a `batch` above 1, only the first sample is kept."""
        firsts = {name: _first_sample(recording.tensors[name], batch) for name in recording.origins}
        self.model, self.recording = model, replace(recording, tensors=recording.tensors | firsts)
        self.by_tensor: dict[str, Step] = {}
        for position, (name, origin) in enumerate(recording.origins.items()):
            parents = [
                self.by_tensor[x] for x in dict.fromkeys(origin.reads) if x in self.by_tensor
            ]
            self.by_tensor[name] = step = Step(
                run=self,
                position=position,
                tensor=name,
                layer=origin.layer,
                op=origin.op,
                role=role_of(origin.op),
                grid=origin.grid,
                unrounded=origin.unrounded,
                stored=firsts[name],
                parents=parents,
            )
            for parent in parents:
                parent.children.append(step)
        self.steps = list(self.by_tensor.values())  # in running order
        self.outputs = {
            name: self.by_tensor[tensor]
            for name, tensor in recording.output_tensors.items()
            if tensor in self.by_tensor
        }


def _first_sample(tensor: Array, batch: int) -> Array:
    """A tensor whose first axis does not divide by the batch is taken to have no batch axis."""
    return tensor[: len(tensor) // batch] if tensor.ndim and len(tensor) % batch == 0 else tensor
