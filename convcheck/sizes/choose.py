"""Chooses one size at which a model fits together, and finds the sizes that are free to vary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, product
from math import lcm

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.geometry.windows import AXIS_NAMES, Ints
from convcheck.layers import Shapes, Trace, spell
from convcheck.readers.model import Model
from convcheck.request import Request

Dim = tuple[str, int]  # an input's name, and one of its axes

_USUAL_SIZES = (224, 256, 320, 512, 1024, 64, 4096, 16000, 48000)
_USUAL_VOLUMES = (64, 96, 128, 32, 160, 224, 256)
_SEARCHED = 1024
_MOST_READINGS = 48
_MOST_CHANNELS = 4  # a size this small that fits is more likely a count of channels


@dataclass(frozen=True)
class Variable:
    """Input dimensions that change together."""

    dims: tuple[Dim, ...]
    allowed: range | None = None
    name: str = ""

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

    def at(self, point: Ints) -> Shapes:
        shapes = self.base
        for variable, value in zip(self.variables, point, strict=True):
            shapes = variable.set(shapes, value)
        return shapes


def far_step(model: Model) -> int:
    """A step so divisible that it keeps every size's place in the pattern of the strides."""
    strides = {s for layer in model.layers if layer.kernel for s in layer.kernel.stride}
    return lcm(2**10 * 3**3 * 5**2 * 7, *sorted(strides)[-8:])


def choose(model: Model, request: Request, hints: Shapes, avoid: Collection[Shapes] = ()) -> Space:
    """`hints` are the shapes of the user's data: where to run, though all sizes are judged."""
    template, free = _template(model, request)
    pinned = [v for v in free if v.dims[0][0] in hints]
    for variable in pinned:
        template = variable.set(template, variable.value(hints))
    searched = [variable for variable in free if variable not in pinned]
    trace = _search(model, template, searched, avoid) if searched else model.trace([template])
    if request or pinned:
        _refuse_misfit(model, trace, searched)
    variables = _spatial(model, trace.probes[0], free)
    # A dimension that sizes no layer is most often a batch, such as a recurrent state's.
    spare = [
        v for v in searched if not v.allowed and all(v.dims[0] not in s.dims for s in variables)
    ]
    shapes = trace.probes[0]
    if variables or not model.layers:
        for variable in spare:
            shapes = variable.set(shapes, 1)
    if shapes != trace.probes[0] and (smaller := model.trace([shapes])).valid(0):
        trace = smaller
    if not variables and any(
        layer.spatial(s.input) is None for layer, s in zip(model.layers, trace.at(), strict=True)
    ):
        variables = [replace(v, name=_dim_name(v)) for v in free if v.dims[0][1]]
    return Space(trace, tuple(variables), any(not v.allowed and v.dims[0][1] for v in searched))


def _template(model: Model, request: Request) -> tuple[Shapes, list[Variable]]:
    """Input shapes with 1 for each free dimension. Inputs that share a name share its size."""
    ranks = (len(layer.kernel.size) + 2 for layer in model.layers if layer.kernel)
    shapes: dict[str, list[int]] = {}
    groups: dict[object, list[Dim]] = {}
    asked: dict[object, int | range] = {}
    for name, declared, _ in model.inputs:
        if declared is None:
            declared = ("",) * (len(request[name]) if name in request else next(ranks, 4))
        if len(declared) > limits.RANK or any(
            isinstance(n, int) and n > limits.DIMENSION for n in declared
        ):
            raise ConvcheckError(f"input '{name}' is too large to be real: {spell(declared)}")
        shapes[name], seen = [], Counter[str]()
        for axis, (stated, wanted) in enumerate(
            zip(declared, request.get(name, declared), strict=True)
        ):
            shapes[name].append(wanted if isinstance(wanted, int) else 1)
            group: object = (name, axis)
            if stated and isinstance(stated, str):
                seen[stated] += 1
                group = (stated, seen[stated], None)
            if not isinstance(wanted, str):
                asked[group] = wanted
            if not isinstance(wanted, int):
                groups.setdefault(group, []).append((name, axis))
    template: Shapes = {name: tuple(shape) for name, shape in shapes.items()}
    free = []
    for group, dims in groups.items():
        size = asked.get(group)
        if isinstance(size, int):
            template = Variable(tuple(dims)).set(template, size)
        else:
            free.append(Variable(tuple(dims), size))
    return template, free


def _search(
    model: Model, template: Shapes, free: list[Variable], avoid: Collection[Shapes]
) -> Trace:
    """Try the usual sizes, then every size, then other readings of which dimension is what."""

    def shapes(roles: Mapping[Variable, int], size: int) -> Shapes:
        found = template
        for variable in free:
            found = variable.set(found, roles.get(variable) or _within(variable.allowed, size))
        return found

    def attempt(
        tries: Iterable[tuple[Mapping[Variable, int], int]],
    ) -> tuple[Mapping[Variable, int], Trace]:
        kept = [
            (roles, probe) for roles, size in tries if (probe := shapes(roles, size)) not in avoid
        ]
        kept = kept or [(batches, shapes(batches, usual[-1]))]
        trace = model.trace([probe for _, probe in kept])
        best = max(range(len(kept)), key=lambda probe: _progress(trace, probe))
        return kept[best][0], trace if len(kept) == 1 else model.trace([kept[best][1]])

    batches = {
        v: 1
        for v in free
        if not v.allowed and any(a == 0 and len(template[n]) > 1 for n, a in v.dims)
    }
    volumes = any(layer.kernel and len(layer.kernel.size) > 2 for layer in model.layers)
    usual = _USUAL_VOLUMES if volumes else _USUAL_SIZES
    low = max((v.allowed.start for v in free if v.allowed), default=0)
    first = low or usual[0]
    every = sorted(
        range(low or _MOST_CHANNELS + 1, low + _SEARCHED + 1), key=lambda n: abs(n - first)
    )
    best = attempt([(batches, first)])
    for readings, sizes in ((1, usual), (1, every), (_MOST_READINGS, usual), (0, every)):
        if best[1].valid(0) and best[1].probes[0] not in avoid:
            break
        # The last round goes on with the reading that got furthest.
        tried = attempt(
            product(islice(_readings(free, batches), readings) if readings else [best[0]], sizes)
        )
        best = max(tried, best, key=lambda found: _progress(found[1], 0))
    return best[1]


