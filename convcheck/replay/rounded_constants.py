"""Widens an operation to float32, and notes how far its constants had been rounded."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.running.noise import REACH_IN_STEPS, RELATIVE, SMALLEST
from convcheck.running.operation import Operation

_TELLING_CELLS = 16  # fewer may all be numbers such as 0.5, which every type holds
_LOOKED_AT = 4096
_SETTINGS = ("Resize", "Upsample", "Pad", "NonMaxSuppression", "Pow", "Dropout")  # not weights


def widest(array: Array) -> Array:
    """Half precision as float32, in which all replay is done."""
    return array.astype(np.float32) if array.dtype.name.endswith("float16") else array


def widened(operation: Operation, model_rounds: bool) -> Operation:
    """Half-precision weights are often cast up before use, so their values must tell."""
    if not model_rounds:
        return operation
    steps = dict(operation.rounded_to)
    for at, weights in operation.constants.items():
        is_weight = at not in steps and operation.node.op_type not in _SETTINGS
        if is_weight and (kind := _half_type(weights)):
            reach = RELATIVE[kind] * np.abs(weights.astype(np.float32)) + SMALLEST[kind]
            steps[at] = np.nan_to_num(reach / REACH_IN_STEPS, posinf=0)
    operands = tuple(None if x is None else widest(x) for x in operation.operands)
    return replace(operation, operands=operands, rounded_to=steps)


def _half_type(weights: Array) -> str | None:
    if weights.dtype.name.endswith("float16"):
        return weights.dtype.name
    if weights.dtype != np.float32:
        return None
    some = np.array(weights.flat[:: weights.size // _LOOKED_AT + 1])
    if np.unique(some).size >= _TELLING_CELLS and not (some.view(np.uint32) & 0xFFFF).any():
        return "bfloat16"
    with np.errstate(over="ignore"):
        return "float16" if np.array_equal(some.astype(np.float16), some) else None
