"""Every valid size of a dynamic model, from one period of each variable.

Past the sizes at which kernels barely fit, all sizes in a graph repeat with the product of its
strides. Each variable is followed alone, since a layer's axis depends on only one of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import gcd, lcm
from typing import NamedTuple

from convcheck import limits
from convcheck.formats.model import Model
from convcheck.geometry.windows import ceil_div
from convcheck.layers import Layer, Sized, Trace
from convcheck.sizes.space import Space, Variable, far_step

_LONGEST_PERIOD = 2**17  # one period of a longer one is more than limits.PROBES
_REACH = 1024  # sizes tried to either side where there is no period: the usual image sizes
_GAP = 64  # so many invalid sizes in a row end such a search; models seldom need larger multiples
_LAYERS_AT_FULL_PROBES = 100  # a larger model gets fewer probes, to take no more time or memory
_APERIODIC_SHARE = 16  # with no period, strides may merge no probes, so each costs more

_Rows = dict[int, list[Sized | None]]  # every layer's sizes, by the variable's value


@dataclass(frozen=True)
class Sweep:
    """Every layer's sizes as one variable changes, with the others at their base."""

    variable: Variable
    probed: range
    period: int  # 0 if nothing is known beyond `probed`
    layers: _Rows  # at the valid values only; None where a branch cannot run
    cut_short: bool = False  # there were too many sizes to try

    @property
    def stop(self) -> int | None:
        """The last size that this sweep speaks for; None if it has no end."""
        if not self.period:
            return self.probed[-1]
        return self.variable.allowed[-1] if self.variable.allowed else None

    @property
    def last_period(self) -> range:
        """The probed sizes that stand for all larger ones."""
        return range(self.probed.stop - self.period, self.probed.stop)

    def only_small_sizes(self, values: frozenset[int]) -> bool:
        """Whether the values all lie before the sizes that repeat."""
        return bool(self.period) and max(values) < self.last_period.start

    def equivalent(self, size: int) -> int:
        """The probed size that stands for this one."""
        last = self.probed[-1]
        beyond = self.period and last < size <= (self.stop or size)
        return last - (last - size) % self.period if beyond else size

    def nearest(self, values: frozenset[int], base: int) -> int:
        """The size nearest to `base` that one of the values stands for."""
        sizes = (base + side * step for step in count() for side in (1, -1))
        return next(size for size in sizes if self.equivalent(size) in values)


class _GrowingAxis(NamedTuple):
    """An axis of a layer's input that grows with the variable."""

    position: int  # of the layer
    axis: int
    size: int  # at the base
    growth: int  # over the far step
    settled: int  # the size from which the layer's verdicts repeat


def sweep_variables(model: Model, space: Space) -> list[Sweep]:
    """A sweep of each variable; none if the model has no layers, or does not fit at its base."""
    if not space.trace.valid(0) or not model.layers:
        return []
    return [
        _periodic(model, space, variable) or _bounded(model, space, variable)
        for variable in space.variables
    ]


def _probe(model: Model, space: Space, variable: Variable, values: Sequence[int]) -> _Rows:
    """Every layer's sizes at those of the values that are valid."""
    trace = model.trace([variable.set(space.base, value) for value in values])
    idle_by_layer = [_idle_probes(trace, layer) for layer in model.layers]
    return {
        value: [
            None if probe in idle else column[probe]
            for column, idle in zip(trace.layers, idle_by_layer, strict=True)
        ]
        for probe, value in enumerate(values)
        if trace.valid(probe)
    }


def _idle_probes(trace: Trace, layer: Layer) -> set[int]:
    """The probes at which a layer's subgraph, or one around it, cannot run."""
    scopes = (
        probes for path, probes in trace.idle.items() if f"{layer.scope}/".startswith(f"{path}/")
    )
    return set().union(*scopes) if layer.scope else set()


def _most_probes(model: Model) -> int:
    affordable = limits.PROBES * _LAYERS_AT_FULL_PROBES // len(model.layers)
    return max(2 * _REACH, min(limits.PROBES, affordable))


