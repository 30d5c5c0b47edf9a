"""Which free dimensions size a layer, and which of them must change together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from convcheck.formats.model import Model
from convcheck.geometry.windows import AXIS_NAMES
from convcheck.layers import Shapes
from convcheck.sizes.space import Variable, far_step

_NEAR_STEP = 64


class _Effect(NamedTuple):
    unbounded: bool  # the model still fits when it grows far
    axes: list[str]  # the axes that grow with it in the first layer that it reaches


def spatial_variables(
    model: Model, base: Shapes, free: Sequence[Variable], *, every_layer_sized: bool
) -> list[Variable]:
    if not free or not model.layers:
        return []
    effects = _effects(model, base, free)
    # An image and its mask share an axis; the two sides of a square share a size.
    _join_stuck(model, base, effects, lambda v: len(base[v.dims[0][0]]) - v.dims[0][1])
    _join_stuck(model, base, effects, lambda v: v.value(base))
    names = {
        variable: " = ".join(effect.axes[: len(variable.dims)])
        for variable, effect in effects.items()
        # Where a layer's size is unknown, any dimension might set it.
        if effect.axes or not (every_layer_sized or variable.is_batch)
    }
    taken = list(names.values())
    return [
        replace(
            v,
            name=name
            if name and taken.count(name) == 1
            else "dimension {1} of {0}".format(*v.dims[0]),
        )
        for v, name in names.items()
    ]


def _join_stuck(
    model: Model, base: Shapes, effects: dict[Variable, _Effect], key: Callable[[Variable], int]
) -> None:
    """Make one variable of those that cannot grow alone, if they do better together."""
    stuck: dict[int, list[Variable]] = {}
    for variable, effect in effects.items():
        if not effect.unbounded and not variable.is_batch:
            stuck.setdefault(key(variable), []).append(variable)
    for members in (members for members in stuck.values() if len(members) > 1):
        joint = Variable(
            tuple(dim for member in members for dim in member.dims), members[0].allowed
        )
        effect = _effects(model, base, [joint])[joint]
        if effect.unbounded or (effect.axes and not any(effects[m].axes for m in members)):
            for member in members:
                del effects[member]
            effects[joint] = effect


def _effects(model: Model, base: Shapes, variables: Sequence[Variable]) -> dict[Variable, _Effect]:
    steps = (far_step(model), _NEAR_STEP)
    trace = model.trace([base, *(v.moved(base, step) for v in variables for step in steps)])
    effects = {}
    for variable, far in zip(variables, range(1, len(trace.probes), 2), strict=True):
        axes: list[str] = []
        for layer, column in zip(model.layers, trace.layers, strict=True):
            here = layer.spatial(column[0].input) or ()
            there = layer.spatial(column[far].input) or layer.spatial(column[far + 1].input) or here
            names = AXIS_NAMES.get(len(here), ["size"] * len(here))
            if axes := [name for name, m, n in zip(names, here, there, strict=False) if m != n]:
                break
        effects[variable] = _Effect(trace.valid(far), axes)
    return effects
