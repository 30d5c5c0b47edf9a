"""The right operation on weights or inputs that are in another order, or without a bias."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.window_ops import WINDOW_OPS
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect
from convcheck.running import measures
from convcheck.running.operation import Operation
from convcheck.running.roles import Role

_SCREENED = 256  # cells of a filter

_BIAS_AT = {
    **dict.fromkeys(["Conv", "ConvTranspose", "Gemm", "LayerNormalization"], (2,)),
    "BatchNormalization": (2, 3),
    "Add": (0, 1),
}


def kernel_of(operation: Operation) -> tuple[int, Array] | None:
    """A convolution's weights, and their position among its operands."""
    at = WINDOW_OPS[Node(operation.node).op].weights if operation.windows else None
    return (at, operation.constants[at]) if at and at in operation.constants else None


def flipped(operation: Operation, axes: Ints | None = None) -> Operation:
    found = kernel_of(operation)
    return (
        operation.with_operand(found[0], np.flip(found[1], axes or (*range(2, found[1].ndim),)))
        if found
        else operation
    )


def kernel_flip(suspect: Suspect) -> Iterator[Hypothesis]:
    for step, operation in suspect.operations():
        if found := kernel_of(operation):
            axes = tuple(range(2, found[1].ndim))
            for chosen in dict.fromkeys([axes, *((axis,) for axis in axes)]):
                which = "" if chosen == axes else f" along axis {chosen[0]}"
                message = f"The converted layer's kernel is flipped{which}."
                yield Hypothesis("kernel-flip", step, {step: flipped(operation, chosen)}, message)


class Reordering(NamedTuple):
    """A tensor of that shape is stored with its axes in one order, and read in another."""

    shape: Ints
    order: Ints
    written: bool  # in that order; if not, it is read in it

    def view(self, x: Array) -> Array:
        """Its cells in their new order, with nothing copied."""
        if self.written:
            return x.reshape(self.shape).transpose(self.order)
        stored = [self.shape[axis] for axis in self.order]
        return x.reshape(stored).transpose(np.argsort(self.order))

    def apply(self, x: Array) -> Array:
        return self.view(x).reshape(x.shape)


def _reorderings(shape: Ints, first: int) -> Iterator[Reordering]:
    """Of the axes from `first` on."""
    seen = {tuple(axis for axis, n in enumerate(shape) if n > 1)}
    for rest in permutations(range(first, len(shape))) if len(shape) <= 5 else ():
        order = (*range(first), *rest)
        if (moved := tuple(axis for axis in order if shape[axis] > 1)) not in seen:
            seen.add(moved)
            yield from (Reordering(shape, order, written) for written in (True, False))


def _may_give(reordered: Array, stated: list[Array]) -> bool:
    """Whether it starts as one of the port's kernels does, but for a scale. Saves most reruns."""
    for kernel in stated:
        cells = min(kernel[0].size, _SCREENED)
        likeness = measures.cosine([(reordered.flat[:cells], kernel.flat[:cells])])
        if likeness is None or abs(likeness) > 0.7:
            return True
    return not stated


def flattenings(
    suspect: Suspect, step: Step, operation: Operation
) -> Iterator[tuple[Step, Reordering]]:
    """If the step reads a flattened feature map: that map, in each other order."""
    x = step.run.by_tensor.get(operation.computed.get(0, ""))
    while x and x.value.ndim < 3 and (x.recodes or not x.computes) and x.parents:
        x = x.parents[0]
    if x and x.value.ndim > step.value.ndim and step.role is not Role.MASKS:
        shape = suspect.value(x).shape
        if np.prod(shape) == operation.input.size:
            yield from ((x, each) for each in _reorderings(shape, 1))


def flatten_order(suspect: Suspect) -> Iterator[Hypothesis]:
    for step, operation in suspect.operations():
        # The fault is that of the weights which read the vector, if any do.
        if not step.computes and any(x.role is Role.MIXES for x in step.followers):
            continue
        for x, reorder in flattenings(suspect, step, operation):
            message = f"'{x.layer}' is flattened with its axes in another order, {reorder.order}."
            yield Hypothesis(
                "flatten-order", step, {step: operation.with_changed_input(reorder.apply)}, message
            )


def channel_order(suspect: Suspect) -> Iterator[Hypothesis]:
    message = "The converted layer reads its input channels in reverse, as with RGB and BGR."
    for step, operation in suspect.operations():
        if step is suspect.source_steps[0] or step.role is Role.MIXES:
            axes = (1,) if operation.windows else (1, -1)
            for axis in (axis for axis in axes if abs(axis) < operation.input.ndim):
                reverse = partial(np.flip, axis=axis)
                yield Hypothesis(
                    "channel-order", step, {step: operation.with_changed_input(reverse)}, message
                )


def weight_layout(suspect: Suspect) -> Iterator[Hypothesis]:
    kernels = [found[1] for _, theirs in suspect.port_operations() if (found := kernel_of(theirs))]
    for step, operation in suspect.operations():
        for at, weights in operation.constants.items():
            stated = [x for x in kernels if x.shape == weights.shape]
            for reorder in _reorderings(weights.shape, 0):
                if not _may_give(reorder.view(weights), stated):
                    continue
                order = reorder.order
                message = f"The converted layer's weights have their axes mixed up (order {order})."
                yield Hypothesis(
                    "weight-layout",
                    step,
                    {step: operation.with_operand(at, reorder.apply(weights))},
                    message,
                )
            # A constant meant for one layout, broadcast as it is over the other.
            if (
                not operation.windows
                and 2 <= weights.ndim <= step.value.ndim
                and step.role is Role.OTHER
            ):
                full = weights.reshape((1,) * (step.value.ndim - weights.ndim) + weights.shape)
                for moved in (np.moveaxis(full, -1, 1), np.moveaxis(full, 1, -1)):
                    message = "The converted layer applies its constant along other axes."
                    yield Hypothesis(
                        "weight-layout", step, {step: operation.with_operand(at, moved)}, message
                    )


def missing_bias(suspect: Suspect) -> Iterator[Hypothesis]:
    """One bias alone, or all that a layer and its folded BatchNorm add."""
    found = {
        step: each for step, operation in suspect.operations() if (each := _unbiased(operation))
    }
    for step, operation in found.items():
        message = "The converted layer leaves out the bias."
        yield Hypothesis("missing-bias", step, {step: operation}, message)
    layer = next((step for step in suspect.source_steps if step.role is Role.MIXES), None)
    changes = {
        step: each for step, each in found.items() if layer and step.position >= layer.position
    }
    if layer and changes.keys() - {layer}:
        message = "The converted layer leaves out the bias, with all that was folded into it."
        yield Hypothesis("missing-bias", layer, changes, message)


def _unbiased(operation: Operation) -> Operation | None:
    positions = [at for at in _BIAS_AT.get(operation.node.op_type, ()) if at in operation.constants]
    for at in positions:
        operation = operation.with_operand(at, np.zeros_like(operation.constants[at]))
    return operation if positions else None