def _periodic(model: Model, space: Space, variable: Variable) -> Sweep | None:
    """A sweep from the least size until the sizes repeat; None if they are not seen to."""
    step, base = far_step(model), variable.value(space.base)
    far = model.trace([space.base, variable.moved(space.base, step)])
    if not far.valid(1):
        return None
    period = _period(far, step)
    if period > _LONGEST_PERIOD:  # some size grows by no simple ratio, or stops growing
        return None
    axes = list(_growing_axes(model, far))
    # The value from which every one of those axes has reached its settled size.
    settled = max(
        (base + ceil_div((axis.settled - axis.size) * step, axis.growth) for axis in axes),
        default=1,
    )
    allowed = variable.allowed or range(1, limits.DIMENSION)
    for start in (settled, max(settled, base)):
        # One period more, because a layer's size may step up anywhere within one.
        last_period_start = max(start + period, allowed.start)
        probed = range(allowed.start, min(last_period_start + period, allowed.stop))
        if len(probed) > _most_probes(model):
            return replace(_bounded(model, space, variable), cut_short=True)
        rows = _probe(model, space, variable, probed if base in probed else [*probed, base])
        if probed.stop == allowed.stop:
            return Sweep(variable=variable, probed=probed, period=0, layers=rows)
        # The pattern must hold from the last period all the way to the base.
        equivalent = probed[-1] - (probed[-1] - base) % period
        row = rows.get(equivalent)
        if row and _grew_evenly(model, axes, row, distance=equivalent - base, step=step):
            rows = {value: rows[value] for value in rows if value in probed}
            return Sweep(variable=variable, probed=probed, period=period, layers=rows)
    return None


def _period(far: Trace, step: int) -> int:
    """The least step of the variable over which every tensor grows by a whole number of cells.

    `far` has two probes: the base, and the variable `step` further on.
    """
    growths = {
        (there or 0) - (here or 0)
        for column in far.tensors.values()
        if len(column) > 1
        for here, there in zip(column[0].shape or (), column[1].shape or (), strict=False)
    }
    return lcm(*(step // gcd(growth, step) for growth in growths))


def _growing_axes(model: Model, far: Trace) -> Iterator[_GrowingAxis]:
    for position, (layer, (here, there)) in enumerate(zip(model.layers, far.layers, strict=True)):
        sizes = zip(layer.spatial(here.input) or (), layer.spatial(there.input) or (), strict=False)
        for axis, (size, far_size) in enumerate(sizes):
            if far_size > size:
                yield _GrowingAxis(
                    position=position,
                    axis=axis,
                    size=size,
                    growth=far_size - size,
                    settled=here.kernel.settled(axis) if here.kernel else 1,
                )


def _grew_evenly(
    model: Model,
    axes: Sequence[_GrowingAxis],
    row: Sequence[Sized | None],
    distance: int,
    step: int,
) -> bool:
    """Whether, `distance` from the base, each axis has had its share of its growth over `step`."""
    for axis in axes:
        sized = row[axis.position]
        if sized is None:
            continue
        sizes = model.layers[axis.position].spatial(sized.input)
        size = sizes[axis.axis] if sizes else 0
        if (size - axis.size) * step != axis.growth * distance:
            return False
    return True


def _bounded(model: Model, space: Space, variable: Variable) -> Sweep:
    """A sweep that speaks only for what it probes: the user's range, or sizes near the base."""
    base = variable.value(space.base)
    if variable.allowed:
        probed = variable.allowed[: _most_probes(model) // _APERIODIC_SHARE]
        return Sweep(
            variable=variable,
            probed=probed,
            period=0,
            layers=_probe(model, space, variable, [*probed, base]),
            cut_short=probed != variable.allowed,
        )
    rows = _probe(model, space, variable, [base])
    ends = []
    downward = range(base - 1, max(0, base - _REACH - 1), -1)
    upward = range(base + 1, base + _REACH + 1)
    for outward in (downward, upward):
        end = base
        for start in range(0, len(outward), _GAP):
            values = outward[start : start + _GAP]
            end = values[-1]
            found = _probe(model, space, variable, values)
            if not found:
                break
            rows |= found
        ends.append(end)
    probed = range(ends[0], ends[1] + 1)
    return Sweep(variable=variable, probed=probed, period=0, layers=dict(sorted(rows.items())))
