"""How far rounding alone can move each cell of a tensor: its *reach*.

It follows from the arithmetic of the block that makes the tensor, step by step. A convolution or
product sums its operands' reaches in quadrature. Any other step is run again on operands that are
shaken by theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from convcheck.errors import CannotRun
from convcheck.onnx_graph.builder import CannotWrite
from convcheck.onnx_graph.facts import Array
from convcheck.replay.blocks import Block
from convcheck.replay.steps import Step
from convcheck.running import measures, single_layer
from convcheck.running.noise import REACH_IN_STEPS, RELATIVE, SMALLEST, UNMODELLED
from convcheck.running.operation import Operation

Values = Callable[[Step], Array]
Operations = Callable[[Step], Operation | None]

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "FusedConv", "FusedGemm")
# Runtimes approximate these to within an absolute error, which is large beside a tiny result.
_CURVES = {
    *("sigmoid", "logistic", "tanh", "erf", "erfc", "log", "softplus", "mish"),
    *("elu", "selu", "celu", "gelu", "fastgelu", "biasgelu", "quickgelu", "swish"),
    *("hardsigmoid", "hardswish", "logsoftmax"),
}
_CURVE_ERROR = 1e-6
_LARGE = 4096  # cells, enough for the shakes of a slice's cells to stand in for each other
_UNKNOWN_GAIN = 10  # what a step that cannot be run is taken to do to its input's error


def reach(block: Block, value: Values, operation: Operations, coarse: str = "float32") -> Array:
    """Of the block's last tensor. For integers it is above 0 only where there is a tie.

    Its float32 steps are taken to be computed in the `coarse` type.
    """
    with np.errstate(all="ignore"):
        exact = value((block.steps or block.feeders)[-1]).dtype.kind != "f"
        reaches = {x: _of_input(x, value(x), exact, coarse) for x in block.feeders}
        for step in block.steps:
            found = operation(step)
            inherited = _inherited(step, found, value, reaches)
            own = _own(step, found, value, coarse, is_last=step is block.steps[-1])
            reaches[step] = np.nan_to_num(np.hypot(inherited, own), posinf=0)
    return np.asarray(reaches[(block.steps or block.feeders)[-1]])


def _of_input(step: Step, x: Array, exact: bool, coarse: str) -> Array:
    """A runtime may pass on more bits of half precision than it shows.

    Other inputs are the very same in both models, so they can tip no tie. Their reach stands for
    the rounding of the terms in the next step, unless that is `exact`.
    """
    unseen = step.origin.dtype.endswith("float16")
    return np.where(x == 0, 0, _of_storing(step, x, coarse)) * np.float32(unseen or not exact)


def _of_storing(step: Step, y: Array, coarse: str) -> Array:
    if y.dtype.kind != "f":
        return np.zeros(y.shape, np.float32)
    kind = step.origin.dtype if step.origin.dtype.endswith("float16") else coarse
    return np.asarray(np.nan_to_num(RELATIVE[kind] * np.abs(y) + SMALLEST[kind], posinf=0))


def _own(
    step: Step, operation: Operation | None, value: Values, coarse: str, is_last: bool
) -> Array | float:
    y = value(step)
    if not step.computes or y.dtype.kind != "f":
        return 0
    own = _of_storing(step, y, coarse)
    if step.op in _CURVES:
        own += _CURVE_ERROR
    if step.grid:
        own += REACH_IN_STEPS * step.grid.step
        # The last tensor is compared within its grid, but what an inner one clipped is lost.
        low, high = step.grid.bounds
        clipped = (y >= high - step.grid.step / 2) | (y <= low + step.grid.step / 2)
        if not is_last and clipped.any():
            whole = step.compute({parent: value(parent) for parent in step.parents})
            if whole is not None and whole.shape == y.shape:
                own += np.where(clipped, np.abs(whole - y), 0)
    modelled = operation and (operation.rounded_to or operation.rounds_input or step.grid)
    if step.origin.quantises and not (modelled or step.op.endswith(("concat", "concatenation"))):
        own += UNMODELLED * measures.scale(y)
    return own


def _inherited(
    step: Step, operation: Operation | None, value: Values, reaches: Mapping[Step, Array]
) -> Array:
    y = value(step)
    op = operation.node.op_type if operation else None
    if op == "Identity" and reaches[step.parents[0]].shape == y.shape:
        return reaches[step.parents[0]]
    if operation and op in _PRODUCTS:
        with suppress(CannotRun, CannotWrite, ValueError):
            named = step.run.by_name(step.origin.reads, reaches)
            return _of_product(operation, named).reshape(y.shape)
    largest = np.zeros(y.shape, np.float32)
    for shaken in () if step.drops_out else _shaken(step, operation, value, reaches):
        if shaken is None:
            return largest + _of_unknown(step, value, reaches)
        if shaken.shape == y.shape:
            np.fmax(largest, measures.errors(shaken, y).reshape(y.shape), out=largest)
    return largest


def _of_product(operation: Operation, reaches: Mapping[str, Array]) -> Array:
    """The variance of a sum of products is the same sum, of each factor's variance by the other."""
    plain = operation.without_activation()
    for name in {"alpha", "beta"} & plain.attributes.keys():
        plain = plain.with_attribute(name, plain.attributes[name] ** 2)

    def variance(at: int) -> Array | None:
        x = plain.operands[at]
        if x is None:
            return None
        found = reaches.get(plain.computed.get(at, ""), np.zeros(0))
        if found.shape != x.shape:
            found = RELATIVE["float32"] * np.abs(x) + REACH_IN_STEPS * plain.rounded_to.get(at, 0)
        if at == 0 and plain.rounds_input:
            found = found + REACH_IN_STEPS * measures.scale(x) / 127
        return np.square(found, dtype=x.dtype)

    x, weights = (np.square(np.asarray(each)) for each in plain.operands[:2])
    bias = [variance(at) for at in range(2, len(plain.operands))]
    terms = ((variance(0), weights, *bias), (x, variance(1)))
    return np.asarray(np.sqrt(sum(single_layer.run(replace(plain, operands=t)) for t in terms)))


