"""Chooses one size at which a model fits together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import combinations, islice, product

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.formats.model import Model
from convcheck.input_shapes import AskedShapes
from convcheck.layers import Shapes, Trace, spell
from convcheck.sizes.space import Dim, Space, Variable
from convcheck.sizes.variables import spatial_variables

_USUAL_SIZES = (224, 256, 320, 512, 1024, 64, 4096, 16000, 48000)
_USUAL_VOLUMES = (64, 96, 128, 32, 160, 224, 256)
_SEARCHED = 1024
_MOST_READINGS = 48
_MOST_CHANNELS = 4  # a size this small that fits is more likely a count of channels


def choose(
    model: Model, request: AskedShapes, hints: Shapes, avoid: Collection[Shapes] = ()
) -> Space:
    """`hints` are the shapes of the user's data: where to run, though all sizes are judged."""
    template, free = _template(model, request)
    pinned = [v for v in free if v.dims[0][0] in hints]
    for variable in pinned:
        template = variable.set(template, variable.value(hints))
    searched = [variable for variable in free if variable not in pinned]
    trace = _search(model, template, searched, avoid) if searched else model.trace([template])
    if request or pinned:
        _refuse_misfit(model, trace, searched)
    sized = all(layer.spatial(s.input) for layer, s in zip(model.layers, trace.at(), strict=True))
    variables = spatial_variables(model, trace.probes[0], free, every_layer_sized=sized)
    # A dimension that sizes no layer is most often a batch, such as a recurrent state's.
    shapes, sizing = trace.probes[0], {dim for variable in variables for dim in variable.dims}
    for variable in searched:
        if not variable.allowed and variable.dims[0] not in sizing:
            shapes = variable.set(shapes, 1)
    if shapes != trace.probes[0] and (smaller := model.trace([shapes])).valid(0):
        trace = smaller
    chosen = any(not variable.allowed and not variable.is_batch for variable in searched)
    return Space(trace, tuple(variables), chosen)


def _template(model: Model, request: AskedShapes) -> tuple[Shapes, list[Variable]]:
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


def usual_shapes(model: Model) -> Shapes:
    """Input shapes at which a model runs, when the user asks for none."""
    own = model.usual_shapes()
    return choose(model, {}, {}).base if own is None else own
