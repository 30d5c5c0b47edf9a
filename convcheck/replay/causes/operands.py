"""The right operation on weights or inputs that are in another order, or are other ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations, product

import numpy as np

from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.window_ops import WINDOW_OPS
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect, compute
from convcheck.running.operation import Operation
from convcheck.running.roles import Role

Transform = Callable[[Array], Array]

_ROUNDED_WEIGHTS = 0.1  # the most that quantising one layer's weights changes its output


def kernel_of(operation: Operation) -> tuple[int, Array] | None:
    """A convolution's weights, and their position among its operands."""
    at = WINDOW_OPS[Node(operation.node).op].weights if operation.windows else None
    return (at, operation.constants[at]) if at and at in operation.constants else None


def kernels_differ(ours: Operation, theirs: Operation) -> bool:
    """By more than rounding, or than the scale that each filter gets from a folded BatchNorm."""
    kernels = [found[1].astype(np.float32) for found in map(kernel_of, (ours, theirs)) if found]
    if len(kernels) < 2 or kernels[0].shape != kernels[1].shape:
        return False
    u, v = (kernel.reshape(len(kernel), -1) for kernel in kernels)
    return bool(np.abs((u * v).sum(1)).sum() < 0.9 * np.sqrt((u * u).sum(1) * (v * v).sum(1)).sum())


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


def _reorderings(shape: Ints, first: int) -> Iterator[tuple[Ints, Transform]]:
    """Each way to store a tensor's axes in one order and read them in another."""

    def written_in(x: Array, order: Ints) -> Array:
        return x.reshape(shape).transpose(order).reshape(x.shape)

    def read_in(x: Array, order: Ints) -> Array:
        return (
            x.reshape([shape[axis] for axis in order]).transpose(np.argsort(order)).reshape(x.shape)
        )

    seen = {tuple(axis for axis, n in enumerate(shape) if n > 1)}
    for rest in permutations(range(first, len(shape))) if len(shape) <= 5 else ():
        order = (*range(first), *rest)
        if (moved := tuple(axis for axis in order if shape[axis] > 1)) not in seen:
            seen.add(moved)
            yield order, partial(written_in, order=order)
            yield order, partial(read_in, order=order)


def _flattenings(step: Step, operation: Operation) -> Iterator[tuple[Step, Ints, Transform]]:
    """If the step reads a flattened feature map: that map, in each other order."""
    x = step.run.by_tensor.get(operation.computed.get(0, ""))
    while x and x.stored.ndim < 3 and x.role is Role.LAYOUT and x.parents:
        x = x.parents[0]
    if x and x.stored.ndim > step.stored.ndim and step.role is not Role.MASKS:
        yield from ((x, *each) for each in _reorderings(x.stored.shape, 1))


def flatten_order(suspect: Suspect) -> Iterator[Hypothesis]:
    for step, operation in suspect.operations():
        for x, order, reorder in _flattenings(step, operation):
            message = f"'{x.layer}' is flattened with its axes in another order, {order}."
            yield Hypothesis(
                "flatten-order", step, {step: operation.with_changed_input(reorder)}, message
            )


def channel_order(suspect: Suspect) -> Iterator[Hypothesis]:
    message = "The converted layer reads its input channels in reverse, as with RGB and BGR."
    for step, operation in suspect.operations():
        if step is suspect.step or step.role is Role.MIXES:
            axes = (1,) if operation.windows else (1, -1)
            for axis in (axis for axis in axes if axis < operation.input.ndim):
                reverse = partial(np.flip, axis=axis)
                yield Hypothesis(
                    "channel-order", step, {step: operation.with_changed_input(reverse)}, message
                )


