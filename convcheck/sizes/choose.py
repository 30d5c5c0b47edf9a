"""Chooses one size at which a model fits together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.formats.model import Model
from convcheck.input_shapes import AskedShapes
from convcheck.layers import Shapes, Trace, spell
from convcheck.sizes.search import search
from convcheck.sizes.space import Dim, Space, Variable
from convcheck.sizes.variables import spatial_variables

_USUAL_RANK = 4  # of a batch of images


def choose(
    model: Model, asked: AskedShapes, data_shapes: Shapes, avoid: Collection[Shapes] = ()
) -> Space:
    """The base size and the variables, within what the file and the user allow.

    The shapes of the user's data say where to run, though all sizes are still judged. `avoid` has
    shapes at which a run has failed.
    """
    template, free = _template(model, asked)
    set_by_data = [variable for variable in free if variable.dims[0][0] in data_shapes]
    for variable in set_by_data:
        template = variable.set(template, variable.value(data_shapes))
    searched = [variable for variable in free if variable not in set_by_data]
    trace = search(model, template, searched, avoid) if searched else model.trace([template])
    if asked or set_by_data:
        _refuse_misfit(model, trace, searched)
    sized = all(layer.spatial(s.input) for layer, s in zip(model.layers, trace.at(), strict=True))
    variables = spatial_variables(model, trace.probes[0], free, every_layer_sized=sized)
    trace = _with_least_batches(model, trace, searched, variables)
    batches = (x for x in searched if x.is_batch and (x.allowed is None or 2 in x.allowed))
    return Space(
        trace=trace,
        batches=tuple(each for each in batches if each.value(trace.probes[0]) == 1),
        variables=tuple(variables),
        chosen=any(not variable.allowed and not variable.is_batch for variable in searched),
    )


def _with_least_batches(
    model: Model, trace: Trace, searched: Sequence[Variable], spatial: Sequence[Variable]
) -> Trace:
    """The model with 1 for each searched dimension that sizes no layer, if it still fits so.

    Such a dimension is most often a batch, such as a recurrent state's.
    """
    shapes = trace.probes[0]
    sizing = {dim for variable in spatial for dim in variable.dims}
    for variable in searched:
        if not variable.allowed and variable.dims[0] not in sizing:
            shapes = variable.set(shapes, 1)
    if shapes != trace.probes[0] and (smaller := model.trace([shapes])).valid(0):
        return smaller
    return trace


def _template(model: Model, asked: AskedShapes) -> tuple[Shapes, list[Variable]]:
    """Input shapes with 1 for each free dimension, and those dimensions.

    Inputs that share a dimension's name share its size. Within one input, a name that is used
    twice stands for two sizes.
    """
    ranks = (len(layer.kernel.size) + 2 for layer in model.layers if layer.kernel)
    template: dict[str, tuple[int, ...]] = {}
    dims_by_group: dict[object, list[Dim]] = {}
    asked_by_group: dict[object, int | range] = {}
    for name, declared, _ in model.inputs:
        if declared is None:
            declared = ("",) * (len(asked[name]) if name in asked else next(ranks, _USUAL_RANK))
        _refuse_huge(name, declared)
        wanted_dims = asked.get(name, declared)
        template[name] = tuple(size if isinstance(size, int) else 1 for size in wanted_dims)
        uses = Counter[str]()
        for axis, (stated, wanted) in enumerate(zip(declared, wanted_dims, strict=True)):
            group: object = ("axis", name, axis)
            if stated and isinstance(stated, str):
                uses[stated] += 1
                group = ("named", stated, uses[stated])
            if not isinstance(wanted, str):
                asked_by_group[group] = wanted
            if not isinstance(wanted, int):
                dims_by_group.setdefault(group, []).append((name, axis))
    shapes: Shapes = template
    free = []
    for group, dims in dims_by_group.items():
        size = asked_by_group.get(group)
        if isinstance(size, int):
            shapes = Variable(dims=tuple(dims)).set(shapes, size)
        else:
            free.append(Variable(dims=tuple(dims), allowed=size))
    return shapes, free


def _refuse_huge(name: str, declared: tuple[int | str, ...]) -> None:
    sizes = [size for size in declared if isinstance(size, int)]
    if len(declared) > limits.RANK or max(sizes, default=0) > limits.DIMENSION:
        raise ConvcheckError(f"input '{name}' is too large to be real: {spell(declared)}")


def _refuse_misfit(model: Model, trace: Trace, searched: list[Variable]) -> None:
    """A size that the user named must fit, unless the model fits no better without it."""
    misfit = trace.misfits.get(0)
    if misfit is None:
        return
    unasked = choose(model, {}, {}).trace.misfits.get(0)
    if unasked is None or unasked.node != misfit.node:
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