def _shaken(
    step: Step, operation: Operation | None, value: Values, reaches: Mapping[Step, Array]
) -> Iterator[Array | None]:
    """The step's value with all its operands moved up, moved down, and moved at random."""
    y, rng = value(step), np.random.default_rng(0)
    # A tie between two cells shows only if they move towards each other.
    rounds = 32 if y.dtype.kind != "f" else 2 if y.size >= _LARGE else 8

    def moved(x: Array, by: Array, sign: int) -> Array:
        if x.dtype.kind != "f" or by.shape not in (x.shape, ()):
            return x
        signs = sign or rng.integers(0, 2, x.shape, np.int8) * np.int8(2) - np.int8(1)
        return np.asarray(x + by * signs, x.dtype)

    for sign in (1, -1, *[0] * rounds) if step.computes else (1,):
        operands = {parent: moved(value(parent), reaches[parent], sign) for parent in step.parents}
        if operation is None:
            yield step.compute(operands)
            continue
        shaken = operation.with_tensors(step.run.by_name(step.origin.reads, operands))
        for at, weights in shaken.constants.items():
            by = np.broadcast_to(REACH_IN_STEPS * shaken.rounded_to.get(at, 0), weights.shape)
            shaken = shaken.with_operand(at, moved(weights, by, sign))
        result = step.run_as(shaken)
        yield step.compute(operands) if result is None else result


def _of_unknown(step: Step, value: Values, reaches: Mapping[Step, Array]) -> float:
    """A step that keeps its recorded value is also out by as much as its inputs have moved."""

    def error(parent: Step) -> float:
        x = value(parent)
        moved = measures.gap(parent.value, x).largest if x.shape == parent.value.shape else 0
        return (moved + float(reaches[parent].max(initial=0))) / (measures.scale(x) or 1)

    return _UNKNOWN_GAIN * max(map(error, step.parents)) * measures.scale(value(step))
