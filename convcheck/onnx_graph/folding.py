"""The arithmetic that graphs do on shapes, so that computed pads and sizes are known."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from onnx import numpy_helper

from convcheck.layers import Fact
from convcheck.onnx_graph.facts import Array, as_array, numpy_type, of_array

Attributes = Mapping[str, Any]
_MOST_CELLS = 256  # no larger tensor has its values followed; see facts.py


def _listed(attributes: Attributes, name: str, given: Array | None) -> tuple[int, ...] | None:
    """What older opsets hold in an attribute and newer ones take as an input."""
    return attributes.get(name) if given is None else tuple(given.ravel().tolist())


def _divide(attributes: Attributes, x: Array, y: Array) -> Any:
    """Integers round toward zero in ONNX, and down in numpy."""
    return x / y if x.dtype.kind == "f" else np.sign(x) * np.sign(y) * (abs(x) // abs(y))


def _slice(attributes: Attributes, x: Array, *bounds: Array | None) -> Array:
    names = ("starts", "ends", "axes", "steps")
    given = dict(zip(names, bounds, strict=False))
    starts, ends, axes, steps = (_listed(attributes, name, given.get(name)) for name in names)
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts or (), ends or (), strict=True)):
        index[axes[i] if axes else i] = slice(start, end, steps[i] if steps else 1)
    return x[tuple(index)]


def _reshape(attributes: Attributes, x: Array, shape: Array | None = None) -> Array:
    dims = _listed(attributes, "shape", shape) or ()
    if attributes.get("allowzero"):
        return x.reshape(dims)
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(dims)])


def _expand(attributes: Attributes, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))


def _constant_of_shape(attributes: Attributes, shape: Array) -> Array:
    value = (
        numpy_helper.to_array(attributes["value"])
        if "value" in attributes
        else np.zeros(1, np.float32)
    )
    return _expand(attributes, value.reshape(()), shape)


def _reducing(function: Callable[..., Any]) -> Callable[..., Any]:
    """The rule of a Reduce operator, from numpy's function."""

    def rule(attributes: Attributes, x: Array, axes: Array | None = None) -> Any:
        over = _listed(attributes, "axes", axes) or None
        return function(x, over, keepdims=bool(attributes.get("keepdims", 1))).astype(x.dtype)

    return rule


def _clip(
    attributes: Attributes, x: Array, low: Array | None = None, high: Array | None = None
) -> Any:
    return np.clip(x, attributes.get("min", low), attributes.get("max", high))


def _squeeze(attributes: Attributes, x: Array, axes: Array | None = None) -> Array:
    return np.squeeze(x, _listed(attributes, "axes", axes))


def _unsqueeze(attributes: Attributes, x: Array, axes: Array | None = None) -> Array:
    return np.expand_dims(x, _listed(attributes, "axes", axes) or ())


def _ignoring_attributes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda attributes, *operands: function(*operands)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sqrt": np.sqrt, "Where": np.where,
    "Reciprocal": np.reciprocal, "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal, "Not": np.logical_not,
    "And": np.logical_and, "Or": np.logical_or,
}  # fmt: skip
# Each takes a node's attributes, and then its operands.
_FOLDS: dict[str, Callable[..., Any]] = {
    **{op: _ignoring_attributes(function) for op, function in _ELEMENTWISE.items()},
    "Identity": lambda attributes, x: x,
    "Relu": lambda attributes, x: np.maximum(x, 0),
    "Div": _divide,
    "Pow": lambda attributes, x, y: np.power(x, y).astype(x.dtype),
    "Mod": lambda attributes, x, y: (np.fmod if attributes.get("fmod") else np.mod)(x, y),
    "Max": lambda attributes, *xs: reduce(np.maximum, xs),
    "Min": lambda attributes, *xs: reduce(np.minimum, xs),
    "Clip": _clip,
    "Cast": lambda attributes, x: x.astype(numpy_type(attributes["to"])),
    "CastLike": lambda attributes, x, like: x.astype(like.dtype),
    "Concat": lambda attributes, *xs: np.concatenate(xs, attributes.get("axis", 1)),
    "Gather": lambda attributes, x, at: np.take(x, at, attributes.get("axis", 0)),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda attributes, x: x.transpose(attributes.get("perm")),
    "ReduceProd": _reducing(np.prod),
    "ReduceSum": _reducing(np.sum),
    "ReduceMax": _reducing(np.max),
    "ReduceMin": _reducing(np.min),
    "Slice": _slice,
    "Reshape": _reshape,
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
}
FOLDED_OPS = frozenset(_FOLDS)


def fold(op: str, attributes: Attributes, operands: list[Fact | None]) -> Fact | None:
    """The result of a node whose operands all have known values; None is an absent operand."""
    try:
        with np.errstate(all="ignore"):
            arrays = [operand and as_array(operand) for operand in operands]
            result = np.asarray(_FOLDS[op](attributes, *arrays))
        return of_array(result) if result.size <= _MOST_CELLS else None
    except (ValueError, TypeError, LookupError, OverflowError, MemoryError):
        return None  # the shape rules will say what is wrong with it