def _progress(trace: Trace, probe: int) -> tuple[bool, float]:
    misfit = trace.misfits.get(probe)
    return trace.valid(probe), misfit.position if misfit else float("inf")


def _within(allowed: range | None, size: int) -> int:
    """A size inside the range that leaves the same remainder for as many strides as can be."""
    if allowed is None or size in allowed:
        return size
    return allowed.start + (size - allowed.start) % (1 << len(allowed).bit_length() - 1)


def _readings(free: list[Variable], batches: dict[Variable, int]) -> Iterator[dict[Variable, int]]:
    """Guesses at which dimensions are batches and channels, and so not sizes."""
    yield batches
    others = [v for v in free if v not in batches and not v.allowed]
    for count, channels in product((1, 2), (3, 1, 4, 2)):
        for chosen in combinations(others, count):
            yield batches | dict.fromkeys(chosen, channels)
        if count == 1 and channels == 1:
            yield {}


def _refuse_misfit(model: Model, trace: Trace, searched: list[Variable]) -> None:
    """A size that the user named must fit, unless the model fits no better without it."""
    misfit = trace.misfits.get(0)
    if misfit is None:
        return
    own = choose(model, {}, {}).trace.misfits.get(0)
    if own is None or own.node != misfit.node:
        where = ", ".join(f"{name}={spell(shape)}" for name, shape in trace.probes[0].items())
        ranged = any(variable.allowed for variable in searched)
        lead = (
            f"no size in the range fits the model; at {where}"
            if ranged
            else f"the input shape {where} does not fit"
        )
        raise ConvcheckError(f"{lead}: node {misfit}")


def _spatial(model: Model, base: Shapes, free: Sequence[Variable]) -> list[Variable]:
    """The variables that size some layer, joined where they cannot change alone."""
    if not free or not model.layers:
        return []
    effects = _effects(model, base, free)
    same_axis = {v.dims[0]: len(base[v.dims[0][0]]) - v.dims[0][1] for v in free}
    same_size = {v.dims[0]: v.value(base) for v in free}
    for shared in (same_axis, same_size):
        stuck: dict[int, list[Variable]] = {}
        for variable in (v for v, (valid, _) in effects.items() if not valid and v.dims[0][1]):
            stuck.setdefault(shared[variable.dims[0]], []).append(variable)
        for members in (members for members in stuck.values() if len(members) > 1):
            ((joint, (valid, moved)),) = _effects(model, base, [_join(members)]).items()
            if valid or (moved and not any(effects[member][1] for member in members)):
                effects = {v: e for v, e in effects.items() if v not in members} | {
                    joint: (valid, moved)
                }
    # One layer axis that follows two variables, as after a flatten, is followed on the diagonal.
    groups: list[tuple[list[Variable], dict[tuple[int, int], str]]] = []
    for variable, (_, moved) in effects.items():
        if moved:
            touching = [group for group in groups if group[1].keys() & moved.keys()]
            members = [member for group in touching for member in group[0]]
            merged = {axis: name for group in touching for axis, name in group[1].items()} | moved
            groups = [group for group in groups if group not in touching] + [
                ([*members, variable], merged)
            ]
    names = [_name(_join(members), moved) for members, moved in groups]
    return [
        replace(_join(members), name=name if names.count(name) == 1 else _dim_name(members[0]))
        for (members, _), name in zip(groups, names, strict=True)
    ]


def _effects(
    model: Model, base: Shapes, variables: Sequence[Variable]
) -> dict[Variable, tuple[bool, dict[tuple[int, int], str]]]:
    """For each: whether it can grow without end, and the layer axes that grow with it."""
    step = far_step(model)
    trace = model.trace([base, *(v.moved(base, n) for v in variables for n in (step, 64))])
    effects = {}
    for i, variable in enumerate(variables):
        moved = {}
        for at, (layer, column) in enumerate(zip(model.layers, trace.layers, strict=True)):
            here = layer.spatial(column[0].input)
            there = layer.spatial(column[2 * i + 1].input) or layer.spatial(column[2 * i + 2].input)
            for axis, (m, n) in enumerate(zip(here or (), there or (), strict=False)):
                if m != n:
                    moved[at, axis] = (AXIS_NAMES.get(len(here or ())) or ["size"] * limits.RANK)[
                        axis
                    ]
        effects[variable] = trace.valid(2 * i + 1), moved
    return effects


def _join(members: Sequence[Variable]) -> Variable:
    return Variable(tuple(dim for member in members for dim in member.dims), members[0].allowed)


def _name(variable: Variable, moved: Mapping[tuple[int, int], str]) -> str:
    first = min(moved)[0]
    names = [name for (layer, _), name in sorted(moved.items()) if layer == first]
    return " = ".join(names) if len(variable.dims) >= len(names) else names[0]


def _dim_name(variable: Variable) -> str:
    name, axis = variable.dims[0]
    return f"dimension {axis} of {name}"
