"""Which free dimensions size a layer, and which of them must change together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from convcheck.formats.model import Model
from convcheck.geometry.windows import AXIS_NAMES
from convcheck.layers import Shapes
from convcheck.sizes.space import Variable, far_step

_NEAR_STEP = 64  # for a model that the far step breaks; a multiple of the usual total strides


class _Effect(NamedTuple):
    """What happens to the model when one variable grows."""

    unbounded: bool  # the model still fits when it grows far
    axes: list[str]  # the axes that grow with it in the first layer that it reaches


def spatial_variables(
    model: Model, base: Shapes, free: Sequence[Variable], *, every_layer_sized: bool
) -> list[Variable]:
    """The free dimensions that size some layer, joined where they must be, and named."""
    if not free or not model.layers:
        return []

    def axis_from_the_end(variable: Variable) -> int:
        name, axis = variable.dims[0]
        return len(base[name]) - axis

    effects = _effects(model, base, free)
    # An image and its mask share an axis; the two sides of a square share a size.
    effects = _join_bounded(model, base, effects, key=axis_from_the_end)
    effects = _join_bounded(model, base, effects, key=lambda variable: variable.value(base))
    names = {
        variable: " = ".join(effect.axes[: len(variable.dims)])
        for variable, effect in effects.items()
        # Where a layer's size is unknown, any dimension might set it.
        if effect.axes or not (every_layer_sized or variable.is_batch)
    }
    taken = list(names.values())
    named = []
    for variable, name in names.items():
        if not name or taken.count(name) > 1:
            input_name, axis = variable.dims[0]
            name = f"dimension {axis} of {input_name}"
        named.append(replace(variable, name=name))
    return named


def _join_bounded(
    model: Model, base: Shapes, effects: dict[Variable, _Effect], key: Callable[[Variable], int]
) -> dict[Variable, _Effect]:
    """Make one variable of those with one key that cannot grow alone, if they do better so."""
    joined = dict(effects)
    bounded: dict[int, list[Variable]] = {}
    for variable, effect in effects.items():
        if not effect.unbounded and not variable.is_batch:
            bounded.setdefault(key(variable), []).append(variable)
    for members in (members for members in bounded.values() if len(members) > 1):
        joint = Variable(
            dims=tuple(dim for member in members for dim in member.dims), allowed=members[0].allowed
        )
        effect = _effects(model, base, [joint])[joint]
        if effect.unbounded or (effect.axes and not any(effects[m].axes for m in members)):
            for member in members:
                del joined[member]
            joined[joint] = effect
    return joined


def _effects(model: Model, base: Shapes, variables: Sequence[Variable]) -> dict[Variable, _Effect]:
    """Each variable's effect, from one trace that moves each by a far step and by a near one."""
    steps = (far_step(model), _NEAR_STEP)
    trace = model.trace([base, *(v.moved(base, step) for v in variables for step in steps)])
    effects = {}
    for variable, far in zip(variables, range(1, len(trace.probes), 2), strict=True):
        near = far + 1
        axes: list[str] = []
        for layer, column in zip(model.layers, trace.layers, strict=True):
            here = layer.spatial(column[0].input) or ()
            there = layer.spatial(column[far].input) or layer.spatial(column[near].input) or here
            names = AXIS_NAMES.get(len(here), ["size"] * len(here))
            if axes := [name for name, m, n in zip(names, here, there, strict=False) if m != n]:
                break
        effects[variable] = _Effect(unbounded=trace.valid(far), axes=axes)
    return effects
