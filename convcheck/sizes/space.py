"""A model's input sizes: one base size, and the dimensions that may move from it."""

from __future__ import annotations

from dataclasses import dataclass
from math import lcm

from convcheck.formats.model import Model
from convcheck.geometry import Ints
from convcheck.layers import Shapes, Trace

Dim = tuple[str, int]  # an input's name, and one of its axes


@dataclass(frozen=True)
class Variable:
    """Input dimensions that change together."""

    dims: tuple[Dim, ...]
    allowed: range | None = None
    name: str = ""

    @property
    def is_batch(self) -> bool:
        return self.dims[0][1] == 0

    def value(self, shapes: Shapes) -> int:
        name, axis = self.dims[0]
        return shapes[name][axis] or 0

    def moved(self, shapes: Shapes, step: int) -> Shapes:
        moved = dict(shapes)
        for name, axis in self.dims:
            shape = moved[name]
            moved[name] = (*shape[:axis], (shape[axis] or 0) + step, *shape[axis + 1 :])
        return moved

    def set(self, shapes: Shapes, value: int) -> Shapes:
        return self.moved(shapes, value - self.value(shapes))


@dataclass(frozen=True)
class Space:
    trace: Trace  # at the one size that is reported and run
    variables: tuple[Variable, ...] = ()
    chosen: bool = False  # by us, not by the file or the user

    @property
    def base(self) -> Shapes:
        return self.trace.probes[0]

    @property
    def home(self) -> Ints:
        return tuple(variable.value(self.base) for variable in self.variables)

    def at(self, point: Ints) -> Shapes:
        shapes = self.base
        for variable, value in zip(self.variables, point, strict=True):
            shapes = variable.set(shapes, value)
        return shapes


def far_step(model: Model) -> int:
    """A step so divisible that it keeps every size's place in the pattern of the strides."""
    strides = {s for layer in model.layers if layer.kernel for s in layer.kernel.stride}
    return lcm(2**10 * 3**3 * 5**2 * 7, *sorted(strides)[-8:])