def weight_layout(suspect: Suspect) -> Iterator[Hypothesis]:
    for step, operation in suspect.operations():
        for at, weights in operation.constants.items():
            for order, reorder in _reorderings(weights.shape, 0):
                message = f"The converted layer's weights have their axes mixed up (order {order})."
                yield Hypothesis(
                    "weight-layout",
                    step,
                    {step: operation.with_operand(at, reorder(weights))},
                    message,
                )
            # A constant meant for one layout, broadcast as it is over the other.
            if (
                not operation.windows
                and 2 <= weights.ndim <= step.stored.ndim
                and step.role is Role.OTHER
            ):
                full = weights.reshape((1,) * (step.stored.ndim - weights.ndim) + weights.shape)
                for moved in (np.moveaxis(full, -1, 1), np.moveaxis(full, 1, -1)):
                    message = "The converted layer applies its constant along other axes."
                    yield Hypothesis(
                        "weight-layout", step, {step: operation.with_operand(at, moved)}, message
                    )


def other_weights(suspect: Suspect) -> Iterator[Hypothesis]:
    message = "The converted layer is the same operation with other weights."
    for (step, ours), (target, theirs) in product(
        suspect.operations(), suspect.target_operations()
    ):
        if not (ours.constants and theirs.constants and 0 in ours.computed):
            continue
        if step.role is target.role is Role.MIXES and _same_form(ours, theirs):
            # The converted layer may have a BatchNorm and an activation folded in.
            swapped = theirs.with_operand(0, ours.operand(0))
            swapped = replace(swapped, windows=ours.windows, channels_last=ours.channels_last)
        elif ours.node.op_type == theirs.node.op_type and step.role is Role.OTHER:
            swapped = _with_constants_of(ours, theirs)
        else:
            continue
        operations = [
            swapped,
            *(swapped.with_changed_input(each) for *_, each in _flattenings(step, ours)),
        ]
        # Other weights always reproduce their own output, and a faithful port may well have them.
        if suspect.certain:
            at_fault = not any(_is_sound(suspect, operation) for operation in operations)
        else:
            at_fault = not _may_be_merged(suspect, step) and _unrelated(ours, theirs)
        if at_fault:
            yield from (
                Hypothesis("weights", step, {step: operation}, message) for operation in operations
            )


def _may_be_merged(suspect: Suspect, step: Step) -> bool:
    """Whether it is one of several branches, or one of two layers in a row."""
    siblings = (x for x in step.parents[0].children if x is not step)
    parallel = any(
        x in step.children or (x.role is Role.MIXES and x not in suspect.pairing.matched)
        for x in siblings
    )
    return parallel or any(child.role is Role.MIXES for child in step.children)


def _same_form(ours: Operation, theirs: Operation) -> bool:
    shapes = [found and found[1].shape for found in map(kernel_of, (ours, theirs))]
    return bool(ours.windows) == bool(theirs.windows) and shapes[0] == shapes[1]


def _unrelated(ours: Operation, theirs: Operation) -> bool:
    """Neither rounded, nor scaled, nor the same filters in another order."""
    if not kernels_differ(ours, theirs):
        return False
    rows = (
        k.reshape(len(k), -1).astype("f") for _, k in filter(None, map(kernel_of, (ours, theirs)))
    )
    u, v = (each / (np.linalg.norm(each, axis=1, keepdims=True) + 1e-30) for each in rows)
    return bool(np.median(np.abs(u @ v.T).max(1)) < 0.9)


def _with_constants_of(ours: Operation, theirs: Operation) -> Operation:
    for (at, mine), other in zip(ours.constants.items(), theirs.constants.values(), strict=False):
        if mine.size == other.size and mine.dtype.kind == "f":
            ours = ours.with_operand(at, other.reshape(mine.shape).astype(mine.dtype))
    return ours


def _is_sound(suspect: Suspect, operation: Operation) -> bool:
    """Whether these weights give some source tensor after all, so that the fault comes later."""
    value, pairing = compute(operation.without_activation()), suspect.pairing
    if value is None:
        return False
    # A step that is in no run, only to be measured.
    probe = replace(suspect.step, stored=value, grid=None)
    return any(
        pairing.tolerance.within(
            step.value, step, probe, min(pairing.allowed(step, probe), _ROUNDED_WEIGHTS)
        )
        for step in suspect.chain
    )
