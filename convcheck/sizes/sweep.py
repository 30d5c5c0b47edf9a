"""Every valid size of a dynamic model, from one period of each variable.

Past the sizes at which kernels barely fit, all sizes in a graph repeat with the product of its
strides. Each variable is followed alone, since a layer's axis depends on only one of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import gcd, lcm

from convcheck import limits
from convcheck.formats.model import Model
from convcheck.geometry.windows import ceil_div
from convcheck.layers import Layer, Sized, Trace
from convcheck.sizes.space import Space, Variable, far_step

_LONGEST_PERIOD = 2**17
_REACH = 1024  # sizes tried to either side where there is no period
_GAP = 64  # so many invalid sizes in a row end such a search


@dataclass(frozen=True)
class Line:
    """One variable's sizes, with the others at their base."""

    variable: Variable
    probed: range
    period: int  # 0 if nothing is known beyond `probed`
    layers: dict[int, list[Sized | None]]  # by valid value; None where a branch cannot run
    cut_short: bool = False  # there were too many sizes to try

    @property
    def stop(self) -> int | None:
        """The last size that this line speaks for."""
        if not self.period:
            return self.probed[-1]
        return self.variable.allowed[-1] if self.variable.allowed else None

    def twin(self, size: int) -> int:
        """The probed size that stands for this one."""
        last = self.probed[-1]
        beyond = self.period and last < size <= (self.stop or size)
        return last - (last - size) % self.period if beyond else size

    def nearest(self, values: frozenset[int], home: int) -> int:
        """The size nearest to `home` that one of the values stands for."""
        sizes = (home + side * step for step in count() for side in (1, -1))
        return next(size for size in sizes if self.twin(size) in values)


def sweep(model: Model, space: Space) -> list[Line]:
    if not space.trace.valid(0) or not model.layers:
        return []
    return [_periodic(model, space, v) or _bounded(model, space, v) for v in space.variables]


def _probe(
    model: Model, space: Space, variable: Variable, values: Sequence[int]
) -> dict[int, list[Sized | None]]:
    trace = model.trace([variable.set(space.base, value) for value in values])
    idle = [_idle(trace, layer) for layer in model.layers]
    return {
        value: [
            None if i in off else column[i] for column, off in zip(trace.layers, idle, strict=True)
        ]
        for i, value in enumerate(values)
        if trace.valid(i)
    }


def _idle(trace: Trace, layer: Layer) -> set[int]:
    """The probes at which a layer's subgraph, or one around it, cannot run."""
    scopes = (
        probes for path, probes in trace.idle.items() if f"{layer.scope}/".startswith(f"{path}/")
    )
    return set().union(*scopes) if layer.scope else set()


def _most_probes(model: Model) -> int:
    return max(2 * _REACH, min(limits.PROBES, limits.PROBES * 100 // len(model.layers)))


def _periodic(model: Model, space: Space, variable: Variable) -> Line | None:
    step, base = far_step(model), variable.value(space.base)
    far = model.trace([space.base, variable.moved(space.base, step)])
    if not far.valid(1):
        return None
    growths = {
        (n or 0) - (m or 0)
        for column in far.tensors.values()
        if len(column) > 1
        for m, n in zip(column[0].shape or (), column[1].shape or (), strict=False)
    }
    period = lcm(*(step // gcd(growth, step) for growth in growths))
    if period > _LONGEST_PERIOD:  # some size grows by no simple ratio, or stops growing
        return None
    axes = list(_growing_axes(model, far))
    settled = max(
        (base + ceil_div((need - size) * step, growth) for *_, size, growth, need in axes),
        default=1,
    )
    allowed = variable.allowed or range(1, limits.DIMENSION)
    for start in (settled, max(settled, base)):
        # One period more, because a layer's size may step up anywhere within one.
        probed = range(
            allowed.start, min(max(start + period, allowed.start) + period, allowed.stop)
        )
        if len(probed) > _most_probes(model):
            return replace(_bounded(model, space, variable), cut_short=True)
        layers = _probe(model, space, variable, [*probed, *([] if base in probed else [base])])
        if probed.stop == allowed.stop:
            return Line(variable, probed, 0, layers)
        # The pattern must hold from the last period all the way to the base.
        twin = probed[-1] - (probed[-1] - base) % period
        found = layers.get(twin)
        if found and all(
            (sized := found[at]) is None
            or (model.layers[at].spatial(sized.input) or [0] * limits.RANK)[axis] * step
            == size * step + growth * (twin - base)
            for at, axis, size, growth, _ in axes
        ):
            return Line(
                variable, probed, period, {n: row for n, row in layers.items() if n in probed}
            )
    return None


def _growing_axes(model: Model, far: Trace) -> Iterator[tuple[int, int, int, int, int]]:
    """Each as its layer, axis, size at the base, growth over the far step, and settled size."""
    for at, (layer, (here, there)) in enumerate(zip(model.layers, far.layers, strict=True)):
        sizes = zip(layer.spatial(here.input) or (), layer.spatial(there.input) or (), strict=False)
        for axis, (m, n) in enumerate(sizes):
            if n > m:
                yield at, axis, m, n - m, here.kernel.settled(axis) if here.kernel else 1


def _bounded(model: Model, space: Space, variable: Variable) -> Line:
    base = variable.value(space.base)
    if variable.allowed:
        probed = variable.allowed[: _most_probes(model) // 16]
        found = _probe(model, space, variable, [*probed, base])
        return Line(variable, probed, 0, found, cut_short=probed != variable.allowed)
    layers = _probe(model, space, variable, [base])
    ends = []
    for outward in (
        range(base - 1, max(0, base - _REACH - 1), -1),
        range(base + 1, base + _REACH + 1),
    ):
        ends.append(base)
        for at in range(0, len(outward), _GAP):
            found = _probe(model, space, variable, outward[at : at + _GAP])
            ends[-1] = outward[at : at + _GAP][-1]
            layers |= found
            if not found:
                break
    return Line(variable, range(ends[0], ends[1] + 1), 0, dict(sorted(layers.items())))
