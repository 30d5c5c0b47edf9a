"""A model's input sizes: one base size, and the dimensions that may move from it."""

from __future__ import annotations

from dataclasses import dataclass
from math import lcm

from convcheck.formats.model import Model
from convcheck.geometry import Ints
from convcheck.layers import Shapes, Trace

Dim = tuple[str, int]  # an input's name, and one of its axes

# A multiple of the strides' product in any usual model, even one that also resizes by 3, 5 or 7.
_HIGHLY_DIVISIBLE = 2**10 * 3**3 * 5**2 * 7
_MOST_STRIDES = 8  # a file with many odd strides must not make the step grow without bound


@dataclass(frozen=True)
class Variable:
    """Input dimensions that change together."""

    dims: tuple[Dim, ...]
    allowed: range | None = None  # the range that the user asked for
    name: str = ""  # as in a report, such as "height"

    @property
    def is_batch(self) -> bool:
        return self.dims[0][1] == 0

    def value(self, shapes: Shapes) -> int:
        name, axis = self.dims[0]
        return shapes[name][axis] or 0

    def moved(self, shapes: Shapes, step: int) -> Shapes:
        """A copy of the shapes in which each of its dimensions is `step` larger."""
        moved = dict(shapes)
        for name, axis in self.dims:
            shape = moved[name]
            moved[name] = (*shape[:axis], (shape[axis] or 0) + step, *shape[axis + 1 :])
        return moved

    def set(self, shapes: Shapes, value: int) -> Shapes:
        """A copy of the shapes in which it has this value."""
        return self.moved(shapes, value - self.value(shapes))


@dataclass(frozen=True)
class Space:
    """The size at which a model is reported and run, and the variables that may leave it."""

    trace: Trace  # at the one size that is reported and run
    variables: tuple[Variable, ...] = ()
    chosen: bool = False  # by us, not by the file or the user
    batches: tuple[Variable, ...] = ()  # that are 1 at the base, and are free to be larger

    @property
    def base(self) -> Shapes:
        return self.trace.probes[0]

    @property
    def base_point(self) -> Ints:
        """Each variable's value at the base."""
        return tuple(variable.value(self.base) for variable in self.variables)

    def at(self, point: Ints) -> Shapes:
        """The input shapes at which the variables have these values."""
        shapes = self.base
        for variable, value in zip(self.variables, point, strict=True):
            shapes = variable.set(shapes, value)
        return shapes


def far_step(model: Model) -> int:
    """A step so divisible that it keeps every size's place in the pattern of the strides."""
    strides = {s for layer in model.layers if layer.kernel for s in layer.kernel.stride}
    return lcm(_HIGHLY_DIVISIBLE, *sorted(strides)[-_MOST_STRIDES:])
